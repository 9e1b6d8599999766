"""The connection between the leader and one follower, with the workers that it carries.

At each end a relay stands for the other side of a worker's descriptors. So the leader's `Process`
and the follower's server do just what they do on one machine.
"""

import contextlib
import enum
import os
import queue
import select
import socket
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

from combinations._workers._processes._channel import Channel

# More than a socket or a pipe holds, so that one read takes all that has been written.
_READ_BYTES = 1 << 20


class Stream(enum.IntEnum):
    """A worker's descriptors, in the order in which a server takes them."""

    STATUS = 0
    CHANNEL = 1
    STACKS = 2
    OUTPUT = 4


_SOCKETS = (Stream.STATUS, Stream.CHANNEL)


class _Data(NamedTuple):
    """Bytes of one stream. None at all mean that it has ended."""

    worker: int
    stream: Stream
    data: bytes


class Link:
    """One end.

    Args:
        channel: The connection, once the key has been proved.
        on_message: Is called, in a thread, with each message, and with None after the last.
    """

    def __init__(self, channel: Channel, on_message: Callable[[object], None]) -> None:
        self._channel, self._on_message = channel, on_message
        self._relays: dict[int, _Relay] = {}
        self._lock = threading.Lock()
        self.loss = ""

    def start(self) -> None:
        threading.Thread(target=self._listen, name="combinations-link", daemon=True).start()

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # The thread that listens will say so.
            self._channel.send(message)

    def close(self) -> None:
        self._channel.close()

    def relay(
        self, worker: int, descriptors: Mapping[Stream, int], is_leader: bool, first: object = None
    ) -> None:
        """Carries a worker's streams, after the message `first`. It closes the descriptors."""
        relay = _Relay(descriptors, is_leader)
        with self._lock:
            self._relays[worker] = relay
            if self.loss:
                relay.deliver(Stream.STATUS, b"")
        if first:
            self.send(first)

        def carry() -> None:
            relay.run(lambda stream, data: self.send(_Data(worker, stream, data)))
            del self._relays[worker]

        threading.Thread(target=carry, name="combinations-relay", daemon=True).start()

    def _listen(self) -> None:
        try:
            while True:
                message = self._channel.receive()
                if not isinstance(message, _Data):
                    self._on_message(message)
                elif relay := self._relays.get(message.worker):
                    relay.deliver(message.stream, message.data)
        except Exception as error:
            with self._lock:
                self.loss = str(error) or type(error).__name__
            self.close()
            for relay in list(self._relays.values()):
                relay.deliver(Stream.STATUS, b"")
            self._on_message(None)


class _Relay:
    def __init__(self, descriptors: Mapping[Stream, int], is_leader: bool) -> None:
        self._descriptors, self._is_leader = descriptors, is_leader
        self._inbox: queue.SimpleQueue[tuple[Stream, bytes]] = queue.SimpleQueue()
        self._has_ended = False

    def deliver(self, stream: Stream, data: bytes) -> None:
        """Never waits, since a worker that does not read must not hold up the link."""
        if self._has_ended:
            return
        self._has_ended = stream == Stream.STATUS and not data
        if stream == Stream.STATUS and not self._is_leader:  # A signal overtakes a request.
            self._write(stream, data)
            if data:
                return
        self._inbox.put((stream, data))

    def run(self, send: Callable[[Stream, bytes], None]) -> None:
        """Returns when the status socket has ended in both directions."""
        writer = threading.Thread(target=self._write_all, name="combinations-relay", daemon=True)
        writer.start()
        streams = list(_SOCKETS if self._is_leader else Stream)
        while Stream.STATUS in streams:
            self._readable(streams, None)
            # What a worker printed must arrive before its reply, and that before its exit code.
            found = [(each, self._read(each)) for each in streams if self._readable([each], 0)]
            for stream, data in reversed(found):
                send(stream, data)
                if not data:
                    streams.remove(stream)
        writer.join()
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def _readable(self, streams: list[Stream], timeout: int | None) -> bool:
        poll = select.poll()
        for stream in streams:
            poll.register(self._descriptors[stream], select.POLLIN)
        return bool(poll.poll(timeout))

    def _read(self, stream: Stream) -> bytes:
        with contextlib.suppress(ConnectionError):
            return os.read(self._descriptors[stream], _READ_BYTES)
        return b""

    def _write_all(self) -> None:
        message = None
        while message != (Stream.STATUS, b""):
            self._write(*(message := self._inbox.get()))

    def _write(self, stream: Stream, data: bytes) -> None:
        descriptor = self._descriptors[stream]
        with contextlib.suppress(OSError):
            if not data and stream in _SOCKETS:
                with socket.socket(fileno=os.dup(descriptor)) as end:
                    end.setblocking(True)
                    end.shutdown(socket.SHUT_WR)
            while data:
                data = data[os.write(descriptor, data) :]
