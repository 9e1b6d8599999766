"""Follows a run of unittest or absltest, by listening to its result object."""

import collections
import functools
import os
import sys
import unittest
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter  # Bound now, since tests mock the clock.
from typing import Any

from absl import flags

from combinations import _options
from combinations._adapters import _launcher, _task
from combinations._matrix._labels import Labels
from combinations._matrix._select import Selection
from combinations._report import _record, _rerun, _summary
from combinations._report._record import CaseRecord, Event, OutcomeName, Report, TestRecord
from combinations._run import _preflight, _stacks
from combinations._run._case import Case, CaseRun
from combinations._run._state import STATE
from combinations._runners import _ending, _unlisted, _variants

# The attribute under which a result keeps its Listener.
LISTENER = "_combinations_listener"

_classes: weakref.WeakSet[type] = weakref.WeakSet()
_open_runs: "weakref.WeakSet[Listener]" = weakref.WeakSet()


def register(owner: type) -> None:
    """Notes a TestCase that has generated cases."""
    _classes.add(owner)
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


def listener_of(result: Any) -> "Listener | None":
    """Returns None in a worker, whose verdict the main process plays back, and under pytest."""
    if not isinstance(result, unittest.TestResult) or _task.current() is not None:
        return None
    return vars(result).get(LISTENER) or Listener(result)


