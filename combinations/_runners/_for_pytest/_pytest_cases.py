"""Applies `select` under pytest, and adds what it knows of each case to pytest's own reports.

It adds only plain data. xdist carries that to its controller, which then builds the same record
as a lone process does.
"""

import collections
import functools
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from combinations import _options
from combinations._matrix._labels import Labels
from combinations._matrix._select import Selection
from combinations._report import _destination, _rerun
from combinations._run import _pytest_internals
from combinations._run._case import CASE, CASE_PARAMETER, GENERATED, Case, CaseRun
from combinations._run._state import STATE
from combinations._runners import _ending, _unlisted, _variants
from combinations._runners._for_pytest import _pytest_items
from combinations._runners._for_pytest._pytest_items import CASE_TO_RUN

# The labels of an item's test.
LABELS = pytest.StashKey[Labels]()
# What an xdist worker leaves for its controller.
REFUSAL, NOTES = "combinations_refusal", "combinations_notes"

_CASE = pytest.StashKey[Case]()


def own_labels(item: pytest.Item, test: Labels) -> dict[str, str]:
    """Returns the labels of pytest's own parameters, which are axes too."""
    params = getattr(getattr(item, "callspec", None), "params", {})
    # A plugin that repeats a test, such as pytest-repeat, counts in a parameter named `__...`.
    keys = (key for key in params if key != CASE_PARAMETER and not key.startswith("__"))
    return {key: test.axes[key].label(params[key]) for key in keys}


class _CasesOfMethod(pytest.Collector):
    """Lets the name of a generated method stand for its cases, as in `t.py::T::test_one`."""

    cases: list[pytest.Item | pytest.Collector]

    def collect(self) -> list[pytest.Item | pytest.Collector]:
        return self.cases


class Cases:
    """The plugin of a process that collects and runs cases."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        folder = str(config.invocation_params.dir)
        self._file = functools.cache(lambda path: _rerun.relative(path, folder))
        self._last_run: CaseRun | None = None
        self._sizes = functools.cache(_sizes_of_tests)

    def observe(self, run: CaseRun) -> None:
        self._last_run = run

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Class):
            parts = (arg.split("::") for arg in self._config.args)
            asked = {each[-1] for each in parts if each[-2:-1] == [collector.name]}
            for name in sorted(asked - {node.name.partition("[")[0] for node in report.result}):
                whole = _CasesOfMethod.from_parent(collector, name=name)
                whole.cases = [n for n in report.result if _test_name(n) == name]
                if moved := {node for node in whole.cases if node.name not in asked}:
                    report.result[:] = [*(n for n in report.result if n not in moved), whole]
        return report

    def pytest_exception_interact(
        self, call: pytest.CallInfo[object], report: pytest.CollectReport | pytest.TestReport
    ) -> None:
        if isinstance(report, pytest.CollectReport) and call.excinfo:
            error = call.excinfo.value
            if isinstance(error, pytest.Collector.CollectError):
                error = error.__cause__ or error
            vars(report)["combination_message"] = _ending.message_of(error)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        of_class = functools.cache(_variants.labels_of_class)
        of_function = functools.cache(lambda generated: Labels(generated.cases))
        tests = collections.defaultdict(list)
        for item in items:
            if isinstance(item, pytest.Function) and (case := _pytest_items.case_of(item)):
                if item.cls and hasattr(getattr(item.cls, item.originalname), CASE):
                    labels = of_class(item.cls)[case.test.name]
                else:
                    labels = of_function(getattr(item.function, GENERATED))
                item.stash[_CASE], item.stash[LABELS] = case, labels
                tests[labels].append(item)
        yield
        # xdist's controller collects only to diagnose. After a failed import, the missing key is
        # not the news.
        is_controller = self._config.pluginmanager.has_plugin("dsession")
        selection = _options.SELECT.value()
        try:
            if tests:
                _pytest_internals.check()
            if selection and not session.testsfailed and not is_controller:
                self._select(selection, items, tests)
        except (ValueError, RuntimeError) as error:
            if not hasattr(self._config, "workeroutput"):
                raise pytest.UsageError(str(error)) from None
            self._config.workeroutput[REFUSAL] = str(error)
            items.clear()

    def _select(
        self, selection: Selection, items: list[pytest.Item], tests: dict[Labels, list[Any]]
    ) -> None:
        candidates = {test: list(_candidates(selection, test, own)) for test, own in tests.items()}
        chosen = selection.choose_among(candidates)
        generated = [item for item in items if _CASE in item.stash]
        dropped = {item: None for item in generated if item not in chosen}
        if len(dropped) == len(generated) and not _destination.shard():
            raise selection.refusal(
                "Cases match it, but none of those that this run was asked for."
            )
        items[:] = [item for item in items if item not in dropped]
        self._config.hook.pytest_deselected(items=list(dropped))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and call.excinfo:
            vars(report)["combination_message"] = _ending.message_of(call.excinfo.value)
        if _CASE in item.stash:
            case = item.stash.get(CASE_TO_RUN, item.stash[_CASE])
            run, self._last_run = self._last_run, None
            if report.when == "setup":
                vars(report)["combination"] = self._describe(item, case)
            run = run or (item.stash.get(_pytest_items.RUN, None) if report.failed else None)
            if run and run.case is case:
                vars(report)["combination_facts"] = _ending.facts_of(run)
            if report.failed and call.excinfo:
                vars(report)["combination_error"] = _ending.kind_of(call.excinfo.value)
            elif report.failed and not report.longreprtext.startswith("[XPASS(strict)]"):
                vars(report)["combination_error"] = "AssertionError"  # A plugin has failed it.
        return report

    def _describe(self, item: Any, case: Case) -> dict[str, object]:
        test = item.stash[LABELS]
        if not case.is_listed:
            STATE.note(_unlisted.note(case))
        return {
            "file": self._file(item.getparent(pytest.Module).path),
            "classes": list(_pytest_items.classes_of(item)),
            "test": case.test.name,
            "name": item.name,
            "position": test.positions[item.stash[_CASE]],
            "matrix_size": self._sizes(item.parent)[case.test.name],
            "has_unlisted": bool(case.row.origins),
            "values": {**test.of(case), **own_labels(item, test)},
            "variables": _unlisted.variables(case, test),
        }

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[NOTES] = STATE.take_notes()


def _test_name(node: object) -> str | None:
    case = _pytest_items.case_of(node) if isinstance(node, pytest.Function) else None
    return case.test.name if case else None


def _sizes_of_tests(parent: pytest.Collector) -> collections.Counter[str | None]:
    """Counts the items of each generated test: its cases, times pytest's own parameters."""
    return collections.Counter(map(_test_name, parent.stash[_pytest_items.COLLECTED]))


def _candidates(
    selection: Selection, test: Labels, items: list[pytest.Item]
) -> Iterator[tuple[object, dict[str, str]]]:
    """Yields each case of a test, and each item of it that was collected, with its labels."""
    own = {item: own_labels(item, test) for item in items}
    variant = _unlisted.selected(selection, test)
    for case in filter(None, [*test.cases, variant]):
        yield case, test.of(case)
    for item in items:
        if variant and variant.inner is item.stash[_CASE]:
            item.stash[CASE_TO_RUN] = variant
        yield item, {**test.of(item.stash.get(CASE_TO_RUN, item.stash[_CASE])), **own[item]}
