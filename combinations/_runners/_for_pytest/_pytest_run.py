"""Builds the record of a pytest session from its reports, and ends it with the summary."""

import collections
import dataclasses
import functools
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import pytest

from combinations._report import _record
from combinations._report._record import CaseRecord, Event, OutcomeName, Report, TestRecord
from combinations._run._state import STATE
from combinations._runners import _ending
from combinations._runners._for_pytest import _pytest_cases

# All of pytest's arguments, and those that it did not know before it had read any conftest.
EARLY_ARGUMENTS = pytest.StashKey[tuple[Sequence[str], Sequence[str]]]()

# An xdist worker, if any, and the id of an item.
_ItemKey = tuple[Any, str]


@dataclasses.dataclass
class _RunningItem:
    """A case between its setup and its teardown."""

    about: dict[str, Any]
    events: list[Event] = dataclasses.field(default_factory=list)
    seconds: float = 0
    passed: bool = False
    error: str | None = None
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def add(self, report: pytest.TestReport) -> None:
        self.facts = getattr(report, "combination_facts", self.facts)
        self.error = self.error or getattr(report, "combination_error", None)
        if event := _event(report):
            self.events.append(event)
        if not _is_subtest(report):
            self.seconds += report.duration
            self.passed |= report.when == "call" and report.passed


