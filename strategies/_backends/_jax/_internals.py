"""Every private name of JAX that the backend and the reader of arrays use."""

import contextlib
import dataclasses
import functools
import sys
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import jax
import numpy as np

from combinations.backend import require_names

# `check` names what is missing, in the runs that need it.
with contextlib.suppress(ImportError):
    from jax._src import api, config, distributed, pjit
    from jax._src.interpreters import pxla
    from jax._src.lib import _jax
with contextlib.suppress(ImportError):
    from jax._src import cache_key, callback, compiler, core
    from jax._src.interpreters import mlir

__tracebackhide__ = True

_OF_RUNS = """
    jax._src.{api,distributed} jax._src.config:no_tracing
    jax._src.pjit:_cpp_pjit(cache_miss) jax._src.pjit:_cpp_pjit_cache_{fun_only,explicit_attributes}
    jax._src.lib:_jax.{PjitFunctionCache.clear_all,LoadedExecutable.hlo_modules}
    jax._src.interpreters.pxla:ExecuteReplicated.{name,in_handler,out_handler,xla_executable}
    jax._src.interpreters.pxla:{InputsHandler.in_shardings,ResultsHandler.out_shardings}
    jax._src.interpreters.pxla:{MeshExecutable,MeshExecutableFastpathData}
"""
_NEEDS = {
    "collectives()": _OF_RUNS,
    "workers": f"""{_OF_RUNS}
        jax._src.distributed:global_state.client jax._src.lib:_jax.make_gloo_tcp_collectives
        jax._src.lib:_jax.DistributedRuntimeClient.key_value_{{set,dir_get}}{{,_bytes}}
    """,
    "record": "jax._src.core:trace_ctx.is_top_level",
    "compare_with": """
        jax._src.cache_key:get jax._src.compiler:compile_or_get_cached
        jax._src.callback:emit_python_callback({has_side_effect,sharding})
        jax._src.callback:_callback_op_sharding
        jax._src.interpreters.mlir:{_lowerings,_platform_specific_lowerings}
    """,
}

Array = Any
# Given a primitive's result, its operands and its parameters, returns another result, in NumPy.
Change = Callable[[Array, Sequence[Array], Mapping[str, Any]], Array]

_MAX_PROGRAMS = 500
_programs: dict[str, object] = {}
_own_callbacks: weakref.WeakSet[object] = weakref.WeakSet()


def check(purpose: str) -> None:
    require_names(f"JAX {jax.__version__}", purpose, _NEEDS[purpose])


def may_be_tracing() -> bool:
    check("record")
    return not core.trace_ctx.is_top_level()


def gloo_factory() -> tuple[object, str]:
    """Returns where the function is that makes the collectives of CPU devices."""
    return _jax, "make_gloo_tcp_collectives"


def key_value_store() -> Any:
    """Returns the client through which the processes of a cluster exchange their addresses."""
    return distributed.global_state.client


class Executable(NamedTuple):
    """A compiled program.

    Attributes:
        shardings: Those of its arguments and results.
        constants: The arrays that it closes over, where JAX keeps them out of its text.
    """

    name: str
    shardings: Sequence[Any]
    constants: Sequence[Any]
    loaded: Any

    def text(self) -> str:
        options = _print_options()()
        options.print_operand_shape = True
        return str(self.loaded.hlo_modules()[0].to_string(options))

    def canonical_text(self) -> str:
        """Returns it with all its constants, and with no names or source lines."""
        options = _print_options().canonical()
        options.print_large_constants = options.canonicalize_computations = True
        return str(self.loaded.hlo_modules()[0].to_string(options)).partition("\n")[2]


def _print_options() -> Any:
    return getattr(sys.modules.get("jaxlib._hlo"), "HloPrintOptions", None) or _jax.HloPrintOptions


def _is_call_without_shortcut(frame: FrameType) -> bool:
    return frame.f_globals is vars(pjit) and frame.f_code.co_name == "cache_miss"


class _TracingGuard:
    """Stands for `jax.no_tracing`, which would take each call that has no shortcut for a trace."""

    def __init__(self, real: Any) -> None:
        self.real = real

    @property
    def value(self) -> bool:
        return bool(self.real.value) and not _is_call_without_shortcut(sys._getframe(1))


