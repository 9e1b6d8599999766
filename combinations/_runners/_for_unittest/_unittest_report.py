"""Builds the report and the summary of a run of unittest or absltest."""

import collections
import dataclasses
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from combinations._matrix._labels import Labels
from combinations._report import _record, _rerun
from combinations._report._record import CaseRecord, Event, Report, TestRecord
from combinations._run._case import Case
from combinations._runners import _ending, _unlisted, _variants
from combinations._runners._for_unittest._unittest_selection import LoadedTests


@dataclasses.dataclass(slots=True)
class CaseResult:
    """What the runner was told of one case."""

    case: Case
    owner: type
    started: float
    seconds: float = 0
    has_passed: bool = False
    events: tuple[Event, ...] = ()
    error: str | None = None
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Results:
    """The results of one run.

    Attributes:
        cases: Each case that has ended.
    """

    def __init__(self, ending: _ending.Ending, tests: LoadedTests) -> None:
        self._ending, self._tests = ending, tests
        self.cases: list[CaseResult] = []
        self._other_events: list[Event] = []
        self._unstarted: list[TestRecord] = []
        self._failing: dict[tuple[str, str], tuple[type, Labels]] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.cases or self._unstarted)

    def add_outside(self, event: Event) -> None:
        """Adds an event that is no case's, if it is a failure or keeps cases from starting."""
        stopped = [self._test_record(*each) for each in self._tests.stopped_by(event.where)]
        self._unstarted += stopped
        if stopped or event.outcome in _record.BAD:
            self._other_events.append(event)

    def conclude(
        self, complete: bool, may_diagnose: bool, progress: Callable[[str], None]
    ) -> tuple[list[str], ValueError | None]:
        """Diagnoses, and writes the report. Returns the summary, and any error in writing."""
        report = self._report(complete)
        if may_diagnose:
            report = self._ending.diagnose(report, self._failing, self._subject, progress)
        tail, error = self._ending.write(report)
        return _ending.summary_lines(report, tail), error

    def _subject(self, test: TestRecord) -> AbstractContextManager[object]:
        from combinations._runners._for_unittest import _unittest_diagnosis  # Slow to import.

        owner, labels = self._failing[test.file, test.name]
        return _unittest_diagnosis.subject(owner, labels, self._ending.commands)

    def _report(self, complete: bool) -> Report:
        tests: dict[tuple[type, str], TestRecord] = {}
        for result in self.cases:
            key = (result.owner, result.case.test.name)
            if key not in tests:
                tests[key] = self._test_record(*key)
            tests[key].cases.append(self._case_record(result))
        # Classes that a factory made for `load_tests` share a name, but not their outcomes.
        uses = collections.Counter((test.file, test.name) for test in tests.values())
        records = [
            self._offer_diagnosis(*key, test) if uses[test.file, test.name] == 1 else test
            for key, test in tests.items()
        ]
        return self._ending.report([*records, *self._unstarted], self._other_events, complete)

    def _offer_diagnosis(self, owner: type, name: str, test: TestRecord) -> TestRecord:
        labels = self._tests.labels(owner)[name]
        if self._tests.runs_unlisted(labels) or not any(case.error for case in test.cases):
            return test
        self._failing[test.file, test.name] = (owner, labels)
        command = self._ending.commands.of_test(owner, name, _ending.DIAGNOSE_ON)
        has_unlisted = any(case.row.origins for case in labels.cases)
        return self._ending.offer_diagnosis(test, command, has_unlisted)

    def _test_record(self, owner: type, name: str) -> TestRecord:
        file = _rerun.file_of(owner, self._ending.folder)
        size = len(self._tests.labels(owner)[name].cases)
        return TestRecord(file, f"{_name_of(owner)}.{name}", [], matrix_size=size)

    def _case_record(self, result: CaseResult) -> CaseRecord:
        case, facts = result.case, result.facts
        labels = self._tests.labels(result.owner)[case.test.name]
        outcome = _record.worst(result.events)
        command = None
        if outcome in _record.BAD:
            variables = {**_unlisted.variables(case, labels), **facts.get("variables", {})}
            command = self._ending.commands.of_method(result.owner, case.name, variables)
        return CaseRecord(
            name=case.name,
            position=labels.positions[_variants.carrier_of(case)],
            values=labels.of(case),
            outcome=outcome,
            seconds=round(result.seconds, 6),
            events=list(result.events),
            rerun=command,
            error=result.error,
            **_ending.fields_of(facts),
        )


def _name_of(owner: type) -> str:
    """Returns its module's name for a class, which tells apart those that one factory made."""
    held: dict[str, object] = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    if held.get(owner.__name__) is owner:
        return owner.__name__
    return next((name for name, value in held.items() if value is owner), owner.__name__)
