"""`function`: run a Python body once to see what it does, then replay that."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from strategies import _nest
from strategies.runtime import _context, _placement, _program, _tensor, _tracing, _values
from strategies.runtime._iterators import Iterable
from strategies.runtime._specs import Spec
from strategies.runtime._tensor import ARRAYS, Deferred, Eager, Tensor


class _ByIdentity:
    """Keys an argument that has no usable equality, and keeps it alive so that its id is safe."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other._value is self._value


def _is_fed(leaf: object) -> bool:
    return isinstance(leaf, (Eager, Deferred, *ARRAYS))


def _spec(leaf: Any) -> Any:
    return leaf.spec if isinstance(leaf, Tensor) else Spec.of(leaf)


def _signature(leaf: Any) -> object:
    if isinstance(leaf, _values.PerReplica):
        return _nest.outline(leaf.values), *map(_signature, _nest.flatten(leaf.values))
    if _is_fed(leaf):
        return str(_spec(leaf))
    try:
        hash(leaf)
    except TypeError:
        return _ByIdentity(leaf)
    return _ByIdentity(leaf) if isinstance(leaf, Tensor) else (type(leaf), leaf)


def _own_signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # An annotation may name what only a type checker imports.
        import annotationlib

        unevaluated = annotationlib.Format.FORWARDREF
        return inspect.signature(function, follow_wrapped=False, annotation_format=unevaluated)
    return inspect.signature(function, follow_wrapped=False)


def _is_data(leaf: object) -> bool:
    return isinstance(leaf, (Tensor, *ARRAYS, int, float, complex, str, bytes))


def _outputs(leaves: list[Any]) -> list[Any]:
    """Returns the parts of a result that each call computes: tensors, and the plans of datasets."""
    computed = [leaf for leaf in leaves if isinstance(leaf, (Tensor, Iterable))]
    return [leaf._plan if isinstance(leaf, Iterable) else leaf for leaf in computed]


class Trace(NamedTuple):
    """What a function does for one signature.

    Attributes:
        program: Takes the tensor arguments, then the captures, and gives the outputs of `result`.
        captures: The deferred values from outside that the body used.
        result: What the body returned, with its data as tensors.
    """

    program: _program.Program
    captures: list[Deferred]
    result: Any


class Function:
    """A Python function that is traced once for each signature. See `function`."""

    def __init__(self, python_function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self._traces: dict[Hashable, Trace] = {}
        self._trace_count = 0
        # This function as each strategy runs it: one trace that holds all the replicas.
        self.distributed: dict[object, Function] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        # Traces belong to this process.
        return Function, (self.python_function,)

    def experimental_get_tracing_count(self) -> int:
        return self._trace_count

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace, inputs = self.trace_for(args, kwargs)
        leaves = _values.components(trace.result)
        outputs = _outputs(leaves)
        if not outputs:
            operation = _tensor.perform(_run_for_effect, trace.program, *inputs)
            return operation if trace.result is None else trace.result
        specs = [functools.partial(_spec, output) for output in outputs]
        results = iter(_tensor.perform_many(_run_to_arrays, trace.program, *inputs, specs=specs))

        def actual(leaf: Any) -> Any:
            if isinstance(leaf, Iterable):
                dataset = copy.copy(leaf)
                dataset._plan = next(results)
                return dataset
            if not isinstance(leaf, Tensor):
                return leaf
            result = next(results)
            if isinstance(result, Eager) and leaf.device:
                result.device = _placement.full_name(leaf.device)
            return result

        return _values.with_components(trace.result, map(actual, leaves))

    def trace_for(self, args: Any, kwargs: Any) -> tuple[Trace, list[Any]]:
        """Returns the trace for a call, and the inputs of its program."""
        if inspect.isfunction(self.python_function):
            # So that f(1) and f(x=1) are one signature.
            bound = _own_signature(self.python_function).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
        arguments = (args, kwargs)
        context, graph = _context.current(), _context.current_graph()
        key = (
            _nest.outline(arguments),
            *map(_signature, _nest.flatten(arguments)),
            graph and graph.root,
            context.device,
            context.strategy,
            context.replica and context.replica.index,
        )
        if key not in self._traces:
            trace, made_variables = self._trace(arguments)
            if made_variables:
                # The calls to come must do what a second call does, so that is the one to keep.
                trace, made_variables = self._trace(arguments)
            if made_variables:
                raise ValueError(
                    "A function may create variables only on its first call. Create them "
                    "outside it, or only if they do not exist yet."
                )
            self._traces[key] = trace
        trace = self._traces[key]
        return trace, [*filter(_is_fed, _values.components(arguments)), *trace.captures]

    def _trace(self, arguments: Any) -> tuple[Trace, bool]:
        leaves = _values.components(arguments)
        result = None

        def body(placeholders: list[Deferred]) -> list[Any]:
            nonlocal result
            fed = iter(placeholders)
            args, kwargs = _values.with_components(
                arguments, [next(fed) if _is_fed(leaf) else leaf for leaf in leaves]
            )
            returned = self.python_function(*args, **kwargs)
            parts = [
                _tensor.convert(part) if _is_data(part) else part
                for part in _values.components(returned)
            ]
            result = _values.with_components(returned, parts)
            return _outputs(parts)

        self._trace_count += 1
        program, captures, graph = _tracing.trace(body, [_spec(x) for x in leaves if _is_fed(x)])
        return Trace(program, captures, result), graph.made_variables


def unbound(fn: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """Restates the call of a method that is a `Function` as a call of that function."""
    if inspect.ismethod(fn) and isinstance(fn.__func__, Function):
        return fn.__func__, (fn.__self__, *args)
    return fn, args


def _run_for_effect(program: _program.Program, *inputs: Any) -> None:
    program.run(*inputs)


def _run_to_arrays(program: _program.Program, *inputs: Any) -> list[Any]:
    # A result may be a view of an argument that the caller goes on to change.
    own = [x.copy() if isinstance(x, np.ndarray) and x.flags.writeable else x for x in inputs]
    return [np.asarray(x) if isinstance(x, (int, float)) else x for x in program.run(*own)]


def function(
    func: Callable[..., Any] | None = None,
    *,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
) -> Any:
    """Makes a function that runs its Python body once for each signature, on deferred values.

    Arrays and tensors count by shape and dtype, other arguments by value. Later calls replay the
    recorded operations, with their effects on variables in program order. Python's control flow is
    not converted, so the body cannot branch on a tensor.

        @runtime.function
        def double(x):
            return x * 2

    Args:
        func: The Python function. Without it, the result is a decorator.
        autograph: Ignored.
        jit_compile: Ignored.
        reduce_retracing: Ignored.
    """
    if func is None:
        return function
    if not callable(func):
        raise TypeError(f"function() takes a Python function, not {func!r}.")
    return Function(func)
