"""Runs a function in new processes of a strategy fixture's topology."""

import dataclasses
import operator
import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any

from combinations._adapters import _registry
from combinations._adapters._protocol import Clusters, part_of
from combinations._adapters._task import Task
from combinations._run import _outcome, _requirements, _run_seeds, _timeout
from combinations._run._clock import Clock
from combinations._run._distribution import NamedDistribution
from combinations._run._placement import Placement
from combinations._run._state import STATE
from combinations._workers._cases import _cluster, _member, _remote_run, _verdict
from combinations._workers._cases._cluster import Cluster, Host, Key
from combinations._workers._functions import _calls, _fixture_worker, _unjoined
from combinations._workers._processes import _context, _group, _payload, _process
from combinations._workers._processes._messages import Forwarded, Request
from combinations._workers._processes._supervisor import Limit, Rules, Supervisor, WorkerResult

__tracebackhide__ = True

_POLL_SECONDS = 0.01


class _FunctionHost(Host):
    preload = (_fixture_worker.__name__,)


def start(
    fixture: NamedDistribution,
    placement: Placement,
    fn: Callable[..., object],
    args: Sequence[object],
) -> "Job":
    """Starts `fn(*args)` in each process of `placement`, and returns once all have called it."""
    _calls.check_callable(fn)
    call = _calls.pack(_fixture_worker.run, fn, args, placement, _requirements.topology_of(fixture))
    state = _context.capture(placement.backend_name)
    workers = _joined_cluster(placement, state)
    try:
        return Job(f"{fixture!r}.start({getattr(fn, '__name__', 'fn')})", workers, call, state)
    except BaseException:
        workers.close()
        raise


def _limit() -> Limit:
    return Limit(*_timeout.limit_of(STATE.running)) if STATE.running else _cluster.default_limit()


def _joined_cluster(placement: Placement, state: _context.ParentState) -> Cluster:
    key = Key(placement, _FunctionHost())
    if key.debug is not None and key.debug >= placement.cluster.worker_count:
        key = dataclasses.replace(key, debug=None)  # That rank is in another of the test's jobs.
    for _ in range(_remote_run.PORT_ATTEMPTS):
        workers = Cluster(key, _run_seeds.choose(None).cluster)
        try:
            workers.wait_for_start()
            results = workers.join(state, Rules(_limit()))
        finally:
            if not workers.has_joined:
                workers.close()
        if workers.has_joined or not _remote_run.lost_a_port(results):
            break
    _outcome.deliver(_verdict.merge(results)[0])
    return workers


