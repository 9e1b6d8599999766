"""Diagnoses one failing test: gives the search its evidence, and runs what the search asks for."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from time import monotonic  # Bound now, since tests mock the clock.
from typing import Protocol

from combinations._diagnose import _alone, _search, _wording
from combinations._diagnose._evidence import Trial
from combinations._diagnose._search import ABSENT, Diagnosis, Labels
from combinations._matrix._algebra import Decorator
from combinations._matrix._space import ListedRow, Space
from combinations._report import _error_kind, _explanation, _rerun
from combinations._report._record import FAILURES, CaseRecord, TestRecord
from combinations._run._result import Result
from combinations._run._state import STATE

# The budget of one test is twice its cases, within these bounds.
MIN_RUNS, MAX_RUNS = 200, 2_000
MAX_MINUTES = 15
_MINUTES_ALONE = 5  # More, in which to run each cause in a new process.

_XDIST_CRASH = "crashed while running"
_SIGNS = {"passed": ".", "failed": "F", "skipped": "s"}


class Subject(Protocol):
    """A test as its runner sees it. A combination is given as the label of each value, by key."""

    def rows(self) -> Sequence[ListedRow]:
        """Returns all that its matrix lists, before `select` and sharding."""

    def run(self, combination: Labels, marks: Sequence[Decorator]) -> Result:
        """Runs it once, and no runner hears of it."""

    def command(self, combination: Labels) -> str:
        """Returns the shell command that runs one combination, listed or not."""


class PaddedSpace(Space):
    """A space in which every combination has every key, if only as ABSENT."""

    def __init__(self, rows: Sequence[ListedRow]) -> None:
        self._absent = dict.fromkeys((key for row in rows for key in row.tokens), ABSENT)
        super().__init__(row._replace(tokens={**self._absent, **row.tokens}) for row in rows)

    def padded(self, combination: Labels) -> Labels:
        return {**self._absent, **combination}


def diagnose_all(
    tests: Sequence[TestRecord],
    subject_of: Callable[[TestRecord], AbstractContextManager[Subject]],
    commands: _rerun.Commands,
    progress: Callable[[str], None],
) -> list[TestRecord]:
    """Returns those tests that it could diagnose, each with its causes.

    Args:
        tests: The failing tests of a run that has ended.
        subject_of: Returns a context that gives the means to run a test.
        commands: Those of the run.
        progress: Is given a little text after each run.
    """
    done = []
    for test in tests:
        if any(_XDIST_CRASH in case.message for case in test.cases):
            STATE.note(f"{test.name} was not diagnosed, since it may crash pytest's main process.")
            continue
        if not any(_of_case(case).status == "failed" for case in test.cases):
            continue
        if _explanation.flaky_cases(test.cases):  # The summary says so, with the counts.
            continue
        try:
            with subject_of(test) as subject:
                diagnosed, is_interrupted = _diagnose(test, subject, commands, progress)
                done.append(diagnosed)
            if is_interrupted:
                break
        except KeyboardInterrupt:
            break
        except BaseException as error:  # The run's own results must still be told.
            STATE.note(f"The diagnosis of {test.name} met {type(error).__name__}: {error}")
    progress("\n" if done else "")
    return done


def _diagnose(
    test: TestRecord, subject: Subject, commands: _rerun.Commands, progress: Callable[[str], None]
) -> tuple[TestRecord, bool]:
    space = PaddedSpace(subject.rows())
    budget = min(max(MIN_RUNS, 2 * len(test.cases)), MAX_RUNS)
    deadline = monotonic() + 60 * MAX_MINUTES
    runs = 0

    def run(combination: Labels) -> Trial:
        nonlocal runs
        if runs == budget:
            raise _search.OutOfBudgetError("that is its budget")
        if monotonic() > deadline:
            raise _search.OutOfBudgetError(f"it had used its {MAX_MINUTES} minutes")
        runs += 1
        trial = _of_result(subject.run(_present(combination), space.marks(combination)))
        progress(_SIGNS[trial.status])
        return trial

    reruns = {frozenset(case.values.items()): case.rerun for case in reversed(test.cases)}

    def command(combination: Labels) -> str:
        given = _present(combination)
        return reruns.get(frozenset(given.items())) or subject.command(given)

    def run_alone(combination: Labels) -> Trial:
        seconds = deadline + 60 * _MINUTES_ALONE - monotonic()
        if seconds <= 0:
            raise _search.OutOfBudgetError(f"it had used its {MAX_MINUTES} minutes")
        case = _alone.run(command(combination), commands, seconds)
        trial = _of_case(case) if case else Trial("skipped")
        progress("" if trial.status == "skipped" else _SIGNS[trial.status])
        return trial

    progress(f"\nDiagnosing {test.name}, in at most {budget:,} extra runs: ")
    results = [(space.padded(case.values), _of_case(case)) for case in test.cases]
    found = _checked_alone(_search.diagnose(space, results, run), run_alone)
    diagnosed = dataclasses.replace(
        test,
        causes=[dict(cause.values) for cause in found.causes if cause.is_exact],
        extra_runs=found.extra_runs,
        diagnosis=list(_wording.lines(found, command)),
    )
    return diagnosed, found.stopped == _search.INTERRUPTED


def _checked_alone(found: Diagnosis, run_alone: Callable[[Labels], Trial]) -> Diagnosis:
    """Returns a diagnosis with no causes, if one of them needs what earlier runs left behind."""
    runs, stopped, causes = found.extra_runs, found.stopped, []
    for cause in found.causes:
        status = None
        try:
            if stopped != _search.INTERRUPTED:
                status = run_alone(cause.example).status
        except (_search.OutOfBudgetError, KeyboardInterrupt) as error:
            stopped = str(error) or _search.INTERRUPTED
        runs += status in ("passed", "failed")
        if status == "passed":
            return Diagnosis(runs, passes_alone=cause)
        causes.append(cause if status else dataclasses.replace(cause, is_confirmed=False))
    return dataclasses.replace(found, extra_runs=runs, stopped=stopped, causes=causes)


def _present(combination: Labels) -> Labels:
    return {key: label for key, label in combination.items() if label != ABSENT}


def _of_case(case: CaseRecord) -> Trial:
    if case.outcome in FAILURES and case.error:
        return _failure(case.error)
    is_pass = case.outcome == "passed" or (case.outcome == "skipped" and case.ran)
    return Trial("passed" if is_pass else "skipped")


def _of_result(result: Result) -> Trial:
    for outcome in result.outcomes:
        if outcome.is_problem:
            name = outcome.types[0][1].rpartition(".")[2] if outcome.types else "AssertionError"
            return _failure(_error_kind.of(name, outcome.place))
    return Trial("passed" if result.status == "pass" else "skipped")


def _failure(error: str) -> Trial:
    return Trial("skipped") if _error_kind.is_about_reference(error) else Trial("failed", error)
