"""Carries messages between ranks, through rank 0 and apart from any framework's own network."""

import contextlib
import os
import pickle
import socket
import struct
import threading
from collections.abc import Callable, Hashable, Mapping
from time import monotonic  # Bound now, since tests mock the clock.
from typing import Any

from combinations._run._stacks import OWN_THREAD

_LENGTH = struct.Struct("!Q")
_LOST = "lost"


def send(connection: socket.socket, data: bytes) -> None:
    connection.sendall(_LENGTH.pack(len(data)))
    connection.sendall(data)


def receive(connection: socket.socket, max_bytes: float = float("inf")) -> bytearray:
    """Returns the next message. Raises OSError if none will come."""
    (size,) = _LENGTH.unpack(_read(connection, _LENGTH.size))
    if size > max_bytes:
        raise ConnectionError("it does not speak this protocol")
    return _read(connection, size)


def _read(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise ConnectionError("the connection was closed")
        rest = rest[count:]
    return data


class Link:
    """A board on which each rank posts values under topics, and sees what the others have posted.

    Args:
        rank: This rank.
        count: How many there are.
        connections: By rank. Rank 0 has one to each other rank, and those have one to it.

    Attributes:
        lost: What became of each rank that will post no more.
        bytes_received: So that a look at all the process's traffic can leave this out.
    """

    def __init__(self, rank: int, count: int, connections: Mapping[int, socket.socket]) -> None:
        self.rank, self.count = rank, count
        self.lost: dict[int, str] = {}
        self.bytes_received = 0
        self._connections = dict(connections)
        self._sending = {peer: threading.Lock() for peer in connections}
        self._board: dict[Hashable, dict[int, Any]] = {}
        self._changed = threading.Condition()
        for peer, connection in connections.items():
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.listen, args=[peer], name=OWN_THREAD, daemon=True).start()
        if os.name == "posix":  # A child that held them open would hide this rank's death.
            os.register_at_fork(after_in_child=self._close_in_child)

    def _close_in_child(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def post(self, topic: Hashable, value: Any, *, to_rank_0: bool = False) -> None:
        """Shows a value to every rank, or to rank 0 alone."""
        if self.rank or not to_rank_0:
            self._send(pickle.dumps((topic, self.rank, value, to_rank_0)), self.rank)
        self._put(topic, self.rank, value)

    def posted(self, topic: Hashable) -> dict[int, Any]:
        """Returns what each rank has posted so far."""
        with self._changed:
            return dict(sorted(self._board.get(topic, {}).items()))

    def discard(self, topic: Hashable) -> None:
        with self._changed:
            self._board.pop(topic, None)

    def wait(
        self, topic: Hashable, seconds: float, is_excused: Callable[[int], bool] = lambda _: False
    ) -> list[int]:
        """Waits until each rank has posted, is lost or is excused. Returns any that are late."""
        deadline = monotonic() + seconds
        with self._changed:
            while True:
                settled = self._board.get(topic, {}).keys() | self.lost.keys()
                late = [r for r in range(self.count) if r not in settled and not is_excused(r)]
                if not late or monotonic() >= deadline:
                    return late
                self._changed.wait(min(1.0, deadline - monotonic()))

    def give_up_on(self, rank: int, reason: str) -> None:
        """Takes a rank for lost, and tells the others."""
        if rank in self.lost:
            return
        self._put(_LOST, rank, reason)
        if rank in self._connections:
            with contextlib.suppress(OSError):
                self._connections[rank].shutdown(socket.SHUT_RDWR)
        self._send(pickle.dumps((_LOST, rank, reason, False)), rank)
        if rank == 0:
            for other in set(range(self.count)) - {self.rank}:
                self._put(_LOST, other, "out of reach, without rank 0")

    def _put(self, topic: Hashable, rank: int, value: Any) -> None:
        with self._changed:
            if topic == _LOST:
                self.lost = {rank: value, **self.lost}  # A copy, for threads that read it.
            else:
                self._board.setdefault(topic, {})[rank] = value
            self._changed.notify_all()

    def _send(self, data: bytes | bytearray, but_not_to: int) -> None:
        for peer, connection in self._connections.items():
            if peer != but_not_to and peer not in self.lost:
                # The thread that listens to a broken connection reports it.
                with self._sending[peer], contextlib.suppress(OSError):
                    send(connection, bytes(data))

    def listen(self, peer: int) -> None:
        """Runs in a thread for each connection."""
        try:
            while True:
                data = receive(self._connections[peer])
                topic, rank, value, to_rank_0 = pickle.loads(data)
                if self.rank == 0 and not to_rank_0:  # First, since this rank may then exit.
                    self._send(data, peer)
                with self._changed:
                    self.bytes_received += _LENGTH.size + len(data)
                    self._put(topic, rank, value)
        except (OSError, pickle.UnpicklingError):
            self.give_up_on(peer, "its process ended, or its machine cannot be reached")
