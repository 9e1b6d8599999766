"""The live workers of one placement, as the main process sees them."""

import dataclasses
import os
import signal
import sys
from collections.abc import Callable, Hashable, Sequence

from combinations import _options
from combinations._adapters._task import Task
from combinations._run import _run_seeds, _timeout, _turns
from combinations._run._placement import Placement
from combinations._run._state import STATE
from combinations._workers._cases import _machines, _member, _verdict
from combinations._workers._processes import (
    _context,
    _group,
    _process,
    _supervisor,
    _worker,
)
from combinations._workers._processes._messages import Proceed, Reply, Stop
from combinations._workers._processes._supervisor import Limit, Rules, Supervisor, WorkerResult

# For the server to import a framework. It does not count against a case's timeout.
_SERVER_SECONDS = 300.0
_EXIT_SECONDS = 2.0


class Host:
    """The test runner that workers run their cases in. This one has no fixtures.

    Attributes:
        preload: Modules that each worker will import.
        has_session: Whether its workers end with their outermost scope.
        is_own_harness: Whether it is a framework's. It decides how long its workers live, and they
            start as new interpreters would, with none of the parent's settings.
    """

    preload: Sequence[str] = ()
    has_session = is_own_harness = False

    def loop_for(self, worker: _process.Process) -> Callable[[], Reply | None]:
        """Returns what that worker is to run: `_worker.serve`, and the teardown of all scopes."""
        return _worker.serve

    @staticmethod
    def leave_scopes(depth: int) -> Reply | None:
        """In a worker: tears down the fixtures of all but its first `depth` scopes."""


@dataclasses.dataclass(frozen=True)
class Key:
    """Cases with equal keys can share workers."""

    placement: Placement
    host: Host
    fresh: bool = dataclasses.field(default_factory=_options.FRESH.value)
    preload: tuple[str, ...] = dataclasses.field(default_factory=_options.PRELOAD.value)
    open_ports: bool = dataclasses.field(default_factory=_options.OPEN_PORTS.value)
    debug: int | None = dataclasses.field(default_factory=_options.DEBUG.value)
    given_seed: str | None = dataclasses.field(
        default_factory=lambda: os.environ.get(_run_seeds.VARIABLE)
    )


def default_limit() -> Limit:
    return Limit(*_timeout.limit_of(None))


