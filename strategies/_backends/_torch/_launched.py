"""The default process group of the ranks that a launcher started, from case to case."""

import datetime
import os
import socket
from typing import Any

import torch
import torch.distributed as dist

from combinations import backend
from combinations.backend import Task
from strategies._backends import _native
from strategies._backends._torch import _calls, _world
from strategies._backends._torch._ranks import RUN_ID, Rank

__tracebackhide__ = True

_has_had_case = False
_joined: _world.World | None = None
# `_joined`, while it is the default group. One that the program started is left alone.
_in_use: _world.World | None = None
# Kept, since without an agent's store it is rank 0's own, and a peer may not have read it yet.
_torchruns_store: Any = None


class _StoreJournal:
    """A journal in the group's store, which reaches every machine."""

    def __init__(self, store: Any) -> None:
        self._store = dist.PrefixStore("combinations/calls", store)
        self._read = 0

    def append(self, line: bytes) -> None:
        self._store.set(str(self._store.add("length", 1)), line)

    def read_new(self) -> list[bytes]:
        first, self._read = self._read + 1, self._store.add("length", 0)
        keys = [str(number) for number in range(first, self._read + 1)]
        return list(self._store.multi_get(keys)) if keys else []


def broadcast(value: str | None, seconds: float) -> str:
    """Passes a text from rank 0 to the others, through torchrun's store."""
    global _torchruns_store
    timeout = datetime.timedelta(seconds=seconds)
    try:
        _torchruns_store, rank, _ = next(dist.rendezvous("env://", timeout=timeout))
        # The store outlives a restart, and a script may run several suites in turn.
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store = dist.PrefixStore(f"combinations/{restarts}", _torchruns_store)
        key = f"broadcast {store.add(f'rank {rank}', 1)}"
        if value is not None:
            store.set(key, value)
        store.wait([key], timeout)
        return str(store.get(key).decode())
    except dist.DistError as error:
        raise TimeoutError(str(error)) from None


def _new_store(rank: Rank, task: Task, timeout: datetime.timedelta) -> Any:
    """MASTER_PORT stays free, for a test that starts a group of its own."""
    host, _, port = _native.leader_address(task).rpartition(":")
    address = (host.strip("[]"), int(port))
    if rank.index:
        return dist.TCPStore(*address, timeout=timeout)
    # By itself the store would listen on every interface.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server(address, family=family).detach()
    return dist.TCPStore(
        *address, is_master=True, timeout=timeout, wait_for_workers=False, master_listen_fd=listener
    )


def join(rank: Rank, task: Task, seconds: float) -> None:
    """Starts the group, unless it or the program's own is running."""
    global _has_had_case, _joined, _in_use
    _has_had_case = True
    if not dist.is_initialized():
        if _joined:
            _joined.restart()
        else:
            timeout = datetime.timedelta(seconds=seconds)
            store = _new_store(rank, task, timeout)
            _joined = _world.World(rank, store, _StoreJournal(store), timeout=timeout)
    _in_use = _joined if _joined and _joined.is_default else None
    is_on_nccl = "nccl" in rank.transport and rank.device.type == "cuda"
    if _in_use and is_on_nccl and not rank.has_mixed_devices:
        # NCCL connects in its first call, and that cannot be aborted.
        dist.all_reduce(torch.zeros(1, device=rank.device))


def rank_count() -> int:
    """Returns how many ranks a launcher started, or 0 if this process is not one of them."""
    run_id = os.environ.get("TORCHELASTIC_RUN_ID", RUN_ID)
    is_torchruns = run_id != RUN_ID and backend.current_task() is None
    return int(os.environ["WORLD_SIZE"]) if _has_had_case or is_torchruns else 0


def provide_group(rank: Rank) -> None:
    """For a strategy that is built outside a case, or after `setUp` has destroyed the group."""
    if dist.is_initialized():
        return
    if _joined:
        _joined.restart()
    else:
        dist.init_process_group(rank.transport)


def hopeless_call() -> _calls.LeftBehindError | None:
    """Returns the error for a call of this rank that waits for one that has left, if any."""
    if _in_use is None:
        return None
    for call, absent in _in_use.ledger.unanswered():
        exits = _in_use.ledger.exits()
        left = [rank for rank in absent if rank in exits]
        if call.kind != "collective":
            # A rank that passed may still send from a thread, and any one sender would do.
            left = left if all(rank in exits and exits[rank].failed for rank in absent) else []
        if call.rank == _in_use.rank.index and left:
            return _calls.left_behind(call, left)
    return None


def abort() -> None:
    if _in_use:
        _in_use.abort()


def end_step(left_early: bool) -> None:
    if _in_use:
        _in_use.leave_case(left_early)


def begin_step(is_case_over: bool, was_interrupted: bool) -> None:
    """Leaves the group fit for what follows, and raises for a call that no rank waited in."""
    if _in_use is None:
        return
    _in_use.ledger.catch_up()
    ending, _in_use.ledger.ending = _in_use.ledger.ending, None
    assert ending is not None
    if any(each.destroyed_world for each in ending.exits):
        if is_case_over and dist.is_initialized():  # So that every rank starts the next one.
            _in_use.abort()
            dist.destroy_process_group()
    elif was_interrupted or ending.unanswered or _in_use.is_spoilt_by(ending):
        _in_use.restart()
    if was_interrupted or any(each.failed for each in ending.exits):
        return
    for call, absent in ending.unanswered:
        if call.is_queued and call.kind == "collective" and absent:
            raise _calls.left_behind(call, absent)
    _world.check_groups(ending)
