"""Runs an async test to its end, on the event loop that its set-up used."""

import contextlib
import contextvars
import inspect
import sys
import threading
import unittest
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from combinations._run import _unittest_internals

__tracebackhide__ = True

# Runs a coroutine on some event loop, and returns its result.
RunCoroutine = Callable[[Coroutine[Any, Any, Any]], Any]


class _Owner(threading.local):
    run: RunCoroutine | None = None


_owner = _Owner()


@contextlib.contextmanager
def run_by(run: RunCoroutine | None) -> Iterator[None]:
    """Has `finish` hand its coroutines to `run`, in this thread."""
    outer, _owner.run = _owner.run, run
    try:
        yield
    finally:
        _owner.run = outer


def finish(result: object, instance: object) -> Any:
    """Returns what a test returned, after awaiting it if the test is `async`."""
    if not inspect.isawaitable(result):
        return result
    import asyncio  # Slow to import, and seldom needed.

    async def main() -> Any:
        value = await result
        while inspect.iscoroutine(value):  # An async decorator may return the test's coroutine.
            value = await value
        return value

    if isinstance(instance, unittest.IsolatedAsyncioTestCase):
        if sys.version_info < (3, 11):
            return asyncio.get_event_loop().run_until_complete(main())
        # A loop from a `loop_factory` is not the current one.
        runner = _unittest_internals.asyncio_runner(instance)
        return runner.run(main(), context=contextvars.copy_context())
    if _owner.run is not None and not isinstance(instance, unittest.TestCase):
        return _owner.run(main())
    return asyncio.run(main())
