"""The pytest plugin of a process that runs cases itself, and sends some to workers."""

import contextlib
import os
import sys
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING

import pytest

from combinations import _options
from combinations._adapters import _launcher
from combinations._run import (
    _outcome,
    _preflight,
    _pytest_internals,
    _stages,
    _unittest_internals,
)
from combinations._run._case import CASE_PARAMETER, CaseRun
from combinations._run._state import STATE
from combinations._runners._for_pytest import _pytest_execute, _pytest_items, _pytest_stages
from combinations._runners._for_pytest._pytest_items import QUIET, RUN

if TYPE_CHECKING:
    from combinations._runners._for_pytest._pytest_remote import RemoteItem

__tracebackhide__ = True

# Set on an item that has workers. Runs in one process never import that class.
_WORKERS: "pytest.StashKey[RemoteItem]" = pytest.StashKey()
_DEBUGGERS = ("pdbinvoke", "pdbtrace")


class MainProcess(_pytest_stages.Stages):
    """Sets up a worker case's `@once` fixtures, then has the workers take each phase."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._debuggers: dict[str, object] = {}
        self._judged: tuple[CaseRun | None, list[str]] = None, []

    def fill(self, item: pytest.Function, run: CaseRun, names: Sequence[str]) -> None:
        for name in names:
            if name == CASE_PARAMETER or not self._is_for_workers(run):
                with _stages.advising(run):
                    _pytest_internals.fill_fixture(item, name)
            elif run.placement or not _launcher.is_follower():
                from combinations._runners._fixtures import _once  # It imports the workers.

                _once.set_up(item, run, name)

    def _is_for_workers(self, run: CaseRun) -> bool:
        if run.case.test.plain and not run.orders.is_isolated:
            return False
        options = [option.text() for option in _options.OPTIONS]  # A fixture may set one.
        if self._judged != (run, options):
            if not run.is_prepared or (self._judged[0] is run and run.entered is not None):
                _stages.judge_again(run)
            self._judged = run, options
        if run.refusal is None:
            return run.placement is not None
        return _launcher.is_follower() or _preflight.may_need_workers(run)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config = session.config
        cases = ((item, _pytest_items.case_of(item)) for item in session.items)
        found = [(item, case) for item, case in cases if case and not case.test.plain]
        if not found or config.option.collectonly or os.name != "posix":
            return
        from combinations._runners._for_pytest import _pytest_remote

        _pytest_remote.prepare_session(config, found)

    @pytest.hookimpl(trylast=True, specname="pytest_runtest_setup")
    def pytest_set_up_workers(self, item: pytest.Item) -> None:
        run = item.stash.get(RUN, None)
        if run is None or not isinstance(item, pytest.Function):
            return
        if run.placement is None or run.refusal:
            return
        if _unittest_internals.skip_reason(run.case.entry, item.obj, item.cls) is not None:
            return
        if item.config.getoption("setupplan", False):  # It runs nothing.
            return
        from combinations._runners._for_pytest import _pytest_remote

        self._put_debuggers_aside(item.config)
        item.stash[_WORKERS] = workers = _pytest_remote.RemoteItem(item, run)
        run.in_workers = workers.call
        _outcome.deliver(workers.set_up())

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_runtest_call")
    def pytest_call_without_fixtures(self, item: pytest.Item) -> Generator[None, None, None]:
        """pytest looks up each of a test's arguments, though only the ranks have their values."""
        if RUN not in item.stash or not isinstance(item, pytest.Function):
            return (yield)
        absent = set(_pytest_internals.arguments_of(item)) - item.funcargs.keys()
        item.funcargs.update(dict.fromkeys(absent))
        try:
            return (yield)
        finally:
            for name in absent:
                item.funcargs.pop(name, None)

    def _put_debuggers_aside(self, config: pytest.Config) -> None:
        """They would open in this library's frames. The debugged worker has its own."""
        for name in _DEBUGGERS:
            if config.pluginmanager.has_plugin(name):
                self._debuggers[name] = config.pluginmanager.unregister(name=name)
        if self._debuggers and _options.DEBUG.value() is None:
            flag = _options.DEBUG.pytest_flag
            STATE.note(f"pdb did not open for cases that run in workers. Add {flag}=RANK.")

    def pytest_runtest_logfinish(self) -> None:
        self._restore_debuggers()

    def _restore_debuggers(self) -> None:
        while self._debuggers:
            name, plugin = self._debuggers.popitem()
            self._config.pluginmanager.register(plugin, name)

    # Innermost, so that pytest captures what the workers print.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, None, None]:
        """Has workers tear down each scope just before this process does."""
        try:
            if _has_pool():
                _tear_down_workers(item, nextitem)
        finally:
            yield

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if _WORKERS in item.stash and report.skipped and isinstance(report.longrepr, tuple):
            report.longrepr = (str(item.path), (item.location[1] or 0) + 1, report.longrepr[2])
        if _WORKERS in item.stash and call.when == "teardown":
            del item.stash[_WORKERS]
            item.stash[RUN].in_workers = None
            if QUIET in item.stash:
                self._restore_debuggers()
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """Ends the workers' sessions, if this one stopped before its last item."""
        if _has_pool():
            try:
                _pytest_execute.leave_scopes(session.config, 0)
            except Exception as error:
                print(f"\nA worker failed after the last case:\n{error}", file=sys.stderr)
                session.exitstatus = exitstatus or pytest.ExitCode.TESTS_FAILED


def _has_pool() -> bool:
    """Runs in one process never import it."""
    return "combinations._workers._cases._pool" in sys.modules


def _leave_scopes(item: pytest.Item, leave: Callable[[], None]) -> None:
    try:
        leave()
    except BaseException:
        _pytest_internals.set_xfail(item, None)  # The item only happens to be the last.
        raise


def _tear_down_workers(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    from combinations._runners._for_unittest import _remote

    chain, following = item.listchain(), nextitem.listchain() if nextitem else []
    depth = sum(ours is theirs for ours, theirs in zip(chain[:-1], following, strict=False))
    with contextlib.ExitStack() as exits:
        if depth < len(chain) - 1:
            exits.callback(
                _leave_scopes, item, lambda: _pytest_execute.leave_scopes(item.config, depth)
            )
            # These ran classes that a test made and ran itself.
            stays_in_module = item.getparent(pytest.Module) in following
            exits.callback(_leave_scopes, item, lambda: _remote.leave_scopes(int(stays_in_module)))
        if workers := item.stash.get(_WORKERS, None):
            _outcome.deliver(workers.tear_down())
