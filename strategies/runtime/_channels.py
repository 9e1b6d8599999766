"""Messages between processes, over Unix sockets in their cluster's private folder."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import threading
import time

_LENGTH = struct.Struct("!Q")
# How long a process that was just started gets to open its socket.
STARTUP_SECONDS = 60.0


class Channel:
    """A connection that carries whole messages. If the other end is gone, it raises OSError."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._reader = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: bytes) -> None:
        with self._sending:
            self._socket.sendall(_LENGTH.pack(len(message)) + message)

    def receive(self) -> bytes:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return self._read(length)

    def _read(self, length: int) -> bytes:
        data = self._reader.read(length)
        if len(data) < length:
            raise ConnectionResetError("The connection was closed.")
        return data

    def hang_up(self) -> None:
        """Ends the connection for both sides, and wakes a thread that is receiving."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    __del__ = close


def listen(path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)  # Left by a task that this one replaces.
    return socket.create_server(path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)


def connect(path: str, patience: float = 0.0) -> Channel:
    """Connects, and for `patience` seconds retries while nothing listens there yet."""
    deadline = time.monotonic() + patience
    while True:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(path)
            return Channel(connection)
        except OSError:
            connection.close()
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.0005)
