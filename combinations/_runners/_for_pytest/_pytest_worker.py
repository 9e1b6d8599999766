"""Hosts a real pytest session in a worker, and runs the items that the main process names.

The session starts with the main process's arguments, so it has the same conftest files, plugins
and settings. It collects a module when it is first sent a case of it. The worker's loop is that
session's `pytest_runtestloop`, and a case waits for its next phase inside pytest's own protocol.
"""

import os
import pathlib
import warnings
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

import pytest

from combinations._adapters import _task
from combinations._run import _pytest_internals, _turns
from combinations._run._case import CaseRun
from combinations._run._outcome import Outcome
from combinations._run._state import STATE
from combinations._runners._files import _set_ups
from combinations._runners._files._folders import Folders
from combinations._runners._fixtures import _guarding, _in_ranks, _once
from combinations._runners._for_pytest import _pytest_items, _pytest_stages
from combinations._runners._for_unittest import _unittest_worker
from combinations._runners._sent_case import SentCase, SentValue
from combinations._workers._cases import _forwarding, _member
from combinations._workers._processes import _context, _parent, _payload, _worker
from combinations._workers._processes._messages import Notice, Proceed, Reply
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
        temp_folder: The folder that is to be above the `basetemp` of every worker of the run.
    """

    args: list[str]
    folder: str
    options: dict[str, Payload]
    plugins: list[Payload]
    workerinput: dict[str, object]
    temp_folder: str | None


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


class _WorkerInput(dict[str, object]):
    """Falls back on the option of the same name, as the main process resolved it.

    A plugin such as pytest-randomly passes its option on only if xdist is installed, and reads it
    in any process that has a `workerinput`.
    """

    def __init__(self, given: dict[str, object], options: dict[str, object]) -> None:
        super().__init__(given)
        self._options = options

    def __missing__(self, name: str) -> object:
        return self._options[name]


class _WorkerPlugin(_pytest_stages.Stages):
    """The plugin that makes a pytest session serve the main process."""

    def __init__(self, settings: SessionSettings) -> None:
        self.__name__ = PLUGIN_NAME
        self._settings = settings
        self.session: pytest.Session | None = None
        self.last_item: pytest.Function | None = None
        # The running item's fixtures, less those that only a `@once` fixture needs.
        self.needed: set[str] = set()
        self.has_served = False
        self._collectors: dict[tuple[pathlib.Path, ...], pytest.Collector] = {}
        self._items: dict[tuple[object, ...], list[pytest.Function]] = {}
        self._collection_errors: list[str] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, object, object]:
        for name, value in self._settings.options.items():
            setattr(config.option, name, value.open())
        own, above = _task.current(), self._settings.temp_folder
        assert own is not None
        above = above if above and os.path.isdir(above) else own.folder
        config.option.basetemp = os.path.join(above, f"worker-{os.urandom(4).hex()}")
        if not _member.has_terminal():
            config.option.usepdb = config.option.trace = False
        # Before 7.0, pytest-cov restarts coverage for each test even when it is turned off.
        config.pluginmanager.set_blocked("_cov")
        config.workerinput = _WorkerInput(self._settings.workerinput, vars(config.option))
        config.workeroutput = {}
        self.fixtures = _in_ranks.RankFixtures()
        config.pluginmanager.register(self.fixtures)
        folders = Folders(config.rootpath, lambda: [above, *_set_ups.temporary()])
        config.pluginmanager.register(_guarding.FileGuards(folders))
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
        _worker.serve()
        _worker.notify(*leave_scopes(0).outcomes)
        _pytest_internals.mute_terminal(session.config)
        return True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors.append(report.longreprtext)

    def pytest_warning_recorded(self, warning_message: object, when: str) -> None:
        if when == "runtest":
            fields = ("message", "category", "filename", "lineno")
            event = _forwarding.WarningEvent.of(*(getattr(warning_message, n) for n in fields))
            _parent.send(Notice(event=event))

    def fill(self, item: pytest.Function, run: CaseRun, names: Sequence[str]) -> None:
        for name in names:
            if name in self.needed:
                _pytest_internals.fill_fixture(item, name)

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
        session.items = list(items)  # The main process has chosen among them.
        for item in items:
            if case := _pytest_items.case_of(item):
                key = (path, _pytest_items.classes_of(item), item.originalname, case.row.suffix)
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


_plugin: _WorkerPlugin


def host_session(settings: SessionSettings) -> Reply:
    """A worker's loop, inside a session."""
    global _plugin
    _plugin = _WorkerPlugin(settings)
    given = settings.workerinput
    _context.own_variables.update(
        PYTEST_XDIST_WORKER=str(given["workerid"]),
        PYTEST_XDIST_WORKER_COUNT=str(given["workercount"]),
        PYTEST_XDIST_TESTRUNUID=str(given["testrunuid"]),
    )
    os.environ.update(_context.own_variables)
    os.chdir(settings.folder)
    code = pytest.main(settings.args, [_plugin, *(each.open() for each in settings.plugins)])
    if code == pytest.ExitCode.OK and _plugin.has_served:
        return Reply()
    text = f"The pytest session of this worker ended with {code!r}."
    if not _plugin.has_served:
        text += (
            " Hooks such as pytest_configure run in each worker too. Put what may happen only "
            "once under `if combinations.in_main_process():`."
        )
    return Reply((Outcome("error", text),))


