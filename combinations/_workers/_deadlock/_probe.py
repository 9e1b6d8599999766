"""Carries the parent's request for a snapshot to a worker, and the answer back.

The request goes through a named pipe and the answer is a file, both in the cluster's private
folder. So the parent holds no descriptor for them, and neither side ever waits for the other.
"""

import _thread
import contextlib
import os
import signal
import struct
from collections.abc import Callable
from os import close, read, rename, write
from os import open as open_descriptor
from pickle import dumps, loads

from combinations._workers._deadlock import _snapshot
from combinations._workers._deadlock._snapshot import Snapshot

# A serial number, and the arguments of `snapshot.take`.
_REQUEST = struct.Struct("Q?d")
# The serial number that asks for no snapshot, but for these to be called.
_UNWIND = 0
on_unwind: list[Callable[[], None]] = []


def _pipe_path(folder: str, pid: int) -> str:
    return os.path.join(folder, f"{pid}.probe")


def _answer(path: str, serial: int, has_finished: bool, seconds_left: float) -> None:
    try:
        data = dumps((serial, _snapshot.take(has_finished, seconds_left)))
    except Exception:  # The threads change while they are read. That is not a still worker.
        data = dumps((serial, None))
    descriptor = open_descriptor(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        write(descriptor, data)
    finally:
        close(descriptor)
    rename(f"{path}.new", f"{path}.answer")


def _serve(path: str, pipe: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    with contextlib.suppress(OSError):  # The folder is gone, or a test closed the descriptor.
        while True:
            serial, *arguments = _REQUEST.unpack(read(pipe, _REQUEST.size))
            if serial == _UNWIND:
                _unwind()
            else:
                _answer(path, serial, *arguments)


def _unwind() -> None:
    for function in on_unwind:
        with contextlib.suppress(Exception):  # The parent then stops this worker, and says so.
            function()


def start(folder: str) -> None:
    """In a worker: answers requests from now on. `folder` is that of its task."""
    path = _pipe_path(folder, os.getpid())
    os.mkfifo(path, 0o600)
    # Open for writing too, or a read would not block between requests. Not a `threading.Thread`,
    # which a test that counts its threads would see.
    _thread.start_new_thread(_serve, (path, os.open(path, os.O_RDWR)))


def ask(folder: str, pid: int, serial: int, has_finished: bool, seconds_left: float) -> bool:
    """In the parent: requests a snapshot, and returns whether the worker listens."""
    try:
        pipe = os.open(_pipe_path(folder, pid), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, _REQUEST.pack(serial, has_finished, seconds_left))
        finally:
            os.close(pipe)
    except OSError:
        return False
    return True


def ask_to_unwind(folder: str, pid: int) -> None:
    """In the parent: has a worker give up the wait that it is stuck in."""
    ask(folder, pid, _UNWIND, False, 0.0)


def answer(folder: str, pid: int) -> tuple[int, Snapshot | None]:
    """In the parent: returns the serial of the last request that was answered, and the answer."""
    try:
        with open(f"{_pipe_path(folder, pid)}.answer", "rb") as file:
            return loads(file.read())  # type: ignore[no-any-return]
    except OSError:
        return 0, None
