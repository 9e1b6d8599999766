"""Hosts a real pytest session in a worker, and runs the items that the main process names.

The session starts with the main process's arguments, so it has the same conftest files, plugins
and settings. It collects a module when it is first sent a case of it. It waits for requests inside
pytest's own loop, and a case waits for its next phase inside pytest's own protocol.
"""

import contextlib
import dataclasses
import os
import pathlib
import warnings
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import pytest

from combinations._run import _outcome, _pytest_internals
from combinations._run._case import CaseRun
from combinations._run._outcome import Outcome
from combinations._run._state import STATE
from combinations._runners._fixtures._fixture_plan import FixtureId, Step
from combinations._runners._fixtures._worker_fixtures import WorkerFixtures
from combinations._runners._for_pytest import _pytest_items, _pytest_stages
from combinations._runners._for_unittest import _unittest_worker
from combinations._runners._sent_case import SentCase
from combinations._workers._cases import _forwarding, _member
from combinations._workers._processes import _payload, _worker
from combinations._workers._processes._messages import Notice, Reply
from combinations._workers._processes._payload import Payload

__tracebackhide__ = True

PLUGIN_NAME = "combinations-worker"


class SessionSettings(NamedTuple):
    """How the main process's session was started.

    Attributes:
        args: Its arguments, with those that a worker needs.
        folder: Where it was started.
        options: The value of each of its options, as its plugins and a worker's needs leave them.
        plugins: Those that were passed to `pytest.main`.
        workerinput: What xdist would give a worker. Plugins that write files look for it.
    """

    args: list[str]
    folder: str
    options: dict[str, Payload]
    plugins: list[Payload]
    workerinput: dict[str, Any]


class ItemAddress(NamedTuple):
    """Where an item is.

    Attributes:
        paths: The folders above it, outermost first, and then its file.
        module: The name that its file was imported under.
        classes: The names of its classes.
        function: The name of its function or method.
        name: Its own name, with pytest's parameters.
        position: Its place among the items of the same function and case.
    """

    paths: tuple[pathlib.Path, ...]
    module: str
    classes: tuple[str, ...]
    function: str
    name: str
    position: int


@dataclasses.dataclass(frozen=True)
class FixtureOrders:
    """What a worker is to make of the main process's fixtures.

    Attributes:
        steps: What to do about each.
        folder: The working folder that they have left.
        removed_variables: The environment variables that they have removed.
    """

    steps: dict[FixtureId, Step]
    folder: str
    removed_variables: dict[str, str]


class _WorkerInput(dict[str, Any]):
    """Falls back on the option of the same name, as the main process resolved it.

    A plugin such as pytest-randomly passes its option on only if xdist is installed, and reads it
    in any process that has a `workerinput`.
    """

    def __init__(self, given: dict[str, Any], options: dict[str, Any]) -> None:
        super().__init__(given)
        self._options = options

    def __missing__(self, name: str) -> Any:
        return self._options[name]


