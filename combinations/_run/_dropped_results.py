"""Notices a decorator that calls an async or yielding test, and drops what it returns.

Such a call only makes a coroutine or a generator. From outside, a decorator that drops it looks
just like one that runs it, so the decorator is given a `_Tracked` in place of the test.
"""

import contextlib
import functools
import inspect
import threading
import types
from collections.abc import Callable, Generator, Iterator
from typing import Any

from combinations._run import _absl_internals

__tracebackhide__ = True

_MAX_DECORATORS = 50


class _Calls(threading.local):
    # For each call of a tracked test, a function that says whether its result ran to the end.
    finished: list[Callable[[], bool]] | None = None


_calls = _Calls()


def _runs_lazily(function: object) -> bool:
    return type(function) is types.FunctionType and (
        inspect.iscoroutinefunction(function)
        or inspect.isgeneratorfunction(function)
        or inspect.isasyncgenfunction(function)
    )


class _Tracked(functools.partial[Any]):
    """Calls a test, and notes the call. As a partial, it looks to `inspect` like that test."""

    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> object:
        return getattr(self.func, name)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        result = self.func(*args, **kwargs)
        if _calls.finished is None:
            return result
        if inspect.isasyncgen(result):
            _calls.finished.append(lambda: result.ag_frame is None)
            return result
        ended: list[bool] = []

        @contextlib.contextmanager
        def noting_the_end() -> Iterator[None]:
            ended.append(True)
            try:
                yield
            except GeneratorExit:  # It was closed half way.
                ended.clear()
                raise

        async def coroutine() -> Any:
            with noting_the_end():
                return await result

        def generator() -> Generator[object, object, object]:
            with noting_the_end():
                return (yield from result)

        def has_finished() -> bool:
            frame = result.cr_frame if inspect.iscoroutine(result) else result.gi_frame
            if not ended:
                result.close()  # Or Python would add a warning to the error.
            return bool(ended) and frame is None

        _calls.finished.append(has_finished)
        tracked: Any = coroutine() if inspect.iscoroutine(result) else generator()
        tracked.__qualname__ = result.__qualname__
        return tracked


def _held_by(decorator: object) -> Iterator[tuple[Any, Callable[[Any], None]]]:
    """Yields each object that a decorator keeps, with a function that replaces it."""
    if type(decorator) is types.FunctionType:
        for cell in decorator.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                yield cell.cell_contents, functools.partial(setattr, cell, "cell_contents")
    else:
        for name in ["__wrapped__", *getattr(decorator, "__dict__", ())]:
            yield getattr(decorator, name, None), functools.partial(setattr, decorator, name)


def _takes_any_arguments(function: object) -> bool:
    code = getattr(function, "__code__", None)
    return code is None or bool(code.co_flags & inspect.CO_VARKEYWORDS)


def track(function: object) -> bool:
    """Tracks the test under the decorators of `function`. Returns whether it runs lazily."""
    is_tracked = False
    for _ in range(_MAX_DECORATORS):
        inner = getattr(function, "__wrapped__", None)
        if inner is None and not _takes_any_arguments(function):
            break
        held = list(_held_by(function))
        if inner is None:  # Without functools.wraps, only its name gives the test away.
            tests = [x for x, _ in held if type(x) in (types.FunctionType, _Tracked)]
            inner = next((x for x in tests if x.__name__.startswith("test")), None)
        if inner is None:
            break
        if _runs_lazily(inner) and not _absl_internals.is_case(function):
            for value, replace in held:
                if value is inner:
                    with contextlib.suppress(AttributeError):  # A frozen object.
                        replace(_Tracked(inner))
        is_tracked |= _runs_lazily(inner) or type(inner) is _Tracked
        function = inner
    return is_tracked


@contextlib.contextmanager
def watching() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether this thread has since dropped a tracked test's result."""
    outer, finished = _calls.finished, list[Callable[[], bool]]()
    _calls.finished = finished
    try:
        yield lambda: [each() for each in finished].count(False) > 0
    finally:
        _calls.finished = outer
