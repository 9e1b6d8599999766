"""What ends a run under any runner: the diagnosis, the report's file and the summary."""

import dataclasses
import os
import pathlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from combinations import _options
from combinations._adapters import _launcher
from combinations._report import _destination, _error_kind, _record, _rerun, _summary
from combinations._report._record import Compared, Event, ModuleDifference, Report, TestRecord
from combinations._run import _outcome, _stacks
from combinations._run._case import CaseRun
from combinations._run._state import STATE

DIAGNOSE_ON = {_options.DIAGNOSE.variable: "1"}


class Ending:
    """Made when a run starts, before a test can change the options. Bad ones raise ValueError.

    Attributes:
        folder: Where the run began.
        shard: Which part of a sharded run it is.
        path: The report's file, if one is asked for.
        selection: The `select` option.
        diagnoses: The `diagnose` option.
        commands: Builds the commands that run cases again.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.shard = _destination.shard()
        alone = os.environ.get(_rerun.ALONE)  # Diagnosis started this run, and reads its report.
        self.path = pathlib.Path(alone) if alone else _destination.of_this_run()
        self.selection = _options.SELECT.value()
        self.diagnoses = _options.DIAGNOSE.value() and not alone and not _launcher.is_follower()
        self.commands = _rerun.Commands(folder)
        self._started = _destination.now()

    def report(self, tests: Sequence[TestRecord], events: list[Event], complete: bool) -> Report:
        select = str(self.selection) if self.selection else None
        grouped = _record.grouped(tests)
        return Report(
            self._started, self.shard, select, complete, grouped, events, STATE.take_notes()
        )

    def offer_diagnosis(self, test: TestRecord, command: str, has_unlisted: bool) -> TestRecord:
        """Returns a failing test with the command that diagnoses it, if that could tell more."""
        from combinations._report import _explanation  # A green run never pays for it.

        if self.diagnoses or not _explanation.failures_of(test.cases):
            return test
        could_run_more = has_unlisted or test.size < test.matrix_size
        if could_run_more or _explanation.explain(test.cases).is_ambiguous:
            return dataclasses.replace(test, diagnose=command)
        return test

    def diagnose(
        self,
        report: Report,
        wanted: Collection[tuple[str, str]],
        subject_of: Callable[[TestRecord], AbstractContextManager[Any]],
        progress: Callable[[str], None],
    ) -> Report:
        """Returns the report with the causes of its failures.

        Args:
            report: The report of the cases.
            wanted: The file and name of each test to diagnose.
            subject_of: Returns a context that gives the means to run a test.
            progress: Is given a little text after each extra run.
        """
        if not self.diagnoses or not wanted:
            return report
        from combinations._diagnose import _extra_runs  # Seldom needed.

        self.write(report)  # An extra run may crash this process.
        failing = [test for test in report.tests if (test.file, test.name) in wanted]
        diagnosed = _extra_runs.diagnose_all(failing, subject_of, self.commands, progress)
        done = {(test.file, test.name): test for test in diagnosed}
        tests = [done.get((test.file, test.name), test) for test in report.tests]
        return dataclasses.replace(report, tests=tests, notes=[*report.notes, *STATE.take_notes()])

    def write(self, report: Report) -> tuple[str, ValueError | None]:
        """Writes the report's file. Returns what the summary says of that, and any error."""
        if self.path is None:
            return "", None
        try:
            _destination.write(self.path, report)
        except ValueError as error:
            return "", error
        return f" Report: {_rerun.relative(self.path, self.folder)}", None


def summary_lines(report: Report, tail: str) -> list[str]:
    """Returns the summary, or nothing for a run that had nothing to do with this library."""
    if _launcher.is_follower():
        return []
    return _summary.lines(report, tail) if report.tests or report.notes or tail else []


def kind_of(error: BaseException) -> str | None:
    """Returns what tells this failure from others, or None if it stands for no failure at all."""
    place = _outcome.place_of(error)
    if not place and _outcome.kind_of(error) == "failure" and "Unexpected success" in str(error):
        return None
    return _error_kind.of(type(error).__name__, place)


def message_of(error: BaseException) -> str:
    """Returns the type and the first words of an exception."""
    words = _record.first_words(str(_stacks.printable(error)))
    if _outcome.FROM_WORKERS in vars(error):  # It starts with the ranks, and the type there.
        return words
    name = type(error).__name__
    return f"{name}: {words}" if words else _error_kind.of(name, _outcome.place_of(error))


def facts_of(run: CaseRun) -> dict[str, object]:
    """Returns what only the run knows of a case, in a form that xdist can send."""
    return {
        "backend": run.backend_name,
        "simulated": run.simulated,
        "compared": [dataclasses.astuple(each) for each in run.compared],
        "modules": [dataclasses.astuple(each) for each in run.modules],
        "own_reference": run.own_reference,
        "own_harness": run.own_harness,
        "variables": dict(run.rerun_variables or {}),
    }


def fields_of(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a CaseRecord that come from `facts_of`, or from no run at all."""
    return {
        "backend": facts.get("backend"),
        "simulated": facts.get("simulated", False),
        "compared": [Compared(*each) for each in facts.get("compared", ())],
        "modules": [ModuleDifference(*each) for each in facts.get("modules", ())],
        "own_reference": facts.get("own_reference", False),
        "own_harness": facts.get("own_harness", ""),
    }
