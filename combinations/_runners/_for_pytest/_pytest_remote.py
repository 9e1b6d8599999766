"""Runs a pytest item in workers, phase by phase, and tells this process's pytest how each went."""

import functools
import itertools
import sys
import unittest
from collections.abc import Callable, Sequence

import pytest

from combinations._matrix import _words
from combinations._run import _pytest_internals
from combinations._run._case import Case, CaseRun
from combinations._run._outcome import Outcome
from combinations._runners import _early_start, _sent_case
from combinations._runners._files._folders import Folders
from combinations._runners._fixtures import _guarding, _in_main, _in_ranks, _once
from combinations._runners._for_pytest import (
    _other_plugins,
    _pytest_items,
    _pytest_settings,
    _pytest_worker,
)
from combinations._runners._for_unittest import _remote
from combinations._workers._cases import _pool, _remote_run, _verdict
from combinations._workers._cases._cluster import Cluster, Host
from combinations._workers._cases._remote_run import RemoteRun
from combinations._workers._processes._messages import Reply
from combinations._workers._processes._process import Process
from combinations._workers._processes._supervisor import WorkerResult

__tracebackhide__ = True


class _PytestHost(Host):
    has_session = True
    leave_scopes = staticmethod(_pytest_worker.leave_scopes)

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._workers: dict[int, Process] = {}
        self.preload = _session_modules()
        self.main_fixtures = _in_main.MainFixtures()

    @functools.cached_property
    def _settings(self) -> _pytest_worker.SessionSettings:
        return _pytest_settings.of(self._config)

    def loop_for(self, worker: Process) -> Callable[[], Reply | None]:
        taken = {number for number, each in self._workers.items() if not each.has_ended}
        number = next(each for each in itertools.count() if each not in taken)
        self._workers[number] = worker
        settings = _pytest_settings.for_worker(self._config, self._settings, number)
        return functools.partial(_pytest_worker.host_session, settings)

    @_other_plugins.real_files()
    def leave_everywhere(self, depth: int) -> None:
        _pool.current().leave_scopes(self, depth)

    def drop_once_value(self, serial: int) -> None:
        def drop(cluster: Cluster) -> list[WorkerResult]:
            has_it = serial in cluster.received
            return cluster.tear_down(_pytest_worker.drop_once_value, serial) if has_it else []

        _pool.current().visit(self, drop)


def _session_modules() -> list[str]:
    """Returns what each worker's session will import, less plugins, which pytest rewrites."""
    loaded = list(sys.modules)
    packages = {name.partition(".")[0] for name in loaded}
    standard = sorted(packages & sys.stdlib_module_names - {"antigravity", "this", "readline"})
    built_in = [name for name in loaded if name.startswith("_pytest.")]
    return ["pytest", *built_in, "combinations._pytest_plugin", _pytest_worker.__name__, *standard]


_HOST = pytest.StashKey[_PytestHost]()


def _host_of(config: pytest.Config) -> _PytestHost:
    if _HOST not in config.stash:

        def temporary() -> list[str]:
            return [*filter(None, [_pytest_internals.base_temp(config, may_create=False)])]

        config.stash[_HOST] = _PytestHost(config)
        config.stash[_pytest_items.LEAVE_SCOPES] = config.stash[_HOST].leave_everywhere
        config.pluginmanager.register(config.stash[_HOST].main_fixtures)
        config.pluginmanager.register(_guarding.FileGuards(Folders(config.rootpath, temporary)))
    return config.stash[_HOST]


def prepare_session(config: pytest.Config, cases: Sequence[tuple[pytest.Item, Case]]) -> None:
    """Watches fixtures from now on, since any test may be the first to set up a wide one."""
    host = _host_of(config)
    if not hasattr(config, "workerinput"):  # Each of xdist's collects all, and may run none.
        runs = (CaseRun(case, getattr(item, "cls", None)) for item, case in cases)
        _early_start.start_servers(runs, host)


def _address(item: pytest.Function) -> _pytest_worker.ItemAddress:
    chain = item.listchain()
    paths = tuple(n.path for n in chain if isinstance(n, pytest.Directory | pytest.Module))
    position = 0
    if _pytest_items.own_parameters(item) and item.parent:
        case = _pytest_items.case_of(item)
        siblings = item.parent.stash.get(_pytest_items.COLLECTED, item.session.items)
        alike = [each.name for each in siblings if _pytest_items.case_of(each) is case]
        position = alike.index(item.name) if item.name in alike else 0
    classes = _pytest_items.classes_of(item)
    return _pytest_worker.ItemAddress(
        paths, item.module.__name__, classes, item.originalname, item.name, position
    )


