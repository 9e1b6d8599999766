"""The pytest plugin that takes each generated item through a run's stages, in any process.

A run begins between the wider fixtures, such as a module's, and the function's own. So the
preflight sees what `setUpClass` configured, and a function's fixtures see the case's process group.
"""

import abc
import contextlib
import functools
import types
from collections.abc import Callable, Generator, Iterable, Sequence

import pytest

from combinations import _options
from combinations._run import _enter, _pytest_internals, _stacks, _stages, _watching
from combinations._run._case import CASE_PARAMETER, CaseRun, Watcher
from combinations._run._fixture_marks import KEY_FIXTURE
from combinations._run._outcome import FROM_WORKERS
from combinations._run._state import STATE
from combinations._runners._for_pytest import _pytest_execute, _pytest_items
from combinations._runners._for_pytest._pytest_items import CASE_TO_RUN, QUIET, RUN

__tracebackhide__ = True


class Stages(abc.ABC):
    """The hooks that the main process and workers share."""

    @pytest.hookimpl(wrapper=True, trylast=True)  # Before --last-failed drops any.
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        collector.stash[_pytest_items.COLLECTED] = list(report.result)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        if QUIET not in item.stash:
            return None
        item.stash[QUIET].phases()
        return True

    # Outermost, so that an extra run is over before pytest starts to capture this one's output.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        case = _pytest_items.case_of(item)
        if case is not None and isinstance(item, pytest.Function):
            if QUIET not in item.stash:
                item.stash[RUN] = CaseRun(item.stash.get(CASE_TO_RUN, case), item.cls)
            run = item.stash[RUN]
            run.fixture_names = item.fixturenames
            may_run_extras = any(type(each).before is not Watcher.before for each in run.watchers)
            may_run_extras |= not case.test.plain and bool(_options.EXPLORE.value())
            if may_run_extras and not _pytest_internals.is_skipped_by_mark(item):
                _prepare(item, run)
            _pytest_internals.replace_fixture_filling(item, lambda: self._set_up(item, run))
        yield
        if case is None:
            _watching.check_class(getattr(item, "cls", None))

    def _set_up(self, item: pytest.Function, run: CaseRun) -> None:
        names = list(item.fixturenames)
        if names != [CASE_PARAMETER]:
            _offer_keys(item, run.case.row.values)
        wide = [name for name in names if _scope_of(item, name) != "function"]
        self.fill(item, run, wide)
        is_refused_early = run.refusal is not None and run.is_prepared
        _prepare(item, run)
        if is_refused_early and wide:
            _stages.judge_again(run)
        STATE.begin(run)
        item.addfinalizer(functools.partial(_end, run))
        _stages.enter(run)
        own = [name for name in names if name not in wide]
        self.fill(item, run, own)
        if run.member is None and not run.case.test.plain and set(own) - {CASE_PARAMETER}:
            _stages.judge_again(run)  # A fixture may have set an option.
            _stages.enter(run)
        if run.member is None and not run.case.test.plain:
            self.fill(item, run, names)  # The case may no longer be for workers.

    @abc.abstractmethod
    def fill(self, item: pytest.Function, run: CaseRun, names: Sequence[str]) -> None:
        """Sets up those of some fixtures that run in this process."""

    @pytest.hookimpl(wrapper=True, specname="pytest_fixture_setup")
    def pytest_watch_fixture(
        self, fixturedef: _pytest_internals.FixtureDef, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        run = request.node.stash.get(RUN, None)  # A wider fixture's node is not the item.
        if run is None or run.entered is None:
            return (yield)
        with contextlib.ExitStack() as stack:
            around = (each.around_fixture(run, fixturedef.argname) for each in run.watchers)
            lists = list(map(stack.enter_context, around))
            value = yield
            for each in lists:
                each.append(value)
            return value

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if RUN not in item.stash:
            return (yield)
        before, STATE.assigned = STATE.assigned, item.stash[RUN]
        try:
            return (yield)
        finally:
            STATE.assigned = before
            if item.stash[RUN].misused:
                _pytest_internals.set_xfail(item, None)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_runtest_makereport")
    def pytest_show_message_alone(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Shows a verdict of this library's as its text, since none of its frames is the user's."""
        with _pytest_internals.keeping_a_frame(item):
            report = yield
        error = call.excinfo.value if call.excinfo and report.failed else None
        is_ours = error is not None and RUN in item.stash and _stacks.is_raised_by_us(error)
        if error is not None and (FROM_WORKERS in vars(error) or is_ours):
            text = str(error) if FROM_WORKERS in vars(error) else f"{type(error).__name__}: {error}"
            path, line, _ = item.location
            headline = text.partition("\n\n")[0]
            report.longrepr = _pytest_internals.plain_failure(text, path, (line or 0) + 1, headline)
        return report


def _prepare(item: pytest.Function, run: CaseRun) -> None:
    if not run.is_prepared:
        _stages.prepare(run, _pytest_execute.ItemExecutor(item, run))


def _end(run: CaseRun) -> None:
    try:
        _stages.leave(run)
    finally:
        STATE.end(run)
        _stages.finish(run)
        run.instance = None


def _scope_of(item: pytest.Function, name: str) -> str:
    definitions = _pytest_internals.definitions(item, name) if name != "request" else ()
    return str(definitions[-1].scope) if definitions else "function"


def _offer_keys(item: pytest.Function, keys: Iterable[str]) -> None:
    """Lets a fixture name a key of the combination, unless another fixture has that name."""
    for key in keys:
        if key != "request" and not _pytest_internals.definitions(item, key):
            plugin = types.ModuleType(f"combinations-key-{key}")
            vars(plugin)["fixture"] = pytest.fixture(name=key)(_key_fixture(key))
            if not item.config.pluginmanager.has_plugin(plugin.__name__):
                item.config.pluginmanager.register(plugin)


def _key_fixture(key: str) -> Callable[[pytest.FixtureRequest], object]:
    def value_of_combination(request: pytest.FixtureRequest) -> object:
        """A value of the running case's combination."""
        run = request.node.stash.get(RUN, None)
        if run is None or key not in run.case.row.values:
            pytest.fail(
                f"fixture '{key}' not found, and {request.node.name} has no combination with "
                "that key. Define the fixture, or add the key to combine().",
                pytrace=False,
            )
        return _enter.argument(run, key)

    setattr(value_of_combination, KEY_FIXTURE, key)
    return value_of_combination
