"""How long a case may take. The supervisor enforces that on workers, and `_watchdog` here."""

import contextlib
import datetime
import math
import numbers
import os
import time
from collections.abc import Callable
from typing import TypeVar

from combinations import _options
from combinations._adapters import _task
from combinations._run import _case, _watchdog, _watching
from combinations._run._case import CaseRun
from combinations._run._clock import Clock

_Test = TypeVar("_Test")

# The share of Bazel's limit that is left for the stacks, the teardown and the summary.
_BAZEL_MARGIN = 0.1
_LEAST_BAZEL_MARGIN_SECONDS = 3.0
# Imports came before this line, and their processor time is about how long they took.
_PROCESS_STARTED = Clock.monotonic() - time.process_time()


class _Timeout(_case.Watcher):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def around_case(self, run: CaseRun) -> contextlib.AbstractContextManager[object]:
        is_supervised = run.placement is not None or _task.current() is not None
        if is_supervised or _own_timeout(run) is not self or _is_debugged():
            return contextlib.nullcontext()
        return _watchdog.limiting(run, self.seconds)

    def around_body(self, run: CaseRun) -> contextlib.AbstractContextManager[object]:
        return _watchdog.body_of(run) if _own_timeout(run) is self else contextlib.nullcontext()


def timeout(seconds: float | datetime.timedelta) -> Callable[[_Test], _Test]:
    """Fails a case that runs for too long, and shows where each of its threads stood.

        @combinations.timeout(30)
        @combinations.generate(combinations.combine(strategy=strategies))
        def test_step(strategy):
            ...

    It goes on a generated test, on its class, or into `mark`, and the nearest one counts. It
    covers set-up and teardown, in workers and in the main process, and overrides the `timeout`
    option. No timeout runs in a debugger.

    Args:
        seconds: The limit for each case.
    """
    if isinstance(seconds, datetime.timedelta):
        seconds = seconds.total_seconds()
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real):
        raise TypeError(f"timeout() takes seconds, not {seconds!r}. Write @timeout(30).")
    if not 0 < float(seconds) < math.inf:
        raise ValueError(f"timeout() takes a positive number of seconds, not {seconds!r}.")
    watcher = _Timeout(float(seconds))
    return lambda test: _watching.decorate(test, watcher, "combinations.timeout")


def _own_timeout(run: CaseRun) -> _Timeout | None:
    return next((each for each in reversed(run.watchers) if isinstance(each, _Timeout)), None)


def _is_debugged() -> bool:
    return _options.DEBUG.value() is not None or _watchdog.has_debugger()


def _seconds_under_bazel() -> float:
    """Returns how long a case may take, so that its verdict comes before Bazel ends the run."""
    text = os.environ.get("TEST_TIMEOUT", "").strip()
    if not text.isdecimal() or not int(text):
        return math.inf
    whole = int(text)
    left = whole - (Clock.monotonic() - _PROCESS_STARTED)
    margin = max(whole * _BAZEL_MARGIN, _LEAST_BAZEL_MARGIN_SECONDS)
    # Other tools use the variable's name too, and a run of theirs may go on long after it.
    least = max(left / 2, 1.0) if "TEST_TARGET" in os.environ else whole / 2
    return round(max(left - margin, least), 1)


def limit_of(run: CaseRun | None, of_harness: float | None = None) -> tuple[float, str]:
    """Returns the seconds that workers get for a case, and what set that, for a message.

    In a debugger the seconds are infinite.
    """
    if _is_debugged():
        return math.inf, "a debugger"
    if own := run and _own_timeout(run):
        return own.seconds, "combinations.timeout"
    seconds, source = _options.TIMEOUT.value(), _options.TIMEOUT.variable
    if of_harness and not _options.TIMEOUT.text().strip():
        seconds, source = of_harness, "the harness's own"
    if not _options.TIMEOUT.text().strip() and (under_bazel := _seconds_under_bazel()) < seconds:
        return under_bazel, "what was left of Bazel's TEST_TIMEOUT"
    return seconds, source