class _WorkerPlugin(_pytest_stages.Stages):
    """The plugin that makes a pytest session serve the main process."""

    def __init__(self, settings: SessionSettings) -> None:
        self.__name__ = PLUGIN_NAME
        self._settings = settings
        self.session: pytest.Session | None = None
        self.fixtures = WorkerFixtures()
        self.is_in_case = self.has_served = False
        # The test that is set up, until it has been called.
        self.uncalled: _pytest_items.QuietItem | None = None
        self._collectors: dict[tuple[pathlib.Path, ...], pytest.Collector] = {}
        self._items: dict[tuple[Any, ...], list[pytest.Function]] = {}
        self._collection_errors: list[str] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, Any]:
        for name, value in self._settings.options.items():
            setattr(config.option, name, value.open())
        config.option.basetemp = _member.own_path("pytest")
        if not _member.has_terminal():
            config.option.usepdb = config.option.trace = False
        # Before 7.0, pytest-cov restarts coverage for each test even when it is turned off.
        config.pluginmanager.set_blocked("_cov")
        config.workerinput = _WorkerInput(self._settings.workerinput, vars(config.option))
        config.workeroutput = {}
        config.pluginmanager.register(self.fixtures)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._unmute = _pytest_internals.mute_terminal(session.config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if _member.has_terminal():
            self._unmute()
        _member.guard_debugger()
        _member.unwind_with(pytest.skip.Exception)
        self.session, session.testscollected = session, 1
        self.has_served = True
        _worker.pause(Reply())
        self.session = None
        _pytest_internals.mute_terminal(session.config)
        return True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors.append(report.longreprtext)

    def pytest_warning_recorded(self, warning_message: Any, when: str) -> None:
        if when == "runtest":
            fields = ("message", "category", "filename", "lineno")
            event = _forwarding.WarningEvent.of(*(getattr(warning_message, n) for n in fields))
            _worker.tell(Notice(event=event))

    def collect(self, address: ItemAddress) -> None:
        """Collects an item's file, and the folders above it, unless it has."""
        assert self.session is not None
        parent: Any = self.session
        for depth, path in enumerate(address.paths, 1):
            if address.paths[:depth] not in self._collectors:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # The main process has been through this.
                    is_file = depth == len(address.paths)
                    node = self._module(address, parent) if is_file else self._folder(path, parent)
                self._collectors[address.paths[:depth]] = node
            parent = self._collectors[address.paths[:depth]]

    def _folder(self, path: pathlib.Path, parent: Any) -> Any:
        node = parent.ihook.pytest_collect_directory(path=path, parent=parent)
        _pytest_internals.collect(node)  # That loads its conftest.
        return node

    def _module(self, address: ItemAddress, parent: Any) -> Any:
        session, path = parent.session, address.paths[-1]
        # Its file's name may not look like a test's.
        pytest.register_assert_rewrite(address.module)
        node = session.gethookproxy(path).pytest_pycollect_makemodule(
            module_path=path, parent=parent
        )
        _payload.importing = str(path)
        try:
            items = list(session.genitems(node))
        finally:
            _payload.importing = None
        errors, self._collection_errors = self._collection_errors, []
        if errors:
            raise ImportError(f"This worker could not collect {path.name}.\n" + "\n".join(errors))
        config, session.items = session.config, list(items)
        config.hook.pytest_collection_modifyitems(
            session=session, config=config, items=session.items
        )
        for item in items:
            if case := _pytest_items.case_of(item):
                key = (path, classes_of(item), item.originalname, case.row.suffix)
                self._items.setdefault(key, []).append(item)
        return node

    def find(self, address: ItemAddress, sent: SentCase) -> pytest.Function:
        key = (address.paths[-1], address.classes, address.function, sent.suffix)
        items = self._items.get(key, [])
        # The name of a parameter that is random differs here. Its value comes from the parent.
        found = [each for each in items if each.name == address.name] or items[address.position :]
        if not found:
            raise sent.missing()
        return found[0]


def classes_of(item: pytest.Item) -> tuple[str, ...]:
    return tuple(node.name for node in item.listchain() if isinstance(node, pytest.Class))


_session: _WorkerPlugin | None = None


def start_session(settings: SessionSettings) -> Reply:
    """Replies once the session has started. Returns when `leave_scopes(0)` has ended it."""
    global _session
    _session = plugin = _WorkerPlugin(settings)
    os.chdir(settings.folder)
    try:
        code = pytest.main(settings.args, [plugin, *(each.open() for each in settings.plugins)])
    finally:
        _session = None
    if code == pytest.ExitCode.OK and plugin.has_served:
        return Reply()
    text = f"The pytest session of this worker ended with {code!r}."
    if not plugin.has_served:
        text += (
            " Hooks such as pytest_configure run in each worker too. Put what may happen only "
            "once under `if combinations.in_main_process():`."
        )
    return Reply((Outcome("error", text),))


def collect(address: ItemAddress) -> None:
    assert _session is not None
    _session.collect(address)


def leave_scopes(depth: int) -> Any:
    """Tears down all but the first `depth` nodes above the last item. At 0 the session ends."""
    _member.begin_round()
    if _session is None or _session.session is None:
        return None
    deepest = _pytest_internals.deepest_set_up(_session.session)
    try:
        kept = deepest.listchain()[:depth] if deepest else []
        _pytest_internals.tear_down_to(_session.session, kept[-1] if kept else None)
    except BaseException as error:
        _worker.notify(_member.with_blame(_outcome.of_exception(error), error))
    return _worker.resume() if depth == 0 else None


def go_on(depth: int | None) -> Any:
    """Has the case that is set up call its test, or given a depth, tear down to that."""
    _member.begin_round()
    return _worker.resume(depth) if _session and _session.is_in_case else None


def call_early() -> None:
    """Calls the test while its peers are still in their fixtures, which may wait for it."""
    if _session and (quiet := _session.uncalled):
        _session.uncalled = None
        quiet.call()


def tear_down_early() -> Reply:
    """Tears down the item's own fixtures while its peers are still in their test."""
    assert _session is not None and _session.session is not None
    outcomes: tuple[Outcome, ...] = ()
    try:
        item = _pytest_internals.deepest_set_up(_session.session)
        _pytest_internals.tear_down_to(_session.session, item.parent)
    except BaseException as error:
        outcomes = (_member.with_blame(_outcome.of_exception(error), error),)
    _member.leave_barrier(outcomes)
    return Reply(outcomes)


def set_up(address: ItemAddress, sent: SentCase, orders: FixtureOrders) -> Reply:
    """Replies once the item is set up. Returns when `go_on` has had it torn down."""
    assert _session is not None
    plugin = _session
    _member.begin_round()
    _member.use_own_temp_folder()
    _member.note_wider_scope()
    item = plugin.find(address, sent)
    carrier = _pytest_items.case_of(item)
    assert carrier is not None
    run = sent.open(carrier, item.cls, lambda: _pytest_items.listed_cases(item, carrier))

    told: list[Outcome] = []

    def listen(outcome: Outcome, error: BaseException | None) -> None:
        if outcome != Outcome("pass"):
            told.append(_member.with_blame(outcome, error))
            _worker.notify(told[-1])

    quiet = _pytest_items.QuietItem(
        item, run, listen, _member.has_terminal(), _member.is_caused_by_peer
    )
    STATE.on_body_end = lambda run, error: _tell_body_end(quiet.item, run, error)
    plugin.fixtures.begin(quiet.item, orders.steps)
    plugin.is_in_case = True
    try:
        quiet.in_protocol(lambda: _phases(quiet, run, plugin, orders, told))
        fixtures, properties = plugin.fixtures, quiet.item.user_properties
        aftermath = Aftermath(fixtures.changes(), fixtures.overruled, fixtures.lost, properties)
        return Reply(value=_payload.pack(aftermath))
    finally:
        plugin.is_in_case, plugin.uncalled = False, None
        quiet.release()


@dataclasses.dataclass(frozen=True)
class Aftermath:
    """What a worker has to tell the main process's fixtures, once its own are torn down."""

    changes: dict[FixtureId, Any]
    overruled: set[FixtureId]
    lost: set[FixtureId]
    properties: Sequence[tuple[str, object]]


@contextlib.contextmanager
def _lending(variables: dict[str, str]) -> Iterator[None]:
    """Sets variables for a while, since the fixture that removed them expects to find them."""
    lent = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(lent)
    try:
        yield
    finally:
        for name, _ in lent.items() & os.environ.items():
            del os.environ[name]


def _phases(
    quiet: _pytest_items.QuietItem,
    run: CaseRun,
    plugin: _WorkerPlugin,
    orders: FixtureOrders,
    told: Sequence[Outcome],
) -> None:
    with _lending(orders.removed_variables):
        is_set_up = quiet.set_up()
    if is_set_up and not plugin.fixtures.has_own_folder:
        os.chdir(orders.folder)
    plugin.uncalled = quiet if is_set_up else None
    depth = _worker.pause(Reply())
    if depth is None:
        if plugin.uncalled:
            quiet.call()
        else:  # It skipped in its set-up, or was called early.
            _worker.notify(*told)
        depth = _worker.pause(Reply(value=_payload.pack(run.recorded)))
    quiet.tear_down(quiet.item.listchain()[depth - 1] if depth else None)


def _tell_body_end(item: pytest.Item, run: CaseRun, error: BaseException | None) -> None:
    outcome = _unittest_worker.body_outcome(run, error)
    if error and outcome.is_problem and (xfail := _pytest_internals.xfail_for(item, error)):
        outcome = outcome._replace(kind="xfail", xfail=xfail)
    _unittest_worker.end_body(outcome)
