"""Hands functions to the workers of a parameter-server cluster."""

from __future__ import annotations

import queue
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from combinations.backend import check_at_end
from strategies import _nest
from strategies.runtime import _context, _function, _iterators, _tensor, _values
from strategies.runtime._cluster_strategies import ParameterServerStrategyV2
from strategies.runtime._errors import CancelledError, is_skip
from strategies.runtime._program import Program
from strategies.runtime._session import evaluate

if TYPE_CHECKING:
    from strategies.runtime._remote import RemoteTask

_NOT_AN_INPUT = "A RemoteValue cannot go into a scheduled function. fetch() it first."


class RemoteValue:
    """The result of a scheduled function, which may not have run yet."""

    def __init__(self) -> None:
        self._settled = threading.Event()
        self._value: Any = None
        self._error: BaseException | None = None
        # If it was cancelled, the function whose error caused that.
        self._culprit: RemoteValue | None = None
        self._is_reported = False

    def fetch(self) -> Any:
        """Waits for the function, and returns its result as NumPy values or raises its error."""
        self._settled.wait()
        if self._error is not None:
            (self._culprit or self)._is_reported = True
            raise self._error
        return self._value

    def get(self) -> Any:
        """Like `fetch`, with tensors for the arrays."""
        return _tensor.as_tensors(self.fetch())

    def __reduce__(self) -> Any:
        raise ValueError(_NOT_AN_INPUT)


def _call(strategy: Any, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with _context.eager_mode(), strategy.scope():
        return evaluate(fn(*args, **kwargs))


def _replay(program: Program, inputs: list[Any], result: Any, is_tensor: list[bool]) -> Any:
    outputs = iter(program.run(*inputs))
    parts = zip(_values.components(result), is_tensor, strict=True)
    return evaluate(_values.with_components(result, [next(outputs) if t else x for x, t in parts]))


class _Backlog:
    """The scheduled functions that have not finished. Each worker's thread takes the next one."""

    def __init__(self) -> None:
        self.waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.changed = threading.Condition()
        self.unfinished = 0
        # The functions that have raised since the last `join`, in that order.
        self.failed: list[RemoteValue] = []
        self.will_be_checked = False

    def feed(self, worker: RemoteTask) -> None:
        while self._run_next(worker):
            pass

    def _run_next(self, worker: RemoteTask) -> bool:
        job = self.waiting.get()
        if job is None:
            return False
        value, request, _ = job
        with self.changed:
            value._culprit = self.failed[0] if self.failed else None
        if value._culprit:
            value._error = CancelledError(
                f"Cancelled, since another function raised {value._culprit._error!r}."
            )
        else:
            try:
                value._value = worker.call_packed(request)
            except BaseException as error:
                value._error = error
        with self.changed:
            if value._error is not None and not value._culprit:
                self.failed.append(value)
            self.unfinished -= 1
            value._settled.set()
            self.changed.notify_all()
        return True

    def take_failed(self) -> list[RemoteValue]:
        """Waits for the functions, and returns those that raised since the last call."""
        with self.changed:
            self.changed.wait_for(lambda: not self.unfinished)
            failed, self.failed = self.failed, []
        return failed

    def raise_unreported_error(self) -> None:
        """Waits for the functions, and fails if one raised and nobody was told."""
        self.will_be_checked = False
        error = _first_error([value for value in self.take_failed() if not value._is_reported])
        if error is not None and is_skip(error):
            raise error
        if error is not None:
            raise AssertionError(
                f"A scheduled function raised {error!r}, and the test never asked for its result. "
                "End the test with coordinator.join()."
            ) from error


def _first_error(values: list[RemoteValue]) -> BaseException | None:
    """Returns the first failure, or else the first skip."""
    return min((x._error for x in values if x._error is not None), key=is_skip, default=None)


class ClusterCoordinator:
    """Runs functions in the worker processes of a `ParameterServerStrategyV2`, as they come free.

    If a function raises, those that have not started are cancelled, and the next call of
    `schedule`, `join` or `done` raises its error. If none comes, and nothing fetches the error,
    the case fails when it ends, as does a function of `multi_process_runner`.

        coordinator = runtime.ClusterCoordinator(strategy)
        result = coordinator.schedule(counter.assign_add, args=(1,))
        coordinator.join()

    Args:
        strategy: The `ParameterServerStrategyV2` whose workers run the functions.
    """

    def __init__(self, strategy: ParameterServerStrategyV2) -> None:
        if not isinstance(strategy, ParameterServerStrategyV2):
            raise ValueError(
                f"ClusterCoordinator works only with ParameterServerStrategyV2, not {strategy!r}."
            )
        self.strategy = strategy
        self._backlog = _Backlog()
        for worker in strategy._workers:
            name = f"functions for {worker.label}"
            threading.Thread(
                target=self._backlog.feed, args=(worker,), name=name, daemon=True
            ).start()
            weakref.finalize(self, self._backlog.waiting.put, None)

    def schedule(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> RemoteValue:
        """Queues a call of `fn` in the strategy's scope, and returns at once.

        A `function` is traced here, and its operations run in a worker. Any other callable is
        pickled, and all of it runs there.

        Args:
            fn: The function.
            args: Its positional arguments, as a list or a tuple.
            kwargs: Its keyword arguments.
        """
        from strategies.runtime import _remote

        if not callable(fn) or not isinstance(args, (list, tuple, type(None))):
            raise TypeError(f"schedule() takes a function and a tuple, not {fn!r} and {args!r}.")
        if any(isinstance(leaf, RemoteValue) for leaf in _nest.flatten((args, kwargs))):
            raise ValueError(_NOT_AN_INPUT)
        self.done()
        fn, args = _function.unbound(fn, args or ())
        call = self._as_call(fn, args, kwargs or {})
        value = RemoteValue()
        request = _remote.pack(call)
        with self._backlog.changed:
            self._backlog.unfinished += 1
        if not self._backlog.will_be_checked:
            self._backlog.will_be_checked = check_at_end(self._backlog.raise_unreported_error)
        # With the call itself, which keeps its variables alive until it has run.
        self._backlog.waiting.put((value, request, call))
        return value

    def _as_call(self, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not isinstance(fn, _function.Function):
            return _call, (self.strategy, fn, args, kwargs)
        with self.strategy.scope():
            trace, inputs = fn.trace_for(args, kwargs)
        parts = _values.components(trace.result)
        if any(isinstance(part, _iterators.Iterable) for part in parts):
            raise TypeError("A scheduled function cannot return a dataset. Return its elements.")
        is_tensor = [isinstance(part, _tensor.Tensor) for part in parts]
        rest = [None if tensor else part for part, tensor in zip(parts, is_tensor, strict=True)]
        result = _values.with_components(trace.result, rest)
        return _replay, (trace.program, evaluate(inputs), result, is_tensor)

    def join(self) -> None:
        """Waits until every scheduled function has finished."""
        error = _first_error(self._backlog.take_failed())
        if error is not None:
            raise error

    def done(self) -> bool:
        """Returns whether every scheduled function has finished."""
        with self._backlog.changed:
            if self._backlog.failed:
                self.join()
            return not self._backlog.unfinished

    def fetch(self, val: Any) -> Any:
        """Returns a nested value with each `RemoteValue` replaced by its result.

        Args:
            val: What `schedule` returned, or lists, tuples and mappings of such values.
        """
        return _nest.map_structure(lambda x: x.fetch() if isinstance(x, RemoteValue) else x, val)