class Job:
    """A function that is running in a fixture's processes. The fixture's `start` returns one.

        job = topology(4).start(train, folder)
        wait_for_a_checkpoint(folder)
        job.kill(2)
        job.join()

    A job that has not been joined when its test ends fails that test if a rank has failed or is
    still running.
    """

    def __init__(
        self, name: str, workers: Cluster, call: _payload.Payload, state: _context.ParentState
    ) -> None:
        self._name = name
        self._cluster = workers
        self._ranks = {w.task.rank: w for w in workers.workers if _verdict.runs_test(w.task)}
        self._killed: set[str] = set()
        self._shown: set[Forwarded] = set()
        self._lock = threading.RLock()
        self._is_joined = False
        rules = Rules(_limit(), debugged=workers.debugged, show=self._show)
        self._supervisor = Supervisor(workers.workers, rules)
        idle = _group.request(_member.stand_by, context=state)
        for worker in workers.workers:
            worker.send(Request(call, state) if worker in workers.testers else idle)
        while not all(part.began or part.is_over for part in self._supervisor.parts.values()):
            self._supervisor.poll()
        _unjoined.watch(self._raise_if_unjoined)
        threading.Thread(target=self._follow, daemon=True).start()

    def _show(self, task: Task, event: Forwarded) -> None:
        if event not in self._shown:
            self._shown.add(event)
            event.show(_verdict.rank_label(task))

    def _follow(self) -> None:
        """Reads what the ranks send while the test does something else, so that none blocks."""
        while True:
            with self._lock:
                if self._is_joined or self._supervisor.poll(0):
                    return
            Clock.sleep(_POLL_SECONDS)

    def kill(self, rank: int) -> None:
        """Kills one process with SIGKILL, as a preemption would. That is no failure.

        Args:
            rank: Its `process_index()`.
        """
        if operator.index(rank) not in self._ranks:
            raise ValueError(
                f"{self._name} has no rank {rank}. Give one from 0 to {len(self._ranks) - 1}."
            )
        with self._lock:
            if self._is_joined:
                raise ValueError(f"{self._name} has been joined. Call kill() before join().")
            self._supervisor.poll(0)  # What it did before now still counts.
            part = self._supervisor.parts[self._ranks[rank]]
            if not part.is_over:
                part.stopped = "cut short"
            part.left_at = min(part.left_at, Clock.monotonic())
            self._killed.add(part.worker.task.label)
            _process.kill([part.worker])

    def join(self) -> list[Any]:
        """Waits for the processes, and returns what each returned, by rank.

        A rank gives None if it was killed, or if it then lost its connection to a killed rank or
        was left waiting for one.

        Raises:
            Exception: What a rank raised. A crash, a deadlock or a timeout is an AssertionError.
        """
        with self._lock:
            if self._is_joined:
                raise ValueError(f"{self._name} can't be joined twice. Keep the result.")
            _unjoined.forget(self._raise_if_unjoined)
        try:
            while not self._poll():
                Clock.sleep(0)  # Lets another thread call `kill`.
            with self._lock:
                self._is_joined = True
                results = self._supervisor.results()
            if self._killed:
                results = list(map(self._excusing_the_kill, results))
            elif _remote_run.are_clean(results):
                self._cluster.retire()  # So that each flushes its files, as a program does at exit.
        finally:
            with self._lock:
                self._is_joined = True
                self._cluster.close()
        _outcome.deliver(self._merge(results))
        testers = {worker.task.label for worker in self._cluster.testers}
        by_rank = sorted((r for r in results if r.task.label in testers), key=lambda r: r.task.rank)
        return [result.value and result.value.open() for result in by_rank]

    def _poll(self) -> bool:
        with self._lock:
            return self._supervisor.poll(_POLL_SECONDS)

    def _excusing_the_kill(self, result: WorkerResult) -> WorkerResult:
        if result.fate == "died" and self._was_aborted_for_a_peer(result):
            result = result._replace(fate="cut short")
        outcomes = [each for each in result.outcomes if not each.caused_by_peer]
        return result._replace(outcomes=outcomes)

    def _was_aborted_for_a_peer(self, result: WorkerResult) -> bool:
        """A framework may end its process when it loses a peer, and say so as it does."""
        name = self._cluster.key.placement.backend_name
        assert name is not None
        worker = next(each for each in self._supervisor.parts if each.task is result.task)
        clusters = part_of(_registry.load(name), Clusters)
        was_aborted = worker.exit_code in (1, -signal.SIGABRT)
        return was_aborted and clusters.is_caused_by_peer(RuntimeError(result.output))

    def _merge(self, results: Sequence[WorkerResult]) -> _outcome.Outcome:
        seeds = _run_seeds.Seeds(self._cluster.seed, self._cluster.seed)
        ending = f"Random seeds: each rank's number plus {_run_seeds.VARIABLE}={seeds}."
        if self._killed:
            ending = f"The test killed {', '.join(sorted(self._killed))}. {ending}"
        results = [
            result
            for result in results
            if result.outcomes
            or result.fate != "cut short"
            or result.task.label not in self._killed
        ]
        return _verdict.merge(results, ending)[0]

    def _raise_if_unjoined(self) -> None:
        deadline = Clock.monotonic() + _unjoined.GRACE_SECONDS
        while not self._poll() and Clock.monotonic() < deadline:
            pass
        with self._lock:
            running = [r for r, w in self._ranks.items() if not self._supervisor.parts[w].is_over]
            was_killed = bool(self._killed)
            for rank in running:
                self.kill(rank)
        self.join()
        if running and not was_killed:
            raise AssertionError(
                f"{self._name} was still running when the test ended, so nothing checked how it "
                "would end. Call join() on it."
            )
