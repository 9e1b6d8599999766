"""A launcher's rank under pytest: it meets the others, and takes rank 0's exit code."""

import sys
from collections.abc import Generator

import pytest

from combinations import _options
from combinations._run import _fixture_marks, _outcome, _pytest_internals
from combinations._run._case import CaseRun
from combinations._runners._for_pytest import _pytest_items
from combinations._workers._launched import _job

__tracebackhide__ = True


def _skip() -> None:
    pytest.skip("Rank 0 runs this test, since it has a @once fixture.")


class RankPlugin:
    """The plugin of a process that a launcher started."""

    def __init__(self, config: pytest.Config) -> None:
        if config.getoption("numprocesses", None):
            raise ValueError(
                "xdist's workers cannot be a launcher's ranks. Drop -n, or set "
                f"{_options.LAUNCHED.variable}=0 to have each rank run the tests on its own."
            )
        self._config = config
        self._job: _job.Leader | _job.Follower | None = None
        self._problems: dict[str, str] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        cases = ((item, _pytest_items.case_of(item)) for item in session.items)
        names = {CaseRun(case, getattr(item, "cls", None)).name for item, case in cases if case}
        # Under torchrun, a suite that does not use this library is left alone.
        if not self._config.option.collectonly and (names or _options.LAUNCHED.value()):
            try:
                self._job = _job.join()
            except ValueError as error:
                raise pytest.UsageError(str(error)) from None
            if isinstance(self._job, _job.Leader):
                self._job.known |= names

    def pytest_collectreport(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.failed:
            self._problems.setdefault(report.nodeid, _outcome.shorten(report.longreprtext))

    pytest_runtest_logreport = pytest_collectreport

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: _pytest_internals.FixtureDef
    ) -> Generator[None, object, object]:
        if (
            isinstance(self._job, _job.Follower)
            and _fixture_marks.place_of(fixturedef.func) == "once"
        ):
            with _pytest_internals.calling(fixturedef, _skip):
                return (yield)
        return (yield)

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if isinstance(self._job, _job.Follower) and self._job.should_stop:
            item.session.shouldstop = "rank 0 has stopped"

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(
        self, session: pytest.Session, exitstatus: int
    ) -> Generator[None, None, None]:
        was_stopped = bool(session.shouldfail or exitstatus == pytest.ExitCode.INTERRUPTED)
        if isinstance(self._job, _job.Leader):
            own = set(self._problems)
            for name, text in self._job.collect_problems(was_stopped, not was_stopped).items():
                if name.rpartition(", on ")[0] not in own:
                    report = pytest.CollectReport(name, "failed", text, [])
                    self._config.hook.pytest_collectreport(report=report)
                    session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        try:
            return (yield)
        finally:
            if isinstance(self._job, _job.Leader):
                self._job.share_exit_code(int(session.exitstatus))
            elif self._job:
                self._follow_to_the_end(self._job, session)

    def _follow_to_the_end(self, job: _job.Follower, session: pytest.Session) -> None:
        if session.exitstatus and not self._problems and not job.should_stop:
            self._problems["the run"] = f"pytest ended with {session.exitstatus!r}."
        session.exitstatus, reason = job.finish(self._problems)
        if session.exitstatus:
            print(f"\n{reason}", file=sys.stderr)
