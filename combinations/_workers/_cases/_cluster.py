"""The live workers of one placement, as the main process sees them."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from combinations import _options
from combinations._adapters._task import Task
from combinations._run import _timeout
from combinations._run._preflight import Placement
from combinations._run._state import STATE
from combinations._workers._cases import _member, _seeds, _verdict
from combinations._workers._processes import _context, _group, _payload, _process, _supervisor
from combinations._workers._processes._messages import Request
from combinations._workers._processes._supervisor import Limit, Rules, WorkerResult

# For the server to import a framework. It does not count against a case's timeout.
_SERVER_SECONDS = 300.0
_EXIT_SECONDS = 2.0


@dataclasses.dataclass(frozen=True)
class Host:
    """The test runner that workers run their cases in.

    Attributes:
        leave_scopes: Called in each worker with a depth, to tear down its fixtures below that.
        session: Tells apart two sessions of one runner in this process.
        preload: Modules that each worker will import, besides that of `leave_scopes`.
        real_terminal: Returns a context in which descriptors 0 to 2 are not captured.
    """

    leave_scopes: Callable[[int], Any]
    session: Hashable = None
    preload: Sequence[str] = dataclasses.field(default=(), compare=False)
    real_terminal: Callable[[], contextlib.AbstractContextManager[Any]] = dataclasses.field(
        default=contextlib.nullcontext, compare=False
    )


@dataclasses.dataclass(frozen=True)
class Key:
    """Cases with equal keys can share workers."""

    placement: Placement
    host: Host
    fresh: bool = dataclasses.field(default_factory=_options.FRESH.value)
    debug: int | None = dataclasses.field(default_factory=_options.DEBUG.value)
    given_seed: str | None = dataclasses.field(
        default_factory=lambda: os.environ.get(_seeds.VARIABLE)
    )


def default_limit() -> Limit:
    return Limit(*_timeout.limit_of(None))


class Cluster:
    """Starts the workers, and sends them requests.

    Attributes:
        key: What they serve.
        seed: Rank 0's seed when it started.
        scope: The nested scopes, such as a module and a class, whose fixtures they hold.
        has_joined: Whether they have formed their cluster.
        is_sound: False once one was lost or stopped, or they may be out of step.
        workers: The workers that are left.
    """

    def __init__(self, key: Key, seed: int) -> None:
        placement, shape = key.placement, key.placement.cluster
        if key.debug is not None and key.debug >= shape.worker_count:
            raise ValueError(
                f"The debug option is {key.debug}, and this case's ranks end at "
                f"{shape.worker_count - 1}. Give one of them, or select another case."
            )
        self.key, self.seed = key, seed
        self.scope: tuple[Hashable, ...] = ()
        self.has_joined, self.is_sound = False, True
        self.debugged: _process.Process | None = None
        spec = _group.loopback_spec(shape.jobs)
        preload = [*key.host.preload, key.host.leave_scopes.__module__, "numpy.random"]
        self.group = _group.Group(placement.backend_name, preload)
        chief_alone = bool(placement.topology and placement.topology.kind == "parameter_server")
        parties = 1 if chief_alone else sum(shape.jobs.values())
        try:
            for job, size in shape.jobs.items():
                for index in range(size):
                    self._start(Task(job, index, spec, self.group.folder, parties))
        except BaseException:
            self.group.close()
            raise
        self.workers = list(self.group.processes)
        self.testers = self.workers[:1] if chief_alone else list(self.workers)
        self._has_lost_one = self._has_unwound_one = False

    def _start(self, task: Task) -> None:
        placement, seed = self.key.placement, self.seed + len(self.group.processes)
        gpus = {} if placement.cluster.share_gpu else _group.own_gpus(task, placement.backend_name)
        if _verdict.runs_test(task) and task.rank == self.key.debug:
            with self.key.host.real_terminal():
                self.debugged = self.group.start(task, gpus, seed=seed, terminal=(0, 1, 2))
        else:
            self.group.start(task, gpus, seed=seed)

    def wait_for_start(self) -> None:
        started = self.workers
        _process.wait_until(
            started, lambda: all(w.pid or w.has_ended for w in started), _SERVER_SECONDS
        )

    def join(self, state: _context.ParentState, rules: Rules) -> list[WorkerResult]:
        call = _payload.pack((_member.join, (self.key.placement, self.seed)))
        request = Request(call, state.without_test_objects())
        results = self._ask(dict.fromkeys(self.workers, request), rules)
        self.has_joined = all(result.is_clean for result in results)
        return results

    def ask(
        self, rules: Rules, state: _context.ParentState | None, function: Any, *args: Any
    ) -> list[WorkerResult]:
        """Calls `function` in the workers that run tests. The rest just take on the state."""
        requests = dict.fromkeys(self.workers, Request(_payload.pack((function, args)), state))
        if others := [worker for worker in self.workers if worker not in self.testers]:
            idle = dataclasses.replace(_group.request(_member.stand_by), context=state)
            requests.update(dict.fromkeys(others, idle))
        return self._ask(requests, rules)

    def _ask(self, requests: dict[_process.Process, Request], rules: Rules) -> list[WorkerResult]:
        limit = rules.limit
        if self._has_lost_one and rules.is_teardown:  # They may wait for it where no one can see.
            limit = Limit(_supervisor.TEAR_DOWN_SECONDS, "the limit for a teardown after a failure")
        rules = rules._replace(limit=limit, debugged=self.debugged, must_live=True)
        try:
            results = _supervisor.ask(requests, rules)
        except BaseException:  # Ctrl-C, or another plugin's timeout.
            self.close()
            raise
        lost = {result.task.label for result in results if result.fate != "answered"}
        if self._has_lost_one and rules.is_teardown:
            results = [_blaming_the_lost(each, self._has_unwound_one) for each in results]
        self._has_unwound_one |= any(result.was_unwound for result in results)
        if lost or self._has_unwound_one:
            self.is_sound, self._has_lost_one = False, True
            self.workers = [worker for worker in self.workers if worker.task.label not in lost]
        return results

    def forget_output(self) -> None:
        for worker in self.workers:
            worker.forget_output()

    def losses(self) -> list[WorkerResult]:
        """Returns a failure for each worker that has died while it had nothing to do."""
        _process.pump(self.workers, 0)
        dead = [worker for worker in self.workers if worker.has_ended]
        if dead:
            self.is_sound, self._has_lost_one = False, True
            self.workers = [worker for worker in self.workers if worker not in dead]
        if self.scope and any(worker.lost_its_server for worker in dead):
            STATE.note("Idle workers were lost with their server, so their teardown did not run.")
        dead = [worker for worker in dead if not worker.lost_its_server]  # No test is to blame.
        return [
            WorkerResult(w.task, "died", (), f"{w.describe_exit()} between cases", "", w.output())
            for w in dead
        ]

    def leave_scopes(self, depth: int) -> list[WorkerResult]:
        """Has the workers tear down the fixtures of all but their first `depth` scopes."""
        results = self.losses()
        if len(self.scope) > depth and self.workers:
            depth = depth if self.is_sound else 0
            self.scope = self.scope[:depth]
            self.forget_output()
            rules = Rules(default_limit(), is_teardown=True)
            results += self.ask(rules, None, self.key.host.leave_scopes, depth)
        self.is_sound &= all(result.is_clean for result in results)
        return results

    def retire(self) -> list[WorkerResult]:
        """Lets the workers tear down their fixtures and exit, then ends them."""
        try:
            results = self.leave_scopes(0)
            if not self._has_lost_one:
                goodbye = dataclasses.replace(_group.request(_member.stand_by), last=True)
                for worker in self.workers:
                    worker.send(goodbye)
                left = self.workers
                _process.wait_until(left, lambda: all(w.has_ended for w in left), _EXIT_SECONDS)
            return results
        finally:
            self.close()

    def close(self) -> None:
        self.is_sound, self.workers, self.scope = False, [], ()
        self.group.close()


def _blaming_the_lost(result: WorkerResult, may_hide_a_check: bool) -> WorkerResult:
    """A teardown that only waited for a lost peer is told of, but is no failure of its own."""
    outcomes = [
        e for e in result.outcomes if not (e.caused_by_peer or _member.OUT_OF_STEP in e.summary)
    ]
    has_broken_off = may_hide_a_check and len(outcomes) < len(result.outcomes)
    if result.fate in ("deadlocked", "timed out") or (has_broken_off and result.fate != "died"):
        result = result._replace(fate="cut in teardown")
    return result._replace(outcomes=outcomes)


def stream_lines(task: Task, lines: list[str]) -> None:
    label = _verdict.rank_label(task)
    sys.stdout.write("".join(f"[{label}] {line}\n" for line in lines))
    sys.stdout.flush()
