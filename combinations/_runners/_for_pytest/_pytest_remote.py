"""Runs a pytest item in workers, phase by phase, and tells this process's pytest how each went."""

import contextlib
import functools
import os
import sys
import traceback
import unittest
from collections.abc import Iterator
from typing import Any

import pytest

from combinations._matrix import _words
from combinations._run import _pytest_internals
from combinations._run._case import CaseRun
from combinations._runners import _sent_case
from combinations._runners._fixtures import _changes, _fixture_plan
from combinations._runners._for_pytest import _pytest_items, _pytest_settings, _pytest_worker
from combinations._runners._for_unittest import _remote
from combinations._workers._cases import _pool, _remote_run, _verdict
from combinations._workers._cases._cluster import Host
from combinations._workers._cases._remote_run import RemoteRun
from combinations._workers._cases._verdict import Verdict, Verdicts
from combinations._workers._head_start import _collection
from combinations._workers._processes import _group
from combinations._workers._processes._supervisor import WorkerResult

__tracebackhide__ = True

_SETTINGS = pytest.StashKey[_pytest_worker.SessionSettings]()
_session_modules = functools.cache(_collection.session_modules)


def _host(config: pytest.Config) -> Host:
    @contextlib.contextmanager
    def real_terminal() -> Iterator[None]:
        capture = config.pluginmanager.get_plugin("capturemanager")
        with contextlib.ExitStack() as exits:
            if capture:
                exits.enter_context(capture.global_and_fixture_disabled())
                capture.suspend_global_capture(in_=True)  # The above leaves stdin as it is.
            yield

    return Host(_pytest_worker.leave_scopes, config, _session_modules(), real_terminal)


def _address(item: pytest.Function) -> _pytest_worker.ItemAddress:
    chain = item.listchain()
    paths = tuple(n.path for n in chain if isinstance(n, pytest.Directory | pytest.Module))
    position = 0
    if _pytest_items.own_parameters(item) and item.parent:
        case = _pytest_items.case_of(item)
        siblings: Any = item.parent.stash.get(_pytest_items.COLLECTED, item.session.items)
        alike = [each.name for each in siblings if _pytest_items.case_of(each) is case]
        position = alike.index(item.name) if item.name in alike else 0
    classes = _pytest_worker.classes_of(item)
    return _pytest_worker.ItemAddress(
        paths, item.module.__name__, classes, item.originalname, item.name, position
    )


