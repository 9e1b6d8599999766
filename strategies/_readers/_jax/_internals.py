"""Every private name of JAX that adding noise needs."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import jax
from jax._src import cache_key, callback, compiler
from jax._src.interpreters import mlir

Array = Any
# Given a primitive's result, its operands and its parameters, returns another result, in NumPy.
Change = Callable[[Array, Sequence[Array], Mapping[str, Any]], Array]

_MAX_PROGRAMS = 500
_programs: dict[str, object] = {}
_own_callbacks: weakref.WeakSet[object] = weakref.WeakSet()
_compile = compiler.compile_or_get_cached


def _followed_by(rule: Any, change: Change) -> Any:
    if hasattr(rule, "rule"):  # JAX 0.6 keeps the bare function.
        return dataclasses.replace(rule, rule=_followed_by(rule.rule, change))

    def lower(context: Any, *operands: Any, **parameters: Any) -> Any:
        module, outputs = context.module_context, context.avals_out
        (result,) = rule(context, *operands, **parameters)
        inputs = [*outputs, *context.avals_in]
        changed, _, _ = callback.emit_python_callback(
            context.replace(avals_in=inputs),
            lambda result, *operands: (change(result, operands, parameters),),
            None,
            [result, *operands],
            inputs,
            outputs,
            has_side_effect=False,
            returns_token=False,
            sharding=callback._callback_op_sharding(module.axis_context, None, outputs),
        )
        _own_callbacks.add(module.host_callbacks[-1])
        return changed

    return lower


def _compile_once(
    backend: Any, module: Any, devices: Any, options: Any, callbacks: Any, *rest: Any
) -> object:
    """A test makes its functions anew in each run, and JAX caches no program with a callback."""
    if not all(each in _own_callbacks for each in callbacks):
        return _compile(backend, module, devices, options, callbacks, *rest)
    key = cache_key.get(module, devices, options, backend)
    if key not in _programs:
        if len(_programs) >= _MAX_PROGRAMS:
            _programs.clear()
        _programs[key] = _compile(backend, module, devices, options, callbacks, *rest)
    return _programs[key]


@contextlib.contextmanager
def changing_results(changes: Mapping[Any, Change]) -> Iterator[None]:
    """Compiles each of some primitives with a change to its result, which autodiff does not see."""
    with contextlib.ExitStack() as stack:
        for rules in (mlir._lowerings, *mlir._platform_specific_lowerings.values()):
            changed = {p: _followed_by(rules[p], changes[p]) for p in changes if p in rules}
            stack.enter_context(mock.patch.dict(rules, changed))
        stack.enter_context(mock.patch.object(compiler, "compile_or_get_cached", _compile_once))
        jax.clear_caches()
        stack.callback(jax.clear_caches)
        yield
