"""Messages between processes, over Unix sockets in their cluster's private folder."""

from __future__ import annotations

import contextlib
import os
import socket
import time

from combinations.backend import servers

# How long a process that was just started gets to open its socket.
STARTUP_SECONDS = 60.0


class Channel(servers.Channel):
    def __del__(self) -> None:
        self.socket.close()  # Not `close`, which in a fork would end its parent's connection.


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
