"""A worker as a member of a cluster: how it joins, and what it does around each case."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator

from absl import flags

from combinations import _options
from combinations._adapters import _frontend, _registry, _task
from combinations._adapters._protocol import Backend, Clusters, part_of
from combinations._run import _outcome, _turns
from combinations._run._case import Case, CaseRun, Watcher
from combinations._run._outcome import Outcome
from combinations._run._placement import Placement
from combinations._run._state import STATE
from combinations._workers._cases import _forwarding, _nodes, _seeds, _unwinding
from combinations._workers._processes import _barrier, _context, _parent, _worker
from combinations._workers._processes._messages import Notice, Reply


class _Member(Watcher):
    def __init__(self, placement: Placement, own: _task.Task) -> None:
        self.placement = placement
        self.task = own
        name = placement.backend_name
        self.backend: Backend | None = _registry.load(name) if name else None
        self.clusters = part_of(self.backend, Clusters) if self.backend else Clusters()
        self.seeds: _seeds.WorkerSeeds | None = None
        self.has_lost_a_peer = False
        self.unwinder = _unwinding.Unwinder(self.clusters.interrupt)
        takes_turns = placement.takes_turns and own.task_type != "ps"
        self._board = _turns.Board(own.folder, own.worker_count) if takes_turns else None
        self._node = None
        if own.node and not own.is_launched:
            self._node = _nodes.ImitatedNode(own, own.node)

    @contextlib.contextmanager
    def around_case(self, run: CaseRun) -> Iterator[None]:
        assert self.seeds is not None
        if self._node:
            self._node.renew_temp_folder()
        _forwarding.turn_on()
        try:
            with self.seeds.for_case(run.seed + self.task.rank), contextlib.ExitStack() as exits:
                if self._board and run.schedule:
                    exits.enter_context(_turns.in_case(self._board, self.task.rank, run.schedule))
                yield
        finally:
            _forwarding.turn_off()
            self.clusters.end_worker_case()


_member: _Member


def run(placement: Placement, seed: int, loop: Callable[[], Reply | None]) -> Reply | None:
    """A worker's program: it joins its cluster, seeded with `seed` plus its rank, and serves."""
    global _member
    own = _task.current()
    assert own is not None
    _claim_port(own)
    before = dict(os.environ)
    STATE.launched_count = placement.launched_count
    if placement.frontend_on:
        _frontend.current().load_on(placement.frontend_on)
    _member = _Member(placement, own)
    if placement.topology:
        _member.clusters.join_cluster(placement.topology, placement.simulated, own)
    _context.own_variables.update(os.environ.items() - before.items())
    _member.seeds = _seeds.WorkerSeeds(_member.backend, seed + own.rank)
    _parent.on_unwind.append(_member.unwinder.start)
    _forwarding.install()
    guard_debugger()
    return loop()


def _claim_port(own: _task.Task) -> None:
    port = int(own.cluster_spec[own.task_type][own.task_id].rpartition(":")[2])
    with socket.socket() as probe:
        # The connections of a launcher's meeting may still have the port that it gave rank 0.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, own.is_launched)
        try:
            probe.bind(("" if own.is_launched else own.host, port))
        except OSError as error:
            raise _task.PortTakenError(f"Port {port} was taken: {error}") from None


def has_terminal() -> bool:
    return _options.DEBUG.value() == _member.task.rank and _member.task.task_type != "ps"


def _break_without_terminal(*args: object, **kwargs: object) -> None:
    if _options.DEBUG.value() is None:  # Otherwise another rank stops here, and this one goes on.
        rank, option = _member.task.rank, _options.DEBUG
        raise RuntimeError(
            f"Rank {rank} reached a breakpoint, and a worker has no terminal. Give it one with "
            f"the debug option: {option.variable}={rank}, or {option.pytest_flag}={rank}."
        )


def guard_debugger() -> None:
    """In a worker with no terminal, keeps a debugger from waiting for input that cannot come."""
    if has_terminal():
        return
    if not os.environ.get("PYTHONBREAKPOINT"):  # Else it is off, or names a remote debugger.
        sys.breakpointhook = _break_without_terminal
    if "pdb" in sys.modules:
        vars(sys.modules["pdb"])["set_trace"] = _break_without_terminal


def stand_by() -> None:
    """What a task that runs no test does for each request: it only takes on the context."""


def note_wider_scope() -> None:
    """Says that code outside a case is running, which may seed a generator."""
    assert _member.seeds is not None
    _member.seeds.may_have_changed = True


def use_own_temp_folder() -> None:
    """Keeps `create_tempdir` in one worker from removing another's folder of the same name."""
    own = _member.task
    if "test_tmpdir" in flags.FLAGS:
        flag = flags.FLAGS["test_tmpdir"]
        flag.value = os.path.join(
            own.folder if flag.using_default_value else str(flag.value), own.label
        )
        if not os.path.isdir(flag.value):
            os.makedirs(flag.value, exist_ok=True)


def new_run(case: Case, owner: type | None, schedule: _turns.Schedule, is_extra: bool) -> CaseRun:
    """Returns a run of a case that the main process has admitted and sent here."""
    run, placement = CaseRun(case, owner), _member.placement
    run.is_extra, run.is_prepared, run.member = is_extra, True, _member
    run.seed, run.schedule = schedule.seed, schedule
    run.backend_name, run.simulated = placement.backend_name, placement.simulated
    return run


def end_body(outcome: Outcome) -> None:
    """Tells the parent how a body ended. If that was early, waits until the peers' have ended.

    Otherwise a collective in `tearDown` would meet one that a peer makes in its body.
    """
    _member.unwinder.is_due &= not outcome.ends_test
    _parent.send(Notice(body_ended=outcome, is_held=outcome.ends_test))
    if outcome.ends_test:
        _turns.pause(())
        _member.has_lost_a_peer = _worker.wait_to_proceed().has_lost_a_peer


def unwind_with(skip_type: type[BaseException]) -> None:
    """Sets what this worker's test raises if it waits for a peer that has left."""
    _member.unwinder.skip_type = skip_type


def is_caused_by_peer(error: BaseException) -> bool:
    return _member.clusters.is_caused_by_peer(error)


def is_out_of_step(outcome: Outcome, placement: Placement) -> bool:
    """Returns whether a collective met another, as a teardown's may when a peer was stopped."""
    name = placement.backend_name
    words = name and part_of(_registry.load(name), Clusters).mismatch_words
    return bool(words and words in outcome.summary)


def with_blame(outcome: Outcome, error: BaseException | None) -> Outcome:
    """Returns the outcome, marked if its error only says that a peer failed or went away."""
    if isinstance(error, _unwinding.LeftWaiting) or outcome.summary == _unwinding.REASON:
        return Outcome("skip", _unwinding.REASON, subtest=outcome.subtest, caused_by_peer=True)
    is_echo = _member.has_lost_a_peer and is_out_of_step(outcome, _member.placement)
    if error is not None and (is_echo or is_caused_by_peer(error)):
        return outcome._replace(caused_by_peer=True)
    return outcome


def reply_to(function: Callable[..., None], *args: object) -> Reply:
    """Calls a function that sets up or tears down a wider scope."""
    try:
        function(*args)
    except BaseException as error:
        return Reply((with_blame(_outcome.of_exception(error), error),))
    return Reply()


def leave_barrier(outcomes: Iterable[Outcome]) -> None:
    """After a pass, tells peers not to wait at the barrier. Else the parent gives the cause."""
    ended_early = any(each.is_problem or each.ends_test for each in outcomes)
    if not ended_early and not _member.placement.chief_decides:
        _barrier.leave()
