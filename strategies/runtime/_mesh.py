"""Connects the workers of a multi-worker strategy, each to every other.

A collective sends this worker's contributions to all its peers, and waits for theirs. A thread for
each peer takes in whatever arrives, so sending never blocks for long. A wait also ends when the
peer says that nothing will come (its replicas returned, or its test ended) or its process is gone.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
import os
import pickle
import threading
from collections.abc import Sequence
from typing import NamedTuple

from combinations.backend import Task, turns
from combinations.backend.deadlocks import PeerWait, ThreadState, WaitReader, add_wait_reader
from strategies.runtime import _channels
from strategies.runtime._channels import Channel
from strategies.runtime._collectives import RETURNED, TEST_ENDED, Contribution, Position
from strategies.runtime._errors import UnavailableError

_mesh: Mesh | None = None


class _Message(NamedTuple):
    """Contributions to a collective. Without them: the end of a run, or else of the case."""

    case: int
    position: Position | None = None
    parts: list[Contribution] | None = None


class _Returns:
    """The runs that a worker has returned from, with how many collectives each one made."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, int | None], int] = {}

    def add(self, end: Position) -> None:
        self._counts[end.function, end.run] = end.index

    def never_reach(self, position: Position | None) -> bool:
        if position is None:
            return False
        return position.index >= self._counts.get((position.function, position.run), math.inf)


@dataclasses.dataclass(eq=False, repr=False)
class _Peer:
    label: str
    channel: Channel
    inbox: collections.deque[_Message] = dataclasses.field(default_factory=collections.deque)
    returns: _Returns = dataclasses.field(default_factory=_Returns)
    is_gone: bool = False


class Mesh:
    """This worker's connections. Making one waits until every worker has done so."""

    def __init__(self, task: Task) -> None:
        self.runs: collections.Counter[str] = collections.Counter()
        # Workers are reused, so each message says which test case it belongs to.
        self._case = 0
        self._exchanges = 0
        self._rank = task.rank
        self._changed = threading.Condition()
        self._returns = _Returns()
        jobs = [(job, len(task.cluster_spec.get(job, ()))) for job in ("chief", "worker")]
        labels = [f"{job}-{index}" for job, count in jobs for index in range(count)]
        try:
            channels = _connect(task, labels)
        except OSError as error:
            raise UnavailableError(
                f"{task.label} could not reach the other workers ({error}). Every worker must "
                "create the strategy."
            ) from None
        self._peers = {rank: _Peer(labels[rank], channels[rank]) for rank in sorted(channels)}
        for peer in self._peers.values():
            name = f"messages from {peer.label}"
            threading.Thread(target=self._listen, args=(peer,), name=name, daemon=True).start()

    def _listen(self, peer: _Peer) -> None:
        try:
            with contextlib.suppress(OSError):
                while True:
                    message = pickle.loads(peer.channel.recv_bytes())
                    with self._changed:
                        peer.inbox.append(message)
                        self._changed.notify_all()
        finally:
            with self._changed:
                peer.is_gone = True
                self._changed.notify_all()

    def _send(self, message: _Message) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        for peer in self._peers.values():
            with contextlib.suppress(OSError):  # A lost peer shows when it is waited for.
                peer.channel.send_bytes(data)

    def _counted(self, position: Position) -> Position:
        if position.run is not None:
            return position
        return dataclasses.replace(position, run=self.runs[position.function])

    def returned(self, position: Position) -> None:
        position = self._counted(position)
        self.runs[position.function] += 1
        self._returns.add(position)
        self._send(_Message(self._case, position))

    def exchange(self, own: list[Contribution], position: Position | None) -> list[Contribution]:
        position = position and self._counted(position)
        with turns.waiting():
            self._send(_Message(self._case, position, own))
            self._exchanges += 1
            return self._gather(own, position)

    def _gather(self, own: list[Contribution], position: Position | None) -> list[Contribution]:
        parts = {self._rank: own}
        with self._changed:
            while True:
                for rank, peer in self._peers.items():
                    if rank not in parts and (theirs := self._take(peer, position, len(own))):
                        parts[rank] = theirs
                if len(parts) > len(self._peers):
                    return [part for rank in sorted(parts) for part in parts[rank]]
                self._changed.wait()

    def _take(
        self, peer: _Peer, position: Position | None, count: int
    ) -> list[Contribution] | None:
        """Returns what a peer's `count` replicas did at `position`, or None if it is too soon."""
        while not peer.returns.never_reach(position):
            if not peer.inbox:
                if peer.is_gone:
                    raise UnavailableError(
                        f"{peer.label} is unavailable: its process ended while this worker "
                        "waited for it in a collective."
                    )
                return None
            message = peer.inbox[0]
            if message.case > self._case or message == _Message(self._case):
                return [Contribution(TEST_ENDED)] * count
            peer.inbox.popleft()
            if message.case < self._case:
                continue
            if message.parts is None:
                assert message.position
                peer.returns.add(message.position)
            elif not self._returns.never_reach(message.position):  # Else the peer had its error.
                return message.parts
        return [Contribution(RETURNED)] * count

    def end_case(self) -> None:
        self._send(_Message(self._case))
        with self._changed:
            self._case += 1
            self.runs.clear()
            self._returns = _Returns()
            for peer in self._peers.values():
                peer.returns = _Returns()
                peer.inbox = collections.deque(x for x in peer.inbox if x.case >= self._case)

    @property
    def is_broken(self) -> bool:
        return any(peer.is_gone and not peer.inbox for peer in self._peers.values())

    def hang_up(self) -> None:
        for peer in self._peers.values():
            peer.channel.close()


class _MeshReader(WaitReader):
    def is_background(self, thread: ThreadState) -> bool:
        return bool(thread.frame_of(Mesh._listen) and thread.frame_of(Channel.recv_bytes))

    def wait_of(self, thread: ThreadState, threads: Sequence[ThreadState]) -> PeerWait | None:
        frame = thread.frame_of(Mesh._gather)
        if frame is None or not thread.frame_of(threading.Condition.wait):
            return None
        mesh, own, parts = (frame.f_locals[name] for name in ("self", "own", "parts"))
        absent = tuple(rank for rank in mesh._peers if rank not in parts)
        return PeerWait(str(own[0].call), absent, serial=mesh._exchanges)


add_wait_reader(_MeshReader())


def _connect(task: Task, labels: list[str]) -> dict[int, Channel]:
    """Dials the workers before this one, and is dialled by those after it."""
    paths = [os.path.join(task.folder, f"{label}.mesh") for label in labels]
    channels = {}
    with _channels.listen(paths[task.rank]) as listener:
        listener.settimeout(_channels.STARTUP_SECONDS)
        for rank in range(task.rank):
            channels[rank] = _channels.connect(paths[rank], _channels.STARTUP_SECONDS)
            channels[rank].send_bytes(b"%d" % task.rank)
        while len(channels) < len(labels) - 1:
            channel = Channel(listener.accept()[0])
            channels[int(channel.recv_bytes())] = channel
    return channels


def of(task: Task) -> Mesh:
    """Returns this process's mesh. After a peer was lost, it connects anew, to its replacement."""
    global _mesh
    if _mesh and _mesh.is_broken:
        _mesh.hang_up()
        _mesh = None
    _mesh = _mesh or Mesh(task)
    return _mesh


def end_case() -> None:
    """Tells the peers, if there are any, that this worker's test makes no more collectives."""
    if _mesh:
        _mesh.end_case()