class RemoteItem:
    """One run of an item in workers. The main process's fixtures must be set up."""

    def __init__(self, item: pytest.Function, run: CaseRun) -> None:
        self._item, self._run = item, run
        self._plan = _fixture_plan.FixturePlan(item)
        self._streams = item.config.getoption("capture", "no") in ("no", "tee-sys")
        self._remote: RemoteRun | None = None

    def set_up(self) -> Verdict:
        for _ in range(_remote_run.PORT_ATTEMPTS):
            self._abandon()
            self._remote = RemoteRun(self._run, _host(self._item.config), self._streams)
            with self._remote.closing_on_error():
                results = self._set_up(self._remote)
            if not _remote_run.lost_a_port(results):
                break
        whole = _remote.play_subtests(self._verdicts(results), None)
        if not whole.is_problem and self._may_go_on(results):
            return Verdict("pass")  # A worker that left in its set-up says so again in the call.
        return whole

    def _may_go_on(self, results: list[WorkerResult]) -> bool:
        """Returns whether a worker is ready to run the test, which may fail, and none is lost."""
        assert self._remote is not None
        cluster = self._remote.cluster
        testers = {worker.task.label for worker in cluster.testers}
        return (
            len(cluster.scope) > 1
            and all(result.fate == "answered" for result in results)
            and any(result.is_clean and result.task.label in testers for result in results)
        )

    def _set_up(self, workers: RemoteRun) -> list[WorkerResult]:
        item, cluster = self._item, workers.cluster
        chain = tuple(node.nodeid for node in item.listchain()[:-1])
        address = _address(item)
        results = workers.join()
        if _remote_run.are_clean(results) and not cluster.scope:
            if _SETTINGS not in item.config.stash:
                item.config.stash[_SETTINGS] = _pytest_settings.of(item.config)
            cluster.scope = chain[:1]
            results = workers.prepare(_pytest_worker.start_session, item.config.stash[_SETTINGS])
        if _remote_run.are_clean(results) and len(cluster.scope) <= len(address.paths):
            results = workers.prepare(_pytest_worker.collect, address)
        if not _remote_run.are_clean(results):
            return results
        cluster.scope = chain
        cluster.forget_output()  # What imports print, the main process has printed too.
        case = _pytest_items.case_of(item)
        assert case is not None
        sent = _sent_case.of(self._run, lambda: _pytest_items.listed_cases(item, case))
        # A fixture that changes the folder does so again there, and must find its way back.
        folder = item.stash.get(_pytest_items.FIRST_FOLDER, workers.state.folder)
        workers.state = workers.state._replace(folder=folder)
        first = item.stash.get(_pytest_items.FIRST_VARIABLES, {})
        removed = {name: value for name, value in first.items() if name not in os.environ}
        orders = _pytest_worker.FixtureOrders(self._plan.steps, os.getcwd(), removed)
        release = _group.request(_pytest_worker.call_early)
        return workers.set_up(_pytest_worker.set_up, address, sent, orders, release=release)

    def _abandon(self) -> None:
        if self._remote:
            self._remote.cluster.close()

    def call(self) -> Verdict:
        for _ in range(_remote_run.PORT_ATTEMPTS):
            assert self._remote is not None
            with self._remote.closing_on_error():
                release = _group.request(_pytest_worker.tear_down_early)
                results = self._remote.call(_pytest_worker.go_on, None, release=release)
            if not _remote_run.lost_a_port(results):
                break
            if (restarted := self.set_up()).kind != "pass":
                return restarted
        instance = self._run.instance
        subtest = getattr(self._item.funcargs.get("subtests"), "test", None)
        if isinstance(instance, unittest.TestCase):
            subtest = instance.subTest
        return _remote.play_subtests(self._verdicts(results), subtest)

    def tear_down(self, depth: int) -> Verdict:
        """Has the workers tear down all but the first `depth` nodes, and gives them back."""
        workers, self._remote = self._remote, None
        if workers is None:
            return Verdict("pass")
        with workers.closing_on_error():
            # Wider scopes end in `finish`, where this item's xfail mark excuses no error of theirs.
            results = workers.tear_down(_pytest_worker.go_on, depth)
            workers.cluster.scope = workers.cluster.scope[: max(depth, 1)]
            self._take_aftermath({r.task.rank: r.value.open() for r in results if r.value})
        return self._verdicts([*results, *workers.finish()], workers).whole

    def _take_aftermath(self, by_rank: dict[int, _pytest_worker.Aftermath]) -> None:
        of_workers = by_rank.values()
        self._plan.assign_judges(
            set().union(*(each.overruled for each in of_workers)),
            set().union(*(each.lost for each in of_workers)),
        )
        if any(each.changes for each in of_workers):
            _changes.take_back(
                self._item, {rank: by_rank[rank].changes for rank in sorted(by_rank)}
            )
        own = self._item.user_properties
        for worker in of_workers:
            own += [each for each in worker.properties if repr(each) not in map(repr, own)]

    def _verdicts(self, results: list[WorkerResult], workers: RemoteRun | None = None) -> Verdicts:
        """Judges a phase, shows its output, and has pytest's xfail agree with the workers'."""
        workers = workers or self._remote
        assert workers is not None
        verdicts = workers.verdicts(results)
        whole = verdicts.whole
        parts = [whole, *(each for _, each in verdicts.subtests)]
        if any(each.is_problem and not each.is_hang for each in parts):
            _pytest_internals.set_xfail(self._item, None)
        elif xfail := next(filter(None, (each.xfail for each in parts)), None):
            _pytest_internals.set_xfail(self._item, xfail)
        if not self._streams and not any(each.is_problem for each in parts):
            for result in sorted(results, key=lambda result: result.task.rank):
                if result.output:
                    print(_words.label_lines(_verdict.rank_label(result.task), result.output))
        workers.cluster.forget_output()
        return verdicts


def item_calling(run: CaseRun) -> pytest.Function | None:
    """Returns the item that is calling this case, if pytest is, with the plugin turned off."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "pytest_runtest_call":
            item = frame.f_locals.get("item")
            if isinstance(item, pytest.Function):
                is_it = _pytest_items.case_of(item) is run.case and item.instance is run.instance
                return item if is_it and _pytest_items.RUN not in item.stash else None
    return None


def run_without_plugin(item: pytest.Function, run: CaseRun) -> Verdict:
    """Takes all three phases inside the call. No hook says when a scope ends, so finalizers do."""
    chain = item.listchain()[:-1]
    for depth, node in enumerate(chain):
        node.addfinalizer(functools.partial(_pool.current().leave_scopes, item.config, depth))
    workers = RemoteItem(item, run)
    try:
        first = workers.set_up()
        first = workers.call() if first.kind == "pass" else first
    finally:
        last = workers.tear_down(len(chain))
    return last if last.is_problem and not first.is_problem else first
