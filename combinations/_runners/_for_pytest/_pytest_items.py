"""Runs a pytest item with no runner told: in a worker, or as an extra run of a test."""

import copy
import inspect
import traceback
import types
from collections.abc import Callable, Sequence
from typing import Any

import pytest

from combinations._run import _outcome, _pytest_internals, _stacks
from combinations._run._case import CASE, CASE_PARAMETER, GENERATED, Case, CaseRun
from combinations._run._outcome import Outcome, SubTest
from combinations._runners import _variants
from combinations._runners._for_unittest._unittest_host import Listen

__tracebackhide__ = True

# The run of an item that is a generated case, from its setup on.
RUN = pytest.StashKey[CaseRun]()
# Set on an item that is to carry a combination that the matrix does not list.
CASE_TO_RUN = pytest.StashKey[Case]()
# What pytest collected from a class or a module, before it deselected any.
COLLECTED = pytest.StashKey[Sequence[pytest.Item | pytest.Collector]]()
# In the config: has the workers tear down all but their first so many nodes.
LEAVE_SCOPES = pytest.StashKey[Callable[[int], None]]()
# Set on an item that no runner is told of.
QUIET = pytest.StashKey["QuietItem"]()

_XPASS = "[XPASS(strict)] "
# These reach the main process as they happen.
_CAPTURED = ("Captured stdout", "Captured stderr", "Captured log")

_IsEcho = Callable[[BaseException], bool]


def case_of(item: pytest.Item | pytest.Collector) -> Case | None:
    params = getattr(getattr(item, "callspec", None), "params", {})
    method = getattr(getattr(item, "cls", None), getattr(item, "originalname", ""), None)
    found = (params.get(CASE_PARAMETER), getattr(method, CASE, None))
    return next((each for each in found if isinstance(each, Case)), None)


def classes_of(item: pytest.Item) -> tuple[str, ...]:
    return tuple(node.name for node in item.listchain() if isinstance(node, pytest.Class))


def listed_cases(item: pytest.Function, case: Case) -> list[Case]:
    if item.cls and hasattr(getattr(item.cls, item.originalname), CASE):
        return _variants.listed_on(item.cls, case.test.name)
    return list(getattr(item.function, GENERATED).cases)


def parameters(item: pytest.Item) -> dict[str, object]:
    """Returns an item's values in pytest's own parametrizations of its test."""
    params = getattr(getattr(item, "callspec", None), "params", {})
    return {name: value for name, value in params.items() if name != CASE_PARAMETER}


def own_parameters(item: pytest.Item) -> tuple[tuple[str, int], ...]:
    """Returns where an item stands in each of pytest's own parametrizations of its test."""
    # `callspec.indices` counts the product of all of them, the cases included.
    return tuple((name, id(value)) for name, value in parameters(item).items())


def _index_modules(trace: types.TracebackType | None) -> None:
    """Tells `inspect` the module of each frame, which pytest will ask for to show its source.

    Else it resolves the path of every loaded module, again in each worker that a failure restarts.
    """
    for frame, _ in traceback.walk_tb(trace):
        if frame.f_globals.get("__file__") == (file := frame.f_code.co_filename):
            inspect.modulesbyfile.setdefault(file, _stacks.module_of(frame))


