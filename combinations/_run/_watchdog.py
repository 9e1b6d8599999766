"""Interrupts a case that has overrun its time in this process.

A thread waits for the deadline and sends a signal, whose handler raises inside the case. Code that
holds the GIL would keep that thread from running, so a timer on processor time sends the signal
too. It is SIGVTALRM, which leaves SIGALRM to the test and to pytest-timeout. A case in native code
that no signal interrupts can only be stopped by ending the process, which `faulthandler` does.
"""

import _thread
import contextlib
import ctypes
import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Iterator
from time import monotonic
from types import FrameType

from combinations._run import _stacks
from combinations._run._case import CaseRun

__tracebackhide__ = True

_TICK_SECONDS = 0.1
# A body may catch the interruption and hang again, as in its next subTest. So may a teardown.
_BODY_REPEAT_SECONDS = 1.0
_TEARDOWN_SECONDS = 5.0
# From an interruption that has no effect to the end of the process.
_EXIT_SECONDS = 20.0
_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd_bundle", "debugpy")
_RUNNERS = ("_pytest", "pluggy", "unittest", "combinations")

# Where last words go. A runner that captures descriptor 2 puts a copy of the real one here.
stderr = 2


class Interruption(BaseException):
    """Not an Exception, which the code under test might catch."""


class CaseTimeoutError(AssertionError):
    """What the runner is told of an interrupted body."""


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def has_debugger() -> bool:
    tracer = _package(getattr(sys.gettrace(), "__module__", None))
    return tracer in _DEBUGGERS or "pydevd" in sys.modules


def _packages_of(frame: FrameType | None) -> Iterator[str]:
    return (_package(_stacks.module_of(each)) for each in _stacks.walk(frame))


def _is_in_runner(frame: FrameType | None) -> bool:
    """Returns whether a test runner is at work, which an exception would crash."""
    for package in _packages_of(frame):
        if package in _RUNNERS or package not in sys.stdlib_module_names:
            return package in _RUNNERS
    return False


class _Watchdog:
    """Watches the thread that makes it.

    Attributes:
        message: Set when the time is up.
        in_body: Whether the thread is in the test's body, and not its set-up or teardown.
        is_reported: Whether the runner has been given the failure.
    """

    def __init__(self, seconds: float) -> None:
        self.message = ""
        self.in_body = self.is_reported = False
        self._seconds = seconds
        self._due = monotonic() + seconds
        self._thread = threading.get_ident()
        self._uses_signal = (
            os.name == "posix" and threading.current_thread() is threading.main_thread()
        )
        self._has_warned = self._is_off = False
        self._stopping, self._stopped = threading.Event(), threading.Event()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._uses_signal:
                handler = signal.signal(signal.SIGVTALRM, self._on_signal)
                stack.callback(signal.signal, signal.SIGVTALRM, handler)
                timer = signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds, _TICK_SECONDS)
                stack.callback(signal.setitimer, signal.ITIMER_VIRTUAL, *timer)
                self.postpone(self._seconds)
                stack.callback(faulthandler.cancel_dump_traceback_later)
            _thread.start_new_thread(self._watch, ())  # Unseen by a test that counts its threads.
            try:
                yield
            finally:
                self._is_off = True
                self._stopping.set()
                self._stopped.wait()

    def postpone(self, seconds: float) -> None:
        """Sets the time of the next interruption."""
        self._due = monotonic() + seconds
        if self._uses_signal and not self._is_off:
            faulthandler.dump_traceback_later(seconds + _EXIT_SECONDS, file=stderr, exit=True)

    def _describe(self, own_frame: FrameType | None) -> str:
        names = {t.ident: t.name for t in threading.enumerate() if t.name != _stacks.OWN_THREAD}
        others = sys._current_frames()
        others.pop(self._thread, None)  # `own_frame` has none of the signal handler's frames.
        frames = {self._thread: own_frame, **others}
        sections = [
            f"Stack of {names[ident]} (most recent call last):\n"
            + _stacks.format_stack([*map(_stacks.describe, _stacks.walk(frame))])
            for ident, frame in frames.items()
            if ident in names
        ]
        place = _stacks.users_place(own_frame)
        return (
            f"The case was still running at the timeout of {self._seconds:g} s "
            f"(combinations.timeout){place and f', at {place}'}.\n\n" + "\n".join(sections)
        )

    def _is_due(self, frame: FrameType | None) -> bool:
        """Returns whether to interrupt the thread now, and if so prepares for it."""
        if self._is_off or monotonic() < self._due:
            return False
        if any(package in _DEBUGGERS for package in _packages_of(frame)):
            return False
        if not self.in_body and _is_in_runner(frame):
            return False
        self.message = self.message or self._describe(frame)
        self.is_reported |= not self.in_body
        self.postpone(_BODY_REPEAT_SECONDS if self.in_body else _TEARDOWN_SECONDS)
        return True

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if not self._is_due(frame):
            return
        if "pytest" in sys.modules and not self.in_body:
            # Also not an Exception, but pytest runs the remaining finalizers after this one.
            sys.modules["pytest"].fail(self.message, pytrace=False)
        raise Interruption(self.message)

    def _tick(self) -> None:
        frame = sys._current_frames().get(self._thread)
        if any(package in _DEBUGGERS for package in _packages_of(frame)):
            self._is_off = True
            faulthandler.cancel_dump_traceback_later()
        elif not self._uses_signal:
            if self._is_due(frame):  # This takes effect only between two steps of Python code.
                thread, error = ctypes.c_ulong(self._thread), ctypes.py_object(Interruption)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)
        elif monotonic() > self._due + _EXIT_SECONDS / 2 and not self._has_warned:
            self._has_warned = True
            warning = f"It is in code that cannot be interrupted. In {_EXIT_SECONDS / 2:g} s"
            text = f"\n{self._describe(frame)}\n{warning} the process will exit.\n"
            os.write(stderr, text.encode(errors="replace"))
        elif monotonic() >= self._due:
            if self.in_body:  # Native code may run the handler only once it has raised.
                self.message = self.message or self._describe(frame)
            signal.pthread_kill(self._thread, signal.SIGVTALRM)

    def _watch(self) -> None:
        try:
            while not self._stopping.wait(_TICK_SECONDS) and not self._is_off:
                self._tick()
        finally:
            self._stopped.set()


_watchdogs: dict[CaseRun, _Watchdog] = {}


@contextlib.contextmanager
def limiting(run: CaseRun, seconds: float) -> Iterator[None]:
    """Limits a whole case, from its set-up to its teardown."""
    watchdog = _watchdogs[run] = _Watchdog(seconds)
    try:
        with watchdog.running():
            yield
    finally:
        del _watchdogs[run]
    if watchdog.message and not watchdog.is_reported:
        raise CaseTimeoutError(watchdog.message)


@contextlib.contextmanager
def body_of(run: CaseRun) -> Iterator[None]:
    """Makes an interrupted body a failure, even one that caught the interruption."""
    watchdog = _watchdogs.get(run)
    if watchdog is None:
        yield
        return
    trace = None
    try:
        watchdog.in_body = True
        yield
    except BaseException as error:
        if not watchdog.message or isinstance(error, KeyboardInterrupt):
            raise
        trace = error.__traceback__
    finally:
        watchdog.in_body = False
    if watchdog.message:
        watchdog.is_reported = True
        watchdog.postpone(_TEARDOWN_SECONDS)
        raise CaseTimeoutError(watchdog.message).with_traceback(trace) from None
