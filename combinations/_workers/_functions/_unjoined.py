"""Fails the run when tasks have failed and nobody has joined them.

The failure goes to the test, class or pytest fixture that started the tasks, after its own
teardown. If there is none, or the tasks fail later still, the program exits with code 1.
"""

import atexit
import contextlib
import functools
import os
import sys
import threading
import traceback
import types
import unittest
from collections.abc import Callable, Iterator
from typing import Any

from combinations._run import _stacks

__tracebackhide__ = True

# How long processes that nobody joins get to fail, so that a prompt failure is never missed.
GRACE_SECONDS = 1.0

# Raises each failure that it has not raised before.
Check = Callable[[], None]

_checks: dict[Check, None] = {}


def watch(check: Check) -> None:
    """Calls `check` when the caller's test ends, and again at exit, until `forget` is called."""
    _check_at_exit()
    _checks[check] = None
    cleanup = functools.partial(_check_if_watched, check)
    frames = list(_callers())
    if add_cleanup := next(filter(None, map(_cleanup_adder, frames)), None):
        add_cleanup(cleanup)
    for frame in frames:  # At the end of a pytest session too, since xdist ignores the exit code.
        is_hook = frame.f_code.co_name in ("pytest_runtest_setup", "pytest_runtest_call")
        if is_hook and "item" in frame.f_locals:
            frame.f_locals["item"].session.addfinalizer(cleanup)
            break


def forget(check: Check) -> None:
    _checks.pop(check, None)


def _check_if_watched(check: Check) -> None:
    if check in _checks:
        check()


def _callers() -> Iterator[types.FrameType]:
    """Yields this thread's frames, innermost first, then those of the thread that runs tests.

    Tasks can be started from any test, so the stack is the only place to find it.
    """
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    yield from _stacks.walk(sys._getframe())
    yield from _stacks.walk(main)


def _cleanup_adder(frame: types.FrameType) -> Any:
    """Returns the function that adds a cleanup to the test or fixture that a frame runs, if any."""
    match frame.f_code.co_name:
        case "run" if isinstance(test := frame.f_locals.get("self"), unittest.TestCase):
            return test.addCleanup
        case "setUpClass":
            return getattr(frame.f_locals.get("cls"), "addClassCleanup", None)
        case "pytest_fixture_setup":
            return getattr(frame.f_locals.get("request"), "addfinalizer", None)
        case "pytest_pyfunc_call":
            return getattr(frame.f_locals.get("pyfuncitem"), "addfinalizer", None)
    return None


class _AtExit:
    """Runs the checks, and sets the exit code, which an `atexit` function cannot do.

    `atexit` drops this object once all of its functions have run. To exit then skips none of them.
    """

    def __init__(self) -> None:
        self._failed = False

    def __call__(self) -> None:
        for check in list(_checks):
            try:
                check()
            except Exception as error:
                self._failed = True
                traceback.print_exception(error.with_traceback(None))

    def __del__(self) -> None:
        if self._failed:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            os._exit(1)


@functools.cache
def _check_at_exit() -> None:
    # Registered after the function that stops the servers, so it runs before that.
    atexit.register(_AtExit())


if os.name == "posix":
    os.register_at_fork(after_in_child=_checks.clear)
