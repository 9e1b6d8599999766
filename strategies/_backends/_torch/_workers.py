"""The default process group in a worker, from case to case."""

import os
import socket

import torch.distributed as dist

from combinations.backend import Task
from strategies._backends import _native
from strategies._backends._torch import _alone, _async, _calls, _mesh, _ranks, _world
from strategies._backends._torch._ledger import FileJournal, Journal
from strategies._backends._torch._ranks import Rank

__tracebackhide__ = True

_joined: _world.World | None = None
_is_in_case = False
has_aborted = False
journal_ports: list[int] = []


class _StoreJournal:
    """A journal in the group's store, which reaches every machine."""

    def __init__(self, store: dist.Store) -> None:
        self._store = dist.PrefixStore("combinations/calls", store)
        self._read = 0

    def append(self, line: bytes) -> None:
        self._store.set(str(self._store.add("length", 1)), line.decode())

    def read_new(self) -> list[bytes]:
        first, self._read = self._read + 1, self._store.add("length", 0)
        keys = [str(number) for number in range(first, self._read + 1)]
        return list(self._store.multi_get(keys)) if keys else []


def _tcp_store(host: str, port: int, is_master: bool) -> dist.Store:
    if not is_master:
        return dist.TCPStore(host, port)
    # By itself the store would listen on every interface.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family).detach()
    return dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener
    )


def join(rank: Rank, task: Task) -> None:
    global _joined
    host, _, port = _native.leader_address(task).rpartition(":")
    journal: Journal
    if task.is_launched:
        store = _tcp_store(host.strip("[]"), int(port), rank.index == 0)
        journal = _StoreJournal(store)
        journal_ports.append(int(port))
        if rank.index == 0:  # MASTER_PORT stays free, for a test that starts a group of its own.
            store.set("port", str(_alone.free_port()))
        port = store.get("port").decode()
    else:  # A file needs no port.
        store = dist.FileStore(os.path.join(task.folder, "store"))
        journal = FileJournal(os.path.join(task.folder, "calls"))
    os.environ.update(_ranks.variables(rank, int(port), task))
    _joined = _world.World(rank, store, journal)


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