class _Hooks:
    """An item's hooks, less those that tell runners and plugins of its results."""

    def __init__(self, hooks: Any, listen: Listen, may_debug: bool, is_echo: _IsEcho) -> None:
        self._hooks, self._listen, self._is_echo = hooks, listen, is_echo
        self._error: BaseException | None = None
        self._may_debug = may_debug

    def __getattr__(self, name: str) -> object:
        return getattr(self._hooks, name)

    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> object:
        _index_modules(call.excinfo and call.excinfo.tb)
        if call.excinfo and self._is_echo(call.excinfo.value):
            # That error may not count. A plugin that would fail even a skip has its own reason.
            as_skip, raised = copy.copy(call), call.excinfo.value.__traceback__
            skip = pytest.skip.Exception("Another worker has left.").with_traceback(raised)
            as_skip.excinfo = pytest.ExceptionInfo.from_exception(skip)
            report = self._hooks.pytest_runtest_makereport(item=item, call=as_skip)
            if report.failed:
                self._error = as_skip.excinfo and as_skip.excinfo.value
                return report
        report = self._hooks.pytest_runtest_makereport(item=item, call=call)
        self._error = call.excinfo and call.excinfo.value
        return report

    def pytest_exception_interact(self, node: pytest.Item, call: Any, report: Any) -> None:
        if self._may_debug:
            error = call.excinfo.value
            if trace := _stacks.visible(error.__traceback__):  # pdb opens at its last frame.
                call.excinfo = pytest.ExceptionInfo.from_exception(error.with_traceback(trace))
            self._hooks.pytest_exception_interact(node=node, call=call, report=report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        error, self._error = self._error, None
        if report.when == "call" or not report.passed:
            self._listen(outcome_of(report, error), error)


class QuietItem:
    """A copy of an item, to be run phase by phase. Plugins take part, but hear of no result.

    Args:
        item: The item of the run's case, or of its carrier.
        run: The run.
        listen: Called with each outcome.
        may_debug: Whether --pdb applies.
        is_echo: Returns whether an error only says that another worker has left.
    """

    def __init__(
        self,
        item: pytest.Function,
        run: CaseRun,
        listen: Listen,
        may_debug: bool = False,
        is_echo: _IsEcho = lambda _: False,
    ) -> None:
        self.item = _pytest_internals.copy_item(
            item, lambda hooks: _Hooks(hooks, listen, may_debug, is_echo)
        )
        self.item.stash[RUN], self.item.stash[QUIET] = run, self
        self.phases: Callable[[], None] = lambda: None

    def in_protocol(self, phases: Callable[[], None]) -> None:
        """Calls `phases` inside what plugins put around a whole item, such as warning filters."""
        self.phases = phases
        self.item.config.hook.pytest_runtest_protocol(item=self.item, nextitem=None)

    def set_up(self) -> bool:
        return bool(_pytest_internals.call_and_report(self.item, "setup").passed)

    def call(self) -> None:
        _pytest_internals.call_and_report(self.item, "call")

    def tear_down(self, kept: Any) -> None:
        """Tears down the item, and each scope of it below the node `kept`."""
        _pytest_internals.call_and_report(self.item, "teardown", nextitem=kept)

    def release(self) -> None:
        self.item.stash[RUN].instance = None
        _pytest_internals.release_item(self.item)


def outcome_of(report: pytest.TestReport, error: BaseException | None) -> Outcome:
    """Returns what a report says. Whether a pass is unexpected depends on the other workers too."""
    subtest = _subtest_of(report)
    xfail = (str(report.wasxfail), False) if hasattr(report, "wasxfail") else None
    if report.passed or _pytest_internals.is_unexpected_success(error):
        return Outcome("pass", subtest=subtest, xfail=xfail)
    if error is None and str(report.longrepr).startswith(_XPASS):
        reason = str(report.longrepr).removeprefix(_XPASS)
        return Outcome("pass", subtest=subtest, xfail=(reason, True))
    if report.skipped and (not xfail or isinstance(error, pytest.xfail.Exception)):
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(error or "")
        reason = reason.removeprefix("Skipped").removeprefix(": ")
        return Outcome("xfail" if xfail else "skip", reason, subtest=subtest)
    text = report.longreprtext
    outcome = _outcome.of_exception(error) if error else Outcome("failure")
    if not outcome.is_problem or not outcome.summary:  # A plugin has failed the test.
        outcome = Outcome("failure", text.strip().partition("\n")[0] or "A plugin failed it.")
    last_line = outcome.summary.partition("\n")[0]
    parts = [text if text.endswith(last_line) else f"{text}\n{last_line}"]
    for title, content in report.sections:
        if not title.startswith(_CAPTURED):
            parts.append(f"--- {title} ---\n{content}")
    return outcome._replace(
        kind="xfail" if report.skipped else outcome.kind,
        trace=_outcome.shorten("\n".join(parts)),
        subtest=subtest,
        xfail=xfail if report.skipped else None,
    )


def _subtest_of(report: pytest.TestReport) -> SubTest | None:
    context: types.SimpleNamespace | None = getattr(report, "context", None)
    if context is None or not hasattr(context, "kwargs"):
        return None
    # pytest's own subtests have made each value its repr already. The older plugin has not.
    are_texts = type(report).__module__.startswith("_pytest.")
    params = tuple((k, str(v) if are_texts else repr(v)) for k, v in context.kwargs.items())
    return SubTest(() if context.msg is None else (str(context.msg),), params)