def _loaded_classes() -> Iterator[type]:
    pending, seen = list(_classes), set()
    while pending:
        if (owner := pending.pop()) not in seen:
            seen.add(owner)
            pending += owner.__subclasses__()
            yield owner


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
    """Applies `select` to one run, and records its cases. A passing case costs little."""

    def __init__(self, result: unittest.TestResult) -> None:
        self._result = result
        self._labels = functools.cache(_variants.labels_of_class)
        # One item for each case. Tuples would keep the garbage collector busy.
        self._cases: list[Case] = []
        self._owners: list[Any] = []
        self._seconds: list[float] = []
        self._bare_entry: Any = None
        self._bare_owner: type | None = None
        self._facts: dict[int, dict[str, Any]] = {}
        self._errors: dict[int, str | None] = {}
        self._events: dict[int, list[Event]] = {}
        self._other_events: list[Event] = []
        self._unstarted: list[TestRecord] = []
        self._current: Any = None
        self._since = 0.0
        self._succeeded: Any = None
        self._lines: list[str] = []
        self._chosen: set[Case] | None = None
        # Each selected combination that its matrix does not list, by its carrier.
        self._variants: dict[Case, Case] = {}
        self._failing: dict[tuple[str, str], tuple[type, Labels]] = {}
        self.ranks: Any = None  # Those of a launcher, if one started this process.
        vars(result)[LISTENER] = self
        try:
            self._read_options()
        except ValueError as error:
            self._chosen = set()
            _RunOutcome(error).run(result)
            result.stop()
        else:
            self._listen()

    def _read_options(self) -> None:
        for option in _options.OPTIONS:
            option.value()  # A mistyped one must not pass for being unused so far.
        self._ending = _ending.Ending(os.getcwd())
        if selection := self._ending.selection:
            self._select(selection)
        if self._ending.path:
            for owner in _loaded_classes():
                self._labels(owner)  # Now, before a test can change a value.
        if _launcher.current() and not (_open_runs or STATE.listeners):  # Not a run within a run.
            # Slow, and seldom needed.
            from combinations._runners._for_unittest import _launched_unittest

            self.ranks = _launched_unittest.LaunchedRun(
                self._result, lambda error: _RunOutcome(error, "ranks").run(self._result)
            )

    def _select(self, selection: Selection) -> None:
        candidates = {}
        for test in (test for owner in _loaded_classes() for test in self._labels(owner).values()):
            if variant := _unlisted.selected(selection, test):
                self._variants[_variants.carrier_of(variant)] = variant
            candidates[test] = [(c, test.of(self._variants.get(c, c))) for c in test.cases]
        self._chosen = selection.choose_among(candidates)

    def start(self, case: Case, test: unittest.TestCase, method: Any) -> CaseRun | None:
        """Returns the run, or None if the case is not selected. `stop` must follow the run."""
        if self._chosen is not None:
            if case not in self._chosen:
                return None
            if case in self._variants:
                case = self._variants[case]
                STATE.note(_unlisted.note(case))
        owner = type(test)
        run = CaseRun(case, owner, test)
        if case.test.plain and "patchings" not in method.__dict__:
            # Neighbouring cases that have no marks share their entry, and so their answer.
            is_known = case.entry is self._bare_entry and owner is self._bare_owner
            if is_known or self._is_bare(run):
                self._bare_entry, self._bare_owner = case.entry, owner
                run.is_prepared = run.is_bare = True
        self._current, self._since = test, perf_counter()
        return run

    def _is_bare(self, run: CaseRun) -> bool:
        """Returns whether a case that is only values needs nothing but a call of its body."""
        return (
            getattr(run.case.entry, "between", True) is None
            and not (run.watchers or self.ranks)
            and flags.FLAGS.is_parsed()
            and not _preflight.program_kind()
        )

    def stop(self, run: CaseRun) -> None:
        # With neither a success nor an event, it was interrupted.
        if self._succeeded is run.instance or len(self._cases) in self._events:
            has_more = not run.is_bare and (
                run.rerun_variables or run.compared or run.modules or run.own_reference
            )
            if run.backend_name or has_more:
                self._facts[len(self._cases)] = _ending.facts_of(run)
            self._seconds.append(perf_counter() - self._since)
            self._cases.append(run.case)
            self._owners.append(run.owner)
        self._current = self._succeeded = None

    def _listen(self) -> None:
        result = self._result
        add_success, stop = result.addSuccess, result.stopTestRun

        def on_success(test: Any) -> None:
            self._succeeded = test
            add_success(test)

        def on_stop() -> None:
            try:
                with self.ranks.ending() if self.ranks else nullcontext():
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

    def _after(self, name: str, listen: Callable[..., None]) -> None:
        method = getattr(self._result, name)

        def both(*args: Any, **kwargs: Any) -> None:
            method(*map(_without_our_frames, args), **kwargs)
            listen(*args, *kwargs.values())

        setattr(self._result, name, both)

    def _on_subtest(self, test: Any, subtest: Any, err: Any) -> None:
        if err is not None:
            failed = issubclass(err[0], test.failureException)
            self._on_exception("failed" if failed else "error", subtest, err)

    def _on_exception(self, outcome: OutcomeName, test: Any, err: Any) -> None:
        self._add(outcome, test, "".join(_stacks.printable(err[1]).format()))
        if outcome in _record.FAILURES and self._current is not None:
            self._errors.setdefault(len(self._cases), _ending.kind_of(err[1]))

    def _add(self, outcome: OutcomeName, test: Any, text: str) -> None:
        current = self._current
        if current is not None and current in (test, getattr(test, "test_case", None)):
            where = "" if test is current else f"subTest{test.id().removeprefix(current.id())}"
            self._events.setdefault(len(self._cases), []).append(
                _record.event(outcome, where, text)
            )
            return
        stopped = [] if isinstance(test, unittest.TestCase) else list(self._stopped_by(test.id()))
        self._unstarted += stopped
        if stopped or outcome in _record.BAD:
            self._other_events.append(_record.event(outcome, test.id(), text))

    def _stopped_by(self, fixture: str) -> Iterator[TestRecord]:
        """Yields the tests that cannot start, now that this fixture has failed or skipped."""
        for owner in _loaded_classes():
            module = owner.__module__
            if fixture in (
                f"setUpClass ({module}.{owner.__qualname__})",
                f"setUpModule ({module})",
            ):
                for name, labels in self._labels(owner).items():
                    if self._chosen is None or self._chosen.intersection(labels.cases):
                        yield self._test_record(owner, name)

    def _finish(self) -> None:
        _open_runs.discard(self)
        result, selection = self._result, self._ending.selection
        is_interrupted = sys.exc_info()[1] is not None
        complete = not result.shouldStop and not is_interrupted
        if selection and complete and not self._cases and not self._unstarted:
            if not self._ending.shard:
                cause = "Cases match it, but none of those that this run was asked for."
                _RunOutcome(selection.refusal(cause)).run(result)
                return
            # Since Python 3.12, a run without even a skip fails.
            _RunOutcome(unittest.SkipTest("No case of this shard is selected.")).run(result)
        if not (self._ending.path or self._events or self._other_events or not complete):
            self._lines = self._lines_for_passes()
            return
        report = self._report(complete)
        if complete or (result.failfast and not is_interrupted):
            report = self._ending.diagnose(report, self._failing, self._subject, self._write)
        tail, error = self._ending.write(report)
        if error:
            _RunOutcome(error).run(result)
        self._lines = _ending.summary_lines(report, tail)

    def _lines_for_passes(self) -> list[str]:
        """Returns the summary of a run in which all passed, without labelling their values."""
        notes = _summary.note_lines(STATE.take_notes())
        if not (self._cases or notes) or _launcher.is_silent():
            return []
        facts = self._facts.values()
        passes: list[OutcomeName] = ["passed"]
        line = _summary.headline(
            passes * len(self._cases),
            (each["backend"] for each in facts),
            passes * sum(each["simulated"] for each in facts),
            sum(each["own_reference"] for each in facts),
        )
        return [f"combinations: {line}", *notes]

    def _print(self) -> None:
        self._write("".join(f"{line}\n" for line in self._lines))

    def _write(self, text: str) -> None:
        stream = getattr(self._result, "stream", sys.stderr)
        stream.write(text)
        stream.flush()

    def _subject(self, test: TestRecord) -> AbstractContextManager[Any]:
        from combinations._runners._for_unittest import (
            _unittest_diagnosis,  # It imports the solver.
        )

        owner, labels = self._failing[test.file, test.name]
        return _unittest_diagnosis.subject(owner, labels, self._ending.commands)

    def _test_record(self, owner: type, name: str) -> TestRecord:
        file, size = (
            _rerun.file_of(owner, self._ending.folder),
            len(self._labels(owner)[name].cases),
        )
        return TestRecord(file, f"{owner.__name__}.{name}", [], matrix_size=size)

    def _report(self, complete: bool) -> Report:
        tests: dict[tuple[type, str], TestRecord] = {}
        for index, (case, owner) in enumerate(zip(self._cases, self._owners, strict=True)):
            key = (owner, case.test.name)
            if key not in tests:
                tests[key] = self._test_record(*key)
            tests[key].cases.append(self._case_record(index, case, owner))
        # Classes that one factory made share a name and so a record, but not their outcomes.
        uses = collections.Counter((test.file, test.name) for test in tests.values())
        records = [
            self._offer_diagnosis(*key, test) if uses[test.file, test.name] == 1 else test
            for key, test in tests.items()
        ]
        return self._ending.report([*records, *self._unstarted], self._other_events, complete)

    def _offer_diagnosis(self, owner: type, name: str, test: TestRecord) -> TestRecord:
        labels = self._labels(owner)[name]
        is_asked_to_run_alone = any(case in self._variants for case in labels.cases)
        if is_asked_to_run_alone or not any(case.error for case in test.cases):
            return test
        self._failing[test.file, test.name] = (owner, labels)
        command = self._ending.commands.of_test(owner, name, _ending.DIAGNOSE_ON)
        has_unlisted = any(case.row.origins for case in labels.cases)
        return self._ending.offer_diagnosis(test, command, has_unlisted)

    def _case_record(self, index: int, case: Case, owner: type) -> CaseRecord:
        labels = self._labels(owner)[case.test.name]
        events, facts = self._events.get(index, []), self._facts.get(index, {})
        outcome = _record.worst(events)
        command = None
        if outcome in _record.BAD:
            variables = {**_unlisted.variables(case, labels), **facts.get("variables", {})}
            command = self._ending.commands.of_method(owner, case.name, variables)
        return CaseRecord(
            name=case.name,
            position=labels.positions[_variants.carrier_of(case)],
            values=labels.of(case),
            outcome=outcome,
            seconds=round(self._seconds[index], 6),
            events=events,
            rerun=command,
            error=self._errors.get(index),
            **_ending.fields_of(facts),
        )


def _without_our_frames(argument: Any) -> Any:
    """Returns an argument of a result's method. An `exc_info` keeps only the user's frames."""
    if type(argument) is tuple and len(argument) == 3 and isinstance(argument[1], BaseException):
        return (*argument[:2], _stacks.visible(argument[2]))
    return argument
