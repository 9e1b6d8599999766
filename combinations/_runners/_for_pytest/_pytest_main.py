"""The pytest plugin of a process that runs cases itself, and sends some to workers."""

import contextlib
import os
import sys
import unittest
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from combinations import _options
from combinations._run import (
    _enter,
    _fixture_marks,
    _pytest_internals,
    _stages,
    _unittest_internals,
)
from combinations._run._case import CaseRun
from combinations._run._state import STATE
from combinations._runners._fixtures import _outside, _records
from combinations._runners._for_pytest import _pytest_items, _pytest_stages
from combinations._runners._for_pytest._pytest_items import QUIET, RUN

__tracebackhide__ = True

# The RemoteItem of an item that has workers. Runs in one process never import that class.
_WORKERS = pytest.StashKey[Any]()
_DEBUGGERS = ("pdbinvoke", "pdbtrace")


class MainProcess(_pytest_stages.Stages):
    """Sets up what fixtures it can for a worker case, then has the workers take each phase."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._debuggers: dict[str, Any] = {}
        self._wide_names: set[str] | None = None

    def fill(self, item: pytest.Function, run: CaseRun, names: Iterable[str]) -> None:
        """Leaves to the workers each fixture that is theirs alone, or that raises here."""
        for name in names:
            used = _records.closure(item, [name]) if not run.case.test.plain else set()
            if any(_is_for_workers(each, run) for each in used) and _has_workers(run):
                item.funcargs[name] = None
                continue
            try:
                _pytest_internals.fill_fixture(item, name)
            except (pytest.FixtureLookupError, pytest.exit.Exception):
                raise
            except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
                failed = list(filter(_pytest_internals.has_failed, used))
                is_skip = isinstance(error, unittest.SkipTest | pytest.skip.Exception)
                # "Skip unless there are two processes" is for the workers to decide.
                if is_skip and not any(_records.record_of(f).asked_its_rank for f in failed):
                    raise
                if any(map(_must_work_here, failed)) or not _has_workers(run):
                    raise
                item.funcargs[name] = None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        record = _records.renew_record(fixturedef)
        asked, started = STATE.identity_requests, STATE.groups_started
        try:
            if not self._may_serve_workers(fixturedef, request):
                return (yield)
            record.actions, record.written = set(), set()
            with _outside.observing(record.actions, record.written):
                return (yield)
        finally:
            record.asked_its_rank = STATE.identity_requests > asked
            record.started_workers = STATE.groups_started > started

    def _may_serve_workers(self, fixture: Any, request: Any) -> bool:
        if _records.is_pytests(fixture) or os.name != "posix":
            return False
        run = STATE.running
        if run is not None and run.placement is not None:
            return True
        if fixture.scope == "function":
            return False
        if self._wide_names is None:  # An earlier test of any kind may be the first to use one.
            cases = ((item, _pytest_items.case_of(item)) for item in request.session.items)
            items = (item for item, case in cases if case and not case.test.plain)
            self._wide_names = {name for item in items for name in item.fixturenames}
        return fixture.argname in self._wide_names

    @pytest.hookimpl(trylast=True, specname="pytest_runtest_setup")
    def pytest_set_up_workers(self, item: pytest.Item) -> None:
        run = item.stash.get(RUN, None)
        if (
            run is None
            or run.placement is None
            or run.refusal
            or not isinstance(item, pytest.Function)
        ):
            if isinstance(item, pytest.Function):
                for fixture in _pytest_internals.active_fixtures(item):
                    _records.record_of(fixture).served_here = True
            return
        if _unittest_internals.skip_reason(run.case.entry, item.obj, item.cls) is not None:
            return
        if item.config.getoption("setupplan", False):  # It runs nothing.
            return
        from combinations._runners._for_pytest import _pytest_remote

        self._put_debuggers_aside(item.config)
        item.stash[_WORKERS] = workers = _pytest_remote.RemoteItem(item, run)
        run.in_workers = workers.call
        workers.set_up().deliver()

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
            if STATE.pool is not None:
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
        if STATE.pool is not None:
            try:
                STATE.pool.leave_scopes(session.config, 0)
            except Exception as error:
                print(f"\nA worker failed after the last case:\n{error}", file=sys.stderr)
                session.exitstatus = exitstatus or pytest.ExitCode.TESTS_FAILED


def _has_workers(run: CaseRun) -> bool:
    if not run.is_prepared:
        _stages.judge(run)
    return run.placement is not None


def _is_for_workers(fixture: Any, run: CaseRun) -> bool:
    key = getattr(fixture.func, _pytest_stages.KEY_FIXTURE, None)
    is_built_for_case = key is not None and _enter.is_built(run.case.row.values.get(key))
    return is_built_for_case or _fixture_marks.place_of(fixture.func) == "per_worker"


def _must_work_here(fixture: Any) -> bool:
    is_class_or_module = _pytest_internals.is_xunit(fixture) and fixture.scope != "function"
    return is_class_or_module or _fixture_marks.place_of(fixture.func) == "once"


def _leave_scopes(item: pytest.Item, session: pytest.Config | None, depth: int) -> None:
    try:
        STATE.pool.leave_scopes(session, depth)
    except BaseException:
        _pytest_internals.set_xfail(item, None)  # The item only happens to be the last.
        raise


def _tear_down_workers(item: pytest.Item, nextitem: Any) -> None:
    chain, following = item.listchain(), nextitem.listchain() if nextitem else []
    depth = sum(ours is theirs for ours, theirs in zip(chain[:-1], following, strict=False))
    with contextlib.ExitStack() as exits:
        if depth < len(chain) - 1:
            exits.callback(_leave_scopes, item, item.config, depth)
            # These ran classes that a test made and ran itself.
            stays_in_module = item.getparent(pytest.Module) in following
            exits.callback(_leave_scopes, item, None, 1 if stays_in_module else 0)
        if workers := item.stash.get(_WORKERS, None):
            workers.tear_down(depth).deliver()
