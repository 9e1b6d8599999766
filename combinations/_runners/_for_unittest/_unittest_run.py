"""Follows a run of unittest or absltest, by listening to its result object."""

import functools
import os
import sys
import unittest
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from time import perf_counter  # Bound now, since tests mock the clock.
from typing import TYPE_CHECKING, Any

from combinations import _options
from combinations._adapters import _launcher, _task
from combinations._report import _record
from combinations._report._record import OutcomeName
from combinations._run import _stacks
from combinations._run._case import Case, CaseRun
from combinations._run._state import STATE
from combinations._runners import _ending
from combinations._runners._for_unittest import _unittest_selection
from combinations._runners._for_unittest._unittest_report import CaseResult, Results

if TYPE_CHECKING:
    from combinations._runners._for_unittest._launched_unittest import LaunchedRun

# The attribute under which a result keeps its Listener.
LISTENER = "_combinations_listener"

_open_runs: "weakref.WeakSet[Listener]" = weakref.WeakSet()


def register(owner: type) -> None:
    """Notes a TestCase that has generated cases."""
    _unittest_selection.classes.add(owner)
    _listen_to_new_runs()


@functools.cache
def _listen_to_new_runs() -> None:
    # unittest has no plugins. Waiting for the first case would miss a run in which `setUpClass`
    # stops them all, and would leave an old report standing as if it were this run's.
    start = unittest.TestResult.startTestRun

    @functools.wraps(start)
    def start_test_run(result: unittest.TestResult) -> None:
        start(result)
        if not _open_runs and "PYTEST_CURRENT_TEST" not in os.environ:
            listener_of(result)

    unittest.TestResult.startTestRun = start_test_run  # type: ignore[method-assign,assignment]


def listener_of(result: object) -> "Listener | None":
    """Returns None in a worker, whose verdict the main process plays back, and under pytest."""
    if not isinstance(result, unittest.TestResult) or _task.current() is not None:
        return None
    return vars(result).get(LISTENER) or Listener(result)


class _RunOutcome(unittest.TestCase):
    """Brings a skip or an error about the whole run to any kind of result."""

    def __init__(self, exception: Exception, about: str = "options") -> None:
        super().__init__()
        self._exception, self._about = exception, about

    def id(self) -> str:
        return f"combinations.{self._about}"

    __str__ = id

    def runTest(self) -> None:
        raise self._exception.with_traceback(None) from None


