"""The default process group in this library's own workers, from case to case."""

import os

import torch.distributed as dist

from combinations.backend import Task
from strategies._backends import _native
from strategies._backends._torch import _async, _calls, _mesh, _ranks, _world
from strategies._backends._torch._ledger import FileJournal
from strategies._backends._torch._ranks import Rank

__tracebackhide__ = True

_joined: _world.World | None = None
_master_port = 0
_is_in_case = False
has_aborted = False


def join(rank: Rank, task: Task) -> None:
    global _joined, _master_port
    _master_port = int(_native.leader_address(task).rpartition(":")[2])
    os.environ.update(_ranks.variables(rank, _master_port))
    # A file, since a TCPStore listens on every interface.
    store = dist.FileStore(os.path.join(task.folder, "store"))
    _joined = _world.World(rank, store, FileJournal(os.path.join(task.folder, "calls")))


def own_rank() -> Rank:
    if _joined is None:
        raise RuntimeError(
            "A PyTorch strategy with several replicas exists only in its workers, one for each. "
            "Give the fixture to the test through generate(combine(...))."
        )
    return _joined.rank


def abort() -> None:
    """In a worker, makes every pending call fail, in a group that the test has started too."""
    global has_aborted
    if dist.is_initialized():
        has_aborted = True
        _world.abort_groups()


def note_case_began() -> None:
    global _is_in_case
    _is_in_case = True


def repair() -> None:
    """Between cases, starts the group anew if a case has destroyed or spoilt it."""
    if _joined is None or _is_in_case:
        return
    # Again, since the main process may have had some of these for a rank of its own.
    os.environ.update(_ranks.variables(_joined.rank, _master_port))
    _joined.ledger.catch_up()
    ending, _joined.ledger.ending = _joined.ledger.ending, None
    if not _joined.is_default or (ending and _joined.is_spoilt_by(ending)):
        _joined.restart()
    elif ending and ending.unanswered:
        _mesh.forget_all()


def end_case() -> None:
    """Raises for a call that was not awaited, or is left out where no deadlock would show it."""
    global _is_in_case
    _is_in_case = False
    if _joined is None:
        return
    error = _async.end_case()
    _joined.leave_case()
    if error:
        raise error
    ending = _joined.ledger.ending
    for call, absent in ending.unanswered if ending else _joined.ledger.unanswered():
        if call.is_queued and call.kind == "collective" and _joined.rank.index in absent:
            raise _calls.left_behind(call, [_joined.rank.index])
    if ending:
        _world.check_groups(ending)
