"""Has a launcher's ranks agree under pytest: on each phase of each item, and on the exit code."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from combinations import _options
from combinations._launched import _job
from combinations._launched._shared_test import WAITS_FOR_PEER, SharedTest
from combinations._run import _outcome, _pytest_internals
from combinations._run._case import Watcher
from combinations._run._state import STATE
from combinations._runners._for_pytest import _pytest_items
from combinations._runners._for_pytest._pytest_items import QUIET, RUN
from combinations._workers._cases._verdict import Verdict, Verdicts

__tracebackhide__ = True

_TEST = pytest.StashKey[SharedTest]()


class RankPlugin:
    """The plugin of a process that a launcher started."""

    def __init__(self, config: pytest.Config) -> None:
        if _options.LAUNCHED.value() and config.getoption("numprocesses", None):
            raise ValueError("xdist's workers cannot be a launcher's ranks. Drop -n, or launched.")
        self._config = config
        self._running: SharedTest | None = None
        self._is_in_phase = False
        self._subtest_error: BaseException | None = None
        self._problems: dict[str, str] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._problems[report.nodeid] = _outcome.shorten(report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        if _options.LAUNCHED.value() and not self._config.option.collectonly:
            try:
                _job.current()
            except ValueError as error:
                raise pytest.UsageError(str(error)) from None

    @contextlib.contextmanager
    def _phase(self, item: pytest.Item) -> Iterator[None]:
        """A report that is made inside a phase is a subtest's, which ranks may not all have."""
        before, self._is_in_phase = self._is_in_phase, True
        running, self._running = self._running, item.stash.get(_TEST, None)
        try:
            yield
        finally:
            self._is_in_phase, self._running = before, running

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        run = item.stash.get(RUN, None)
        if QUIET not in item.stash:
            item.stash[_TEST] = test = SharedTest(item.nodeid, run)
            if run:
                run.peers = test
            elif test.is_shared and not test.enter(is_ready=True):
                pytest.skip(WAITS_FOR_PEER)
        with self._phase(item):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        run = item.stash.get(RUN, None)
        with self._phase(item), contextlib.ExitStack() as exits:
            if run and run.joins and any(type(w).after is not Watcher.after for w in run.watchers):
                # Rank 0 may tear the fixtures down now, for an extra run, and they may need peers.
                exits.callback(_pytest_internals.tear_down_to, item.session, item.parent)
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        with self._phase(item):
            return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._running and hasattr(report, "context"):
            error, self._subtest_error = self._subtest_error, None
            self._running.note(_pytest_items.outcome_of(report, error), error)

    # Outermost, so that other plugins have had their say on this rank's report.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        test, error = item.stash.get(_TEST, None), call.excinfo and call.excinfo.value
        if test is None or self._is_in_phase:
            self._subtest_error = error
        elif test.is_shared:
            self._agree(test, item, report, error)
        elif report.failed:
            self._problems[item.nodeid] = _outcome.shorten(report.longreprtext)
        return report

    def _agree(
        self, test: SharedTest, item: pytest.Item, report: pytest.TestReport, error: Any
    ) -> None:
        test.note(_pytest_items.outcome_of(report, error), error)
        is_last = report.when == "teardown"
        try:
            verdicts = test.agree(is_set_up=report.when == "setup", is_last=is_last)
        finally:
            if is_last:
                test.close()
                del item.stash[_TEST]
        _rewrite(report, item, _with_subtests(verdicts))
        if test.ends_run and _options.LAUNCHED.value():
            item.session.shouldfail = "a rank is gone"

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        if STATE.job is None:
            return (yield)
        for name, text in STATE.job.end(_job.Farewell(self._problems)).items():
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
            report = pytest.CollectReport(name, "failed", text, [])
            self._config.hook.pytest_collectreport(report=report)
        try:
            return (yield)
        finally:
            session.exitstatus = STATE.job.agree_on_exit_code(int(session.exitstatus))


def _with_subtests(verdicts: Verdicts) -> Verdict:
    """Returns one verdict. A rank has logged its own subtests, and must fail for its peers' too."""
    failures = [
        f"Subtest {' '.join([*subtest.message, *map('='.join, subtest.params)])}: {each.exception}"
        for subtest, each in verdicts.subtests
        if each.is_problem
    ]
    if not failures:
        return verdicts.whole
    if verdicts.whole.is_problem:
        failures.insert(0, str(verdicts.whole.exception))
    return Verdict("failure", AssertionError("\n\n".join(failures)))


def _rewrite(report: pytest.TestReport, item: pytest.Item, verdict: Verdict) -> None:
    """Makes this rank's report say what the ranks have agreed."""
    if verdict.kind == "pass" and not report.skipped:  # A rank that only serves has skipped.
        return
    text, (path, line, _) = str(verdict.exception), item.location
    line = (line or 0) + 1
    vars(report).pop("wasxfail", None)
    if verdict.kind == "pass":
        report.outcome, report.longrepr = "passed", None
    elif verdict.kind == "skip":
        report.outcome, report.longrepr = "skipped", (str(item.path), line, f"Skipped: {text}")
    else:
        headline = text.partition("\n\n")[0]
        report.longrepr = _pytest_internals.plain_failure(text, path, line, headline)
        report.outcome = "failed" if verdict.is_problem else "skipped"
        if not verdict.is_problem:
            report.wasxfail = verdict.xfail[0] if verdict.xfail else text