class RemoteItem:
    """One run of an item in workers. Its `@once` fixtures must be set up."""

    def __init__(self, item: pytest.Function, run: CaseRun) -> None:
        self._item, self._run, self._host = item, run, _host_of(item.config)
        self._streams = item.config.getoption("capture", "no") in ("no", "tee-sys")
        self._remote: RemoteRun | None = None
        self._has_begun = self._has_called = False
        self._advice = ""
        _other_plugins.on_worker_case(item)

    @_other_plugins.real_files()
    def set_up(self) -> Outcome:
        for _ in range(_remote_run.PORT_ATTEMPTS):
            if self._remote:
                self._remote.cluster.close()
            self._has_begun = self._has_called = False
            with self._host.main_fixtures.undone(self._item):
                self._remote = workers = RemoteRun(self._run, self._host, self._streams)
            with workers.closing_on_error():
                results = self._set_up(workers)
            if not _remote_run.lost_a_port(results):
                break
        self._advice = _in_ranks.differences([r.value.open() for r in results if r.value])
        has_failed_alone = self._has_begun and any(result.is_clean for result in results)
        advice = _in_ranks.FAILED_SET_UP if has_failed_alone and not self._advice else self._advice
        whole = _remote.play_subtests(self._merged(workers, results, advice), None)
        if not whole.is_problem and self._may_go_on(workers.cluster, results):
            return Outcome("pass")  # A worker that left in its set-up says so again in the call.
        return whole

    def _may_go_on(self, cluster: Cluster, results: list[WorkerResult]) -> bool:
        """Returns whether a worker is ready to run the test, which may fail, and none is lost."""
        testers = {worker.task.label for worker in cluster.testers}
        return (
            self._has_begun
            and all(result.fate == "answered" for result in results)
            and any(result.is_clean and result.task.label in testers for result in results)
        )

    def _set_up(self, workers: RemoteRun) -> list[WorkerResult]:
        item, cluster = self._item, workers.cluster
        chain = tuple(node.nodeid for node in item.listchain()[:-1])
        address = _address(item)
        results = workers.join()
        if _remote_run.are_clean(results) and len(cluster.scope) <= len(address.paths):
            cluster.scope = cluster.scope or chain[:1]
            results = workers.prepare(_pytest_worker.collect, address)
        if not _remote_run.are_clean(results):
            return results
        cluster.scope = chain
        cluster.forget_output()  # What imports print, the main process has printed too.
        case, received = _pytest_items.case_of(item), cluster.received
        assert case is not None
        sent = _sent_case.of(self._run, lambda: _pytest_items.listed_cases(item, case), received)
        own = {k: _sent_case.send([v], received) for k, v in _pytest_items.parameters(item).items()}
        parameters = {name: value for name, value in own.items() if value}
        once = _once.values(
            item, received, self._host.drop_once_value, self._host.main_fixtures.changes_of
        )
        if cluster.board and _once.shares_tmp_path(item):
            cluster.board.turn_on()
        self._has_begun = True
        arguments = (address, sent, parameters, once)
        return workers.set_up(_pytest_worker.run_item, *arguments, has_next_step=True)

    def call(self) -> Outcome:
        for _ in range(_remote_run.PORT_ATTEMPTS):
            assert self._remote is not None
            self._has_called = True
            with self._remote.closing_on_error(), _other_plugins.real_files():
                results = self._remote.go_on_to_body()
            if not _remote_run.lost_a_port(results):
                break
            if (restarted := self.set_up()).kind != "pass":
                return restarted
        assert self._remote is not None
        instance, subtest = self._run.instance, None
        if isinstance(instance, unittest.TestCase):
            subtest = instance.subTest
        elif "subtests" in self._item.fixturenames:
            subtest = _pytest_internals.fixture_value(self._item, "subtests").test
        return _remote.play_subtests(self._merged(self._remote, results, self._advice), subtest)

    @_other_plugins.real_files()
    def tear_down(self) -> Outcome:
        """Has the workers tear down the item's own fixtures, and gives them back."""
        workers, self._remote = self._remote, None
        if workers is None:
            return Outcome("pass")
        with workers.closing_on_error():
            results = workers.go_on_to_teardown(self._has_called) if self._has_begun else []
            own = self._item.user_properties
            for result in sorted(results, key=lambda each: each.task.rank):
                theirs = result.value.open() if result.value else None
                own += [each for each in theirs or () if repr(each) not in map(repr, own)]
        return self._merged(workers, [*results, *workers.finish()], self._advice)[0]

    @_other_plugins.real_files()
    def _merged(
        self, workers: RemoteRun, results: list[WorkerResult], advice: str
    ) -> list[Outcome]:
        """Judges a phase, shows its output, and has pytest's xfail agree with the workers'."""
        outcomes = workers.merge(results, advice)
        if any(each.is_problem and not each.is_hang for each in outcomes):
            _pytest_internals.set_xfail(self._item, None)
        elif xfail := next(filter(None, (each.xfail for each in outcomes)), None):
            _pytest_internals.set_xfail(self._item, xfail)
        if not self._streams and not any(each.is_problem for each in outcomes):
            for result in sorted(results, key=lambda result: result.task.rank):
                if result.output:
                    print(_words.label_lines(_verdict.rank_label(result.task), result.output))
        workers.cluster.forget_output()
        return outcomes