def collect(address: ItemAddress) -> None:
    _plugin.collect(address)


def leave_scopes(depth: int) -> Reply:
    """Tears down all but the first `depth` nodes above the last item."""
    assert _plugin.session is not None
    deepest = _pytest_internals.deepest_set_up(_plugin.session)
    kept = deepest.listchain()[:depth] if deepest else []
    node = kept[-1] if kept else None
    return _member.reply_to(_pytest_internals.tear_down_to, _plugin.session, node)


def drop_once_value(serial: int) -> Reply | None:
    """Tears down what uses a wide `@once` fixture, which the main process is about to end."""
    if (fixture := _once.forget(serial)) and _plugin.last_item:
        return _member.reply_to(_pytest_internals.finish_fixture, fixture, _plugin.last_item)
    return None


def run_item(
    address: ItemAddress, sent: SentCase, parameters: Mapping[str, SentValue], once: _once.Values
) -> Reply:
    """Replies after each of an item's three phases, and waits for its peers before the next."""
    _member.use_own_temp_folder()
    _member.note_wider_scope()
    _plugin.last_item = item = _plugin.find(address, sent)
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
    own = _pytest_items.parameters(item)
    _pytest_internals.set_parameters(
        quiet.item, {name: each.instead_of([own[name]])[0] for name, each in parameters.items()}
    )
    STATE.on_body_end = lambda run, error: _tell_body_end(quiet.item, run, error)
    _plugin.needed = {*_once.roots_of(item), *(each.name for each in _once.of_ranks(item))}
    _plugin.fixtures.begin(item, run.backend_name)
    try:
        with once.given_to(item):
            quiet.in_protocol(lambda: _phases(quiet, run, told))
        _member.leave_barrier(told)
        return Reply(value=_payload.pack(quiet.item.user_properties))
    finally:
        quiet.release()


def _phases(quiet: _pytest_items.QuietItem, run: CaseRun, told: Sequence[Outcome]) -> None:
    is_set_up = quiet.set_up()
    if not _end_step(_in_ranks.glimpses(quiet.item)).skips_step:
        if is_set_up:
            quiet.call()
        else:  # It skipped in its set-up, and its peers must not wait for it.
            _worker.notify(*told)
    _end_step(run.recorded)
    quiet.tear_down(quiet.item.parent)


def _end_step(value: object) -> Proceed:
    with _turns.waiting():
        _worker.reply(Reply(value=_payload.pack(value)))
        return _worker.wait_to_proceed()


def _tell_body_end(item: pytest.Item, run: CaseRun, error: BaseException | None) -> None:
    outcome = _unittest_worker.body_outcome(run, error)
    if error and outcome.is_problem and (xfail := _pytest_internals.xfail_for(item, error)):
        outcome = outcome._replace(kind="xfail", xfail=xfail)
    _member.end_body(outcome)