class Listener:
    """Applies `select` to one run, and records its cases."""

    def __init__(self, result: unittest.TestResult) -> None:
        self._result = result
        self._tests = _unittest_selection.LoadedTests()
        self._running: dict[int, CaseResult] = {}  # By the id of the TestCase.
        self._lines: list[str] = []
        self._rank: LaunchedRun | None = None
        vars(result)[LISTENER] = self
        try:
            self._read_options()
        except ValueError as error:
            self._tests.select_none()
            _RunOutcome(error).run(result)
            result.stop()
        else:
            self._listen()

    def _read_options(self) -> None:
        for option in _options.OPTIONS:
            option.value()  # A mistyped one must not pass for being unused so far.
        self._ending = _ending.Ending(os.getcwd())
        self._results = Results(self._ending, self._tests)
        if selection := self._ending.selection:
            self._tests.select(selection)
        if self._ending.path:
            self._tests.label_all()  # Now, before a test can change a value.
        if _launcher.current() and not (_open_runs or STATE.listeners):  # Not a run within a run.
            # Slow, and seldom needed.
            from combinations._runners._for_unittest import _launched_unittest

            self._rank = _launched_unittest.LaunchedRun(
                self._result, lambda error: _RunOutcome(error, "ranks").run(self._result)
            )

    def start(self, called: Case, test: unittest.TestCase) -> CaseRun | None:
        """Returns the run, or None if the case is not selected. `stop` must follow the run."""
        case = self._tests.case_to_run(called)
        if case is None:
            return None
        owner = type(test)
        run = CaseRun(case, owner, test)
        self._running[id(test)] = CaseResult(case, owner, perf_counter())
        return run

    def stop(self, run: CaseRun) -> None:
        ended = self._running.pop(id(run.instance))
        if ended.has_passed or ended.events:  # With neither, it was interrupted.
            ended.facts = _ending.facts_of(run)
            ended.seconds = perf_counter() - ended.started
            self._results.cases.append(ended)
        if self._rank:
            self._rank.after_case()

    def _listen(self) -> None:
        result = self._result
        add_success, stop = result.addSuccess, result.stopTestRun

        def on_success(test: Any) -> None:
            if running := self._running.get(id(test)):
                running.has_passed = True
            add_success(test)

        def on_stop() -> None:
            try:
                with self._rank.ending() if self._rank else nullcontext():
                    self._finish()
            finally:
                stop()

        vars(result).update(addSuccess=on_success, stopTestRun=on_stop)
        self._after("addError", functools.partial(self._on_exception, "error"))
        self._after("addFailure", functools.partial(self._on_exception, "failed"))
        self._after("addExpectedFailure", functools.partial(self._on_exception, "expected_failure"))
        self._after("addUnexpectedSuccess", lambda test: self._add("unexpected_success", test, ""))
        self._after("addSkip", lambda test, reason: self._add("skipped", test, str(reason)))
        self._after("addSubTest", self._on_subtest)
        self._after("printErrors", self._print)
        _open_runs.add(self)

    def _after(self, name: str, listen: Callable[..., object]) -> None:
        method = getattr(self._result, name)

        def both(*args: object, **kwargs: object) -> None:
            method(*map(_without_our_frames, args), **kwargs)
            listen(*args, *kwargs.values())

        setattr(self._result, name, both)

    def _on_subtest(self, test: Any, subtest: object, err: Any) -> None:
        if err is not None:
            failed = issubclass(err[0], test.failureException)
            self._on_exception("failed" if failed else "error", subtest, err)

    def _on_exception(self, outcome: OutcomeName, test: Any, err: Any) -> None:
        text = "".join(_stacks.printable(err[1]).format())
        running = self._add(outcome, test, text, _ending.message_of(err[1]))
        if running and outcome in _record.FAILURES:
            running.error = running.error or _ending.kind_of(err[1])

    def _add(self, outcome: OutcomeName, test: Any, *texts: str) -> CaseResult | None:
        """Records an event. Returns the result of the case that it belongs to, if any."""
        whole = test if id(test) in self._running else getattr(test, "test_case", test)
        if running := self._running.get(id(whole)):
            where = "" if test is whole else f"subTest{test.id().removeprefix(whole.id())}"
            running.events += (_record.event(outcome, where, *texts),)
        elif outcome in _record.BAD or not isinstance(test, unittest.TestCase):
            self._results.add_outside(_record.event(outcome, test.id(), *texts))
        return running

    def _finish(self) -> None:
        _open_runs.discard(self)
        result, selection = self._result, self._ending.selection
        is_interrupted = sys.exc_info()[1] is not None
        complete = not result.shouldStop and not is_interrupted
        if selection and complete and self._results.is_empty:
            if not self._ending.shard:
                cause = "Cases match it, but none of those that this run was asked for."
                _RunOutcome(selection.refusal(cause)).run(result)
                return
            # Since Python 3.12, a run without even a skip fails.
            _RunOutcome(unittest.SkipTest("No case of this shard is selected.")).run(result)
        may_diagnose = complete or (result.failfast and not is_interrupted)
        self._lines, error = self._results.conclude(complete, may_diagnose, self._write)
        if error:
            _RunOutcome(error).run(result)

    def _print(self) -> None:
        self._write("".join(f"{line}\n" for line in self._lines))

    def _write(self, text: str) -> None:
        stream = getattr(self._result, "stream", sys.stderr)
        stream.write(text)
        stream.flush()


def _without_our_frames(argument: object) -> object:
    """Returns an argument of a result's method. An `exc_info` keeps only the user's frames."""
    if type(argument) is tuple and len(argument) == 3 and isinstance(argument[1], BaseException):
        return (*argument[:2], _stacks.visible(argument[2]))
    return argument