class Outcomes:
    """The plugin of the process that tells the user: the only one, or xdist's controller."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._ending = _ending.Ending(str(config.invocation_params.dir))
        self._running: dict[_ItemKey, _RunningItem] = {}
        # pytest-rerunfailures holds back an item's reports, but not those of its subTests.
        self._early: dict[_ItemKey, list[pytest.TestReport]] = collections.defaultdict(list)
        self._tests: list[TestRecord] = []
        self._first_failures: dict[tuple[str, str], dict[str, Any]] = {}
        self._other_events: list[Event] = []
        self._lines: list[str] = []
        self._refusal: str | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        output = getattr(node, "workeroutput", {})
        self._refusal = output.get(_pytest_cases.REFUSAL, self._refusal)
        for note in output.get(_pytest_cases.NOTES, ()):
            STATE.note(note)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        done = yield
        if self._refusal:
            raise pytest.UsageError(self._refusal)
        return done

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._other_events.append(_failure("error", report.nodeid, report))

    @pytest.hookimpl(trylast=True)  # By then pytest has failed a test for its subtests.
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        key = (getattr(report, "node", None), report.nodeid)
        if about := getattr(report, "combination", None):
            self._running[key] = _RunningItem(about)
        progress = self._running.get(key)
        if progress is None and _is_subtest(report):
            if not report.passed:
                self._early[key].append(report)
            return
        reports = [*self._early.pop(key, ()), report]
        if report.outcome == "rerun":  # type: ignore[comparison-overlap]
            self._running.pop(key, None)  # Only the last attempt counts.
        elif progress is None:
            events = filter(None, (_event(each) for each in reports if each.failed))
            self._other_events += [dataclasses.replace(e, where=report.nodeid) for e in events]
        else:
            for each in reports:
                progress.add(each)
            if report.when not in ("setup", "call"):  # The teardown, or an xdist worker's crash.
                del self._running[key]
                if progress.passed or progress.events:
                    self._record(progress)

    def _record(self, progress: _RunningItem) -> None:
        about, facts, outcome = progress.about, progress.facts, _record.worst(progress.events)
        file, name = about["file"], ".".join([*about["classes"], about["test"]])
        if progress.passed and progress.events:  # pytest counts this pass as well.
            progress.events.append(Event("passed", "", ""))
        command = None
        if outcome in _record.BAD:
            variables = {**about["variables"], **facts.get("variables", {})}
            command = self._command([file, *about["classes"], about["name"]], variables)
        if outcome in _record.FAILURES:
            self._first_failures.setdefault((file, name), about)
        case = CaseRecord(
            name=about["name"],
            position=about["position"],
            values=about["values"],
            outcome=outcome,
            seconds=round(progress.seconds, 6),
            events=progress.events,
            rerun=command,
            error=progress.error,
            **_ending.fields_of(facts),
        )
        self._tests.append(TestRecord(file, name, [case], matrix_size=about["matrix_size"]))

    def _command(self, node: Sequence[str], variables: Mapping[str, str]) -> str:
        arguments = [*_arguments_to_carry(self._config), "::".join(node)]
        return self._ending.commands.python("-m", "pytest", *arguments, variables=variables)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        codes, given = pytest.ExitCode, self._config.option
        if exitstatus == codes.NO_TESTS_COLLECTED and self._ending.selection and self._ending.shard:
            session.exitstatus = codes.OK  # The selected cases are in other shards.
        only_looks = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
        if exitstatus == codes.USAGE_ERROR or any(map(vars(given).get, only_looks)):
            return
        is_cut_off = exitstatus in (codes.INTERRUPTED, codes.INTERNAL_ERROR)
        complete = not (is_cut_off or session.shouldfail or session.shouldstop)
        report = self._ending.report(self._tests, self._other_events, complete)
        report.tests[:] = map(self._offer_diagnosis, report.tests)
        if not is_cut_off or session.shouldfail:  # xdist reports -x as an interruption.
            report = self._diagnose(session, report)
        tail, error = self._ending.write(report)
        if error:
            tail = f" {error}"
            session.exitstatus = exitstatus or codes.USAGE_ERROR
        self._lines = _ending.summary_lines(report, tail)

    def _offer_diagnosis(self, test: TestRecord) -> TestRecord:
        about = self._first_failures.get((test.file, test.name))
        if about is None:
            return test
        command = self._command([test.file, *about["classes"], about["test"]], _ending.DIAGNOSE_ON)
        return self._ending.offer_diagnosis(test, command, about["has_unlisted"])

    def _diagnose(self, session: pytest.Session, report: Report) -> Report:
        if not self._ending.diagnoses:
            return report
        from combinations._runners._for_pytest import _pytest_diagnosis  # It imports the solver.

        failures = {
            key: [*about["classes"], about["name"]]
            for key, about in self._first_failures.items()
            if not about["variables"]  # An unlisted combination was asked to run alone.
        }
        subjects = _pytest_diagnosis.Subjects(session, failures, self._command)
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        progress = functools.partial(terminal.write, flush=True) if terminal else lambda _: None
        return self._ending.diagnose(report, failures, subjects.of, progress)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._lines:
            terminalreporter.write_line(line)


def _arguments_to_carry(config: pytest.Config) -> Iterator[str]:
    """Yields the arguments without which a case might not be found, or might end otherwise."""
    given = config.option
    if given.importmode != "prepend":
        yield f"--import-mode={given.importmode}"
    if given.rootdir:
        yield f"--rootdir={given.rootdir}"
    for flag, values in (
        ("-c", [given.inifilename]),
        ("-o", given.override_ini),
        ("-p", given.plugins),
        ("-W", vars(given).get("pythonwarnings")),
    ):
        for value in filter(None, values or ()):
            yield from (flag, value)
    # The name of a repeated case has its count in it.
    if hasattr(given, "repeat_scope") and given.count > 1:
        yield f"--count={given.count}"
    if vars(given).get("flake_finder_enable"):
        yield from ("--flake-finder", f"--flake-runs={given.flake_runs}")
    arguments, unknown = config.stash.get(EARLY_ARGUMENTS, ((), ()))
    is_carried = False
    for each in arguments:  # Each option of a conftest, with its values.
        is_carried = each in unknown if each.startswith("-") else is_carried
        if is_carried and each not in config.args:
            yield each


def _is_subtest(report: pytest.TestReport) -> bool:
    return hasattr(report, "context")


def _failure(
    outcome: OutcomeName, where: str, report: pytest.TestReport | pytest.CollectReport
) -> Event:
    # With no exception, as when a plugin fails a test or xdist loses a worker, the text is plain.
    message = vars(report).get("combination_message") or _record.first_words(str(report.longrepr))
    return _record.event(outcome, where, report.longreprtext, message)


def _event(report: pytest.TestReport) -> Event | None:
    """Returns what pytest counts this report as, unless that is a pass or nothing."""
    where = "" if report.when == "call" else str(report.when).strip("?")
    if _is_subtest(report):
        where = f"subTest {str(report.head_line).partition(' ')[2]}"
    outcome: OutcomeName
    if report.failed:
        outcome = "error" if report.when in ("setup", "teardown") else "failed"
        return _failure(outcome, where, report)
    if hasattr(report, "wasxfail"):
        outcome = "expected_failure" if report.skipped else "unexpected_success"
        return _record.event(outcome, where, report.longreprtext or str(report.wasxfail or ""))
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        where = where.removeprefix("setup")  # A skip there is the whole case's.
        return _record.event("skipped", where, reason.removeprefix("Skipped").removeprefix(": "))
    return None