class Cluster:
    """Starts the workers, and sends them requests.

    Attributes:
        key: What they serve.
        seed: Rank 0's seed when it started.
        scope: The nested scopes, such as a module and a class, whose fixtures they hold.
        received: What they have been sent once, to keep for many cases.
        has_joined: Whether they have formed their cluster.
        is_sound: False once one was lost or stopped, or they may be out of step.
        workers: The workers that are left.
        board: Where they take turns, if they can.
    """

    def __init__(self, key: Key, seed: int) -> None:
        placement, shape = key.placement, key.placement.cluster
        if key.debug is not None and key.debug >= shape.worker_count:
            raise ValueError(
                f"The debug option is {key.debug}, and this case's ranks end at "
                f"{shape.worker_count - 1}. Give one of them, or select another case."
            )
        if key.debug and placement.is_launched:
            raise ValueError("Under a launcher only rank 0 has the terminal. Set debug to 0.")
        self.key, self.seed = key, seed
        self.scope: tuple[Hashable, ...] = ()
        self.received: set[Hashable] = set()
        self.has_joined, self.is_sound = False, True
        self.debugged: _process.Process | None = None
        machines = _machines.of(placement)
        preload = [*key.host.preload, _member.__name__, "numpy.random"]
        self.group = _group.Group(placement.backend_name, preload, machines.source)
        self.board: _turns.Board | None = None
        try:
            if placement.takes_turns:
                self.board = _turns.Board(self.group.folder, shape.worker_count)
            for task, variables in machines.tasks(placement, self.group.folder):
                self._start(task, variables)
        except BaseException:
            self.group.close()
            raise
        self.workers = list(self.group.processes)
        self.testers = [worker for worker in self.workers if not worker.task.only_serves]
        self._supervisor: Supervisor | None = None
        self._has_lost_one = self._has_unwound_one = False

    def _start(self, task: Task, variables: dict[str, str]) -> None:
        seed = self.seed + len(self.group.processes)
        if _verdict.runs_test(task) and task.rank == self.key.debug:
            with STATE.real_terminal():
                self.debugged = self.group.start(task, variables, seed=seed, terminal=(0, 1, 2))
        else:
            self.group.start(task, variables, seed=seed)

    def wait_for_start(self) -> None:
        started = self.workers
        _process.wait_until(
            started, lambda: all(w.pid or w.has_ended for w in started), _SERVER_SECONDS
        )

    def join(self, state: _context.ParentState, rules: Rules) -> list[WorkerResult]:
        """Has the workers form their cluster, and start their loops."""
        state = state.without_test_objects()
        for worker in self.workers:
            loop = (self.key.host if worker in self.testers else Host()).loop_for(worker)
            arguments = (self.key.placement, self.seed, loop)
            worker.send(_group.request(_member.run, *arguments, context=state))
        results = self._supervise(rules)
        self.has_joined = all(result.is_clean for result in results)
        self._drop({result.task.label for result in results if not result.is_clean})
        return results

    def ask(
        self,
        rules: Rules,
        state: _context.ParentState | None,
        function: Callable[..., object],
        *args: object,
    ) -> list[WorkerResult]:
        """Calls `function` in the workers that run tests. The rest just take on the state."""
        request = _group.request(function, *args, context=state)
        for worker in self.workers:
            is_tester = worker in self.testers
            worker.send(request if is_tester else _group.request(_member.stand_by, context=state))
        return self._supervise(rules._replace(must_live=True))

    def next_step(self, rules: Rules, go: Proceed) -> list[WorkerResult]:
        """Has the workers take the next step of what they were last asked."""
        return self._supervise(rules._replace(must_live=True), go)

    def _supervise(self, rules: Rules, go: Proceed | None = None) -> list[WorkerResult]:
        is_after_loss = self._has_lost_one and rules.is_teardown
        if is_after_loss and not any(worker.must_tear_down for worker in self.workers):
            # They may wait for it where no one can see.
            limit = Limit(_supervisor.TEAR_DOWN_SECONDS, "the limit for a teardown after a failure")
            rules = rules._replace(limit=limit)
        rules = rules._replace(debugged=self.debugged)
        try:
            if go is not None and self._supervisor:
                self._supervisor.next_step(self.workers, self.testers, go, rules)
            else:
                self.group.services.clear()  # Whatever the last test did to them.
                self._supervisor = Supervisor(self.workers, rules)
            results = self._supervisor.wait()
        except BaseException:  # Ctrl-C, or another plugin's timeout.
            self.close()
            raise
        if is_after_loss:
            aborted = {each.task.label for each in self.workers if self._has_followed_a_loss(each)}
            results = [
                r._replace(fate="cut in teardown") if r.task.label in aborted else r
                for r in results
            ]
        self._drop({result.task.label for result in results if result.fate != "answered"})
        if is_after_loss:
            results = [
                _blaming_the_lost(each, self.key.placement, self._has_unwound_one)
                for each in results
            ]
        if any(result.was_unwound for result in results):
            self.is_sound, self._has_lost_one, self._has_unwound_one = False, True, True
        return results

    def _has_followed_a_loss(self, worker: _process.Process) -> bool:
        """A framework may abort a worker whose coordinator was in a peer that is gone."""
        return self._has_lost_one and worker.exit_code == -signal.SIGABRT

    def _drop(self, labels: set[str]) -> None:
        if labels:
            self.is_sound, self._has_lost_one = False, True
            self.workers = [worker for worker in self.workers if worker.task.label not in labels]

    def forget_output(self) -> None:
        for worker in self.workers:
            worker.forget_output()

    def losses(self) -> list[WorkerResult]:
        """Returns a failure for each worker that has died while it had nothing to do."""
        _process.pump(self.workers, 0)
        dead = [worker for worker in self.workers if worker.has_ended]
        blameless = [each for each in dead if each.loss or self._has_followed_a_loss(each)]
        self._drop({worker.task.label for worker in dead})
        if self.scope and any(worker.loss for worker in dead):
            STATE.note("Idle workers were lost with their server, so their teardown did not run.")
        dead = [worker for worker in dead if worker not in blameless]
        return [
            WorkerResult(w.task, "died", (), f"{w.describe_exit()} between cases", "", w.output())
            for w in dead
        ]

    def tear_down(self, function: Callable[..., object], *args: object) -> list[WorkerResult]:
        """Has idle workers call a function that tears fixtures down."""
        results = self.losses()
        if self.is_sound:
            self.forget_output()
            results += self.ask(Rules(default_limit(), is_teardown=True), None, function, *args)
        self.is_sound &= all(result.is_clean for result in results)
        return results

    def leave_scopes(self, depth: int) -> list[WorkerResult]:
        """Has the workers tear down the fixtures of all but their first `depth` scopes."""
        if len(self.scope) <= depth:
            return self.losses()
        results = self.tear_down(self.key.host.leave_scopes, depth)
        self.scope = self.scope[:depth]
        return results

    def retire(self) -> list[WorkerResult]:
        """Lets the workers tear down their fixtures and exit, then ends them."""
        try:
            lost = self.losses()
            self.forget_output()
            for worker in self.workers:
                worker.send(Stop())
            results = self._supervise(Rules(default_limit(), is_teardown=True))
            if not self._has_lost_one:
                left = self.workers
                _process.wait_until(left, lambda: all(w.has_ended for w in left), _EXIT_SECONDS)
            return [*lost, *results]
        finally:
            self.close()

    def close(self) -> None:
        self.is_sound, self.workers, self.scope = False, [], ()
        self.group.close()
        if self.board:
            self.board.close()
            self.board = None


def _blaming_the_lost(
    result: WorkerResult, placement: Placement, may_hide_a_check: bool
) -> WorkerResult:
    """A teardown that only waited for a lost peer is told of, but is no failure of its own."""
    outcomes = [
        e for e in result.outcomes if not (e.caused_by_peer or _member.is_out_of_step(e, placement))
    ]
    has_broken_off = may_hide_a_check and len(outcomes) < len(result.outcomes)
    if result.fate in ("deadlocked", "timed out") or (has_broken_off and result.fate != "died"):
        result = result._replace(fate="cut in teardown")
    return result._replace(outcomes=outcomes)


def stream_lines(task: Task, lines: list[str]) -> None:
    label = _verdict.rank_label(task)
    sys.stdout.write("".join(f"[{label}] {line}\n" for line in lines))
    sys.stdout.flush()
