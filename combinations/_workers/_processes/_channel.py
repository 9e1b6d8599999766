"""The one framing of messages between processes: a length, and then a pickle."""

import contextlib
import pickle
import socket
import struct
import threading
from collections.abc import Iterator

# How much to receive at once. Python would map and unmap a larger buffer for each message.
CHUNK_BYTES = 64 << 10
LENGTH = struct.Struct("!Q")


def encode(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


def take_all(received: bytearray) -> Iterator[object]:
    """Removes and yields each message that has arrived in full."""
    while len(received) >= LENGTH.size:
        end = LENGTH.size + LENGTH.unpack_from(received)[0]
        if len(received) < end:
            return
        data = received[LENGTH.size : end]
        del received[:end]
        yield pickle.loads(data)


class Channel:
    """A blocking socket on which any thread sends, and one receives.

    `send_bytes` and `recv_bytes` are what `multiprocessing.connection` needs to check a key.

    Args:
        connection: The socket.
    """

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        # Reentrant, since a finalizer or a signal handler may log while this thread holds it.
        self._sending = threading.RLock()

    def send(self, message: object) -> None:
        """Sends a `message` as a pickle."""
        self.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def send_bytes(self, data: bytes) -> None:
        """Sends `data` as one message."""
        with self._sending:
            self.socket.sendall(LENGTH.pack(len(data)) + data)

    def receive(self) -> object:
        """Returns the next message. Raises OSError if none will come."""
        return pickle.loads(self.recv_bytes())

    def recv_bytes(self, limit: int | None = None) -> bytes:
        """Returns the next message's bytes, unless there are more than `limit`."""
        (size,) = LENGTH.unpack(self.read(LENGTH.size))
        if limit is not None and size > limit:
            raise ConnectionError("it does not speak this protocol")
        return self.read(size)

    def read(self, size: int) -> bytes:
        """Returns the next `size` bytes, whatever they belong to."""
        parts = []
        while size:
            parts.append(self.socket.recv(size, socket.MSG_WAITALL))
            if not parts[-1]:
                raise ConnectionError("the connection was closed")
            size -= len(parts[-1])
        return b"".join(parts)

    def close(self) -> None:
        """Ends the connection, even while another thread waits on it."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