def intercept_runs(
    is_watched: Callable[[Sequence[Any]], bool], before_run: Callable[[object, Executable], None]
) -> None:
    """From now on, calls `before_run` each time that a watched program is about to run.

    JAX makes a shortcut in C++ after a program's first run. A watched program is given none.

    Args:
        is_watched: Is given a program's shardings.
        before_run: Is given a key that lives as long as the program, and the program.
    """
    runner: Any = pxla.ExecuteReplicated
    compiled: Any = pxla.MeshExecutable
    place_constants: Any = getattr(compiled, "shard_const_args", None)  # JAX 0.6 embeds them all.
    make, run, guard = runner.__init__, runner.__call__, _TracingGuard(config.no_tracing)
    constants: weakref.WeakKeyDictionary[object, Sequence[Any]] = weakref.WeakKeyDictionary()

    def make_guarded(self: Any, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        # As JAX would have, for arguments that are sharded in a new way.
        if guard.real.value and any(map(_is_call_without_shortcut, frames)):
            raise RuntimeError(f"re-tracing function {self.name}, but 'no_tracing' is set")

    def run_watched(self: Any, *args: Any) -> Any:
        shardings = [*self.in_handler.in_shardings, *self.out_handler.out_shardings]
        if is_watched(shardings):
            own = constants.get(self, ())
            before_run(self, Executable(self.name, shardings, own, self.xla_executable))
        return run(self, *args)

    def unless_watched(make_shortcut: Any, *fields: str) -> Callable[..., Any]:
        def shortcut(*args: Any, **kwargs: Any) -> Any:
            made = make_shortcut(*args, **kwargs)
            return None if is_watched([x for name in fields for x in getattr(made, name)]) else made

        return shortcut

    def place_noting(self: Any, arrays: Sequence[Any]) -> Any:
        if arrays:
            constants[self.unsafe_call] = arrays
        return place_constants(self, arrays)

    runner.__init__, runner.__call__ = make_guarded, run_watched
    vars(config)["no_tracing"] = guard
    vars(pxla)["MeshExecutableFastpathData"] = unless_watched(
        pxla.MeshExecutableFastpathData, "in_shardings", "out_shardings"
    )
    if of_pmap := vars(api).get("_PmapFastpathData"):  # Later, `pmap` is made of `jit`.
        vars(api)["_PmapFastpathData"] = unless_watched(of_pmap, "input_array_shardings")
    if place_constants:
        compiled.shard_const_args = place_noting


def forget_shortcuts() -> None:
    """Sends each program's next run through Python. Nothing is traced or compiled again."""
    pjit._cpp_pjit_cache_fun_only.clear()
    pjit._cpp_pjit_cache_explicit_attributes.clear()
    _jax.PjitFunctionCache.clear_all()
    for function in vars(api).get("_pmap_cache_clears", ()):
        function._cache_clear()


def _followed_by(rule: Any, change: Change) -> Any:
    if hasattr(rule, "rule"):  # JAX 0.6 keeps the bare function.
        return dataclasses.replace(rule, rule=_followed_by(rule.rule, change))

    def lower(context: Any, *operands: Any, **parameters: Any) -> Any:
        module = context.module_context
        (result,) = rule(context, *operands, **parameters)
        inputs = [*context.avals_out, *context.avals_in]
        # JAX 0.6 aborts on a program that has a small product and ends in a callback. With a spare
        # output, it ends in the choice of the first.
        outputs = [*context.avals_out, jax.core.ShapedArray((), np.int32)]
        (changed, _), _, _ = callback.emit_python_callback(
            context.replace(avals_in=inputs, avals_out=outputs),
            lambda result, *operands: (change(result, operands, parameters), np.int32(0)),
            None,
            [result, *operands],
            inputs,
            outputs,
            has_side_effect=False,
            sharding=callback._callback_op_sharding(module.axis_context, None, outputs),
        )
        _own_callbacks.add(module.host_callbacks[-1])
        return [changed]

    return lower


def _compile_once(
    real: Any, backend: Any, module: Any, devices: Any, options: Any, callbacks: Any, *rest: Any
) -> object:
    """A test makes its functions anew in each run, and JAX caches no program with a callback."""
    if not all(each in _own_callbacks for each in callbacks):
        return real(backend, module, devices, options, callbacks, *rest)
    key = cache_key.get(module, devices, options, backend)
    if key not in _programs:
        if len(_programs) >= _MAX_PROGRAMS:
            _programs.clear()
        _programs[key] = real(backend, module, devices, options, callbacks, *rest)
    return _programs[key]


def change_results(changes: Mapping[Any, Change]) -> None:
    """From now on, compiles some primitives with a change to their results. Autodiff sees none."""
    check("compare_with")
    for rules in (mlir._lowerings, *mlir._platform_specific_lowerings.values()):
        rules.update({p: _followed_by(rules[p], changes[p]) for p in changes if p in rules})
    compile_once = functools.partial(_compile_once, compiler.compile_or_get_cached)
    compiler.compile_or_get_cached = compile_once
    jax.clear_caches()
