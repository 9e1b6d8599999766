"""Lets the plugin that owns an async test's event loop run it: pytest-asyncio, anyio and the like.

A generated test is a plain function, since it has a mode to enter and may go to workers. Those
plugins take only coroutine functions. So pytest collects a `_coroutine_function` in its place. To
run it, the generated test is called as usual. When that reaches the body, the item is called a
second time, and now the coroutine function awaits the body, on whichever loop its owner chooses.
"""

import contextvars
import functools
import inspect
import types
from collections.abc import Coroutine, Generator
from typing import Any

import pytest

from combinations._run import _awaiting
from combinations._run._case import CASE, GENERATED

__tracebackhide__ = True

_HANDOVER = "_combinations_handover"


class _Handover:
    """Takes the body's coroutine to the owner's loop, and its result back.

    Attributes:
        test: The generated test.
        pending: While the item is called a second time, the coroutine to await.
    """

    def __init__(self, test: Any) -> None:
        self.test = test
        self.pending: Coroutine[Any, Any, Any] | None = None
        self.variables: dict[contextvars.ContextVar[Any], Any] = {}
        self.result: Any = None

    async def await_pending(self) -> None:
        coroutine, self.pending = self.pending, None
        assert coroutine is not None, "A generated test was called without its case."
        # The owner's task has a context of its own, which lacks what the mode and the hooks set.
        tokens = [variable.set(value) for variable, value in self.variables.items()]
        try:
            self.result = await coroutine
        finally:
            for token in reversed(tokens):
                token.var.reset(token)


def _is_async(test: Any) -> bool:
    attributes = getattr(test, "__dict__", {})
    if CASE in attributes:
        return bool(attributes[CASE].test.body.is_async)
    return GENERATED in attributes and bool(attributes[GENERATED].body.is_async)


def _coroutine_function(test: Any) -> object:
    handover = _Handover(test)

    @functools.wraps(test)
    async def function(*args: Any, **kwargs: Any) -> None:
        await handover.await_pending()

    setattr(function, _HANDOVER, handover)
    return function


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: Any, name: str, obj: Any) -> object:
    is_test = callable(obj) and collector.istestfunction(obj, name)
    if not is_test or not _is_async(obj) or _HANDOVER in vars(obj):
        return None
    function = _coroutine_function(obj)
    with pytest.MonkeyPatch.context() as patch:  # An item reads its function from there.
        patch.setattr(collector.obj, name, function)
        return collector.ihook.pytest_pycollect_makeitem(
            collector=collector, name=name, obj=function
        )


@pytest.hookimpl(wrapper=True, specname="pytest_pyfunc_call")
def pytest_call_generated_test(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    owners_function = pyfuncitem.obj
    handover: _Handover | None = getattr(owners_function, _HANDOVER, None)
    if handover is None or handover.pending is not None:
        return (yield)
    instance = pyfuncitem.instance
    test = handover.test if instance is None else types.MethodType(handover.test, instance)
    before = contextvars.copy_context()

    def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
        handover.pending = coroutine
        handover.variables = {
            variable: value
            for variable, value in contextvars.copy_context().items()
            if variable not in before or before[variable] is not value
        }
        pyfuncitem.obj = owners_function
        try:
            with _awaiting.run_by(None):
                pyfuncitem.ihook.pytest_pyfunc_call(pyfuncitem=pyfuncitem)
            if handover.pending is not None:
                raise TypeError(f"A plugin took {pyfuncitem.name}, and did not await it.")
            return handover.result
        finally:
            pyfuncitem.obj = test
            handover.pending = handover.result = None
            handover.variables = {}

    pyfuncitem.obj = test
    try:
        with _awaiting.run_by(run):
            return (yield)
    finally:
        pyfuncitem.obj = owners_function


@pytest.hookimpl(specname="pytest_pyfunc_call")
def pytest_await_without_owner(pyfuncitem: pytest.Function) -> bool | None:
    """Runs the body on a loop of its own, if no plugin has taken it."""
    if hasattr(pyfuncitem.obj, _HANDOVER) and inspect.iscoroutinefunction(pyfuncitem.obj):
        _awaiting.finish(pyfuncitem.obj(), None)
        return True
    return None
