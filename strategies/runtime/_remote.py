"""Calls a function in another task's process: both ends of that."""

from __future__ import annotations

import collections
import contextlib
import os
import pickle
import socket
import threading
import traceback
from collections.abc import Callable
from typing import Any

from combinations.backend import servers
from strategies.runtime import _channels, _resources
from strategies.runtime._channels import Channel
from strategies.runtime._errors import UnavailableError


class RemoteTraceback(Exception):
    """Where in another task an exception came from. It is shown as that exception's cause."""


def pack(value: Any) -> bytes:
    """Pickles for another task, where variables arrive as references."""
    token = _resources.sending.set(True)
    try:
        return servers.dumps(value)
    finally:
        _resources.sending.reset(token)


def _address(folder: str, job: str, index: int) -> str:
    return os.path.join(folder, f"{job}-{index}.runtime")


class RemoteTask:
    """A process that serves calls. Any number of threads may call it at once.

    Attributes:
        unused: Keys of state there that nothing refers to now. The next call frees it.
    """

    def __init__(self, folder: str, job: str, index: int) -> None:
        self._identity = (folder, job, index)
        self.label = f"{job}-{index}"
        self.address = _address(folder, job, index)
        self.unused: collections.deque[str] = collections.deque()
        self._idle: collections.deque[Channel] = collections.deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared, self._identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteTask) and other.address == self.address

    def __hash__(self) -> int:
        return hash(self.address)

    def wait_until_serving(self) -> None:
        try:
            self._idle.append(_channels.connect(self.address, _channels.STARTUP_SECONDS))
        except OSError as error:
            raise UnavailableError(f"Task {self.label} did not start serving: {error}") from None

    def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        return self.call_packed(pack((fn, args)))

    def call_packed(self, request: bytes) -> Any:
        """Returns the result of a packed function and its arguments, or raises its exception."""
        try:
            channel = _take(self._idle) or _channels.connect(self.address)
            channel.send_bytes(" ".join(iter(lambda: _take(self.unused), None)).encode())
            channel.send_bytes(request)
            reply = channel.recv_bytes()
        except OSError as error:
            raise UnavailableError(
                f"Task {self.label} is unavailable: its process has ended ({error})."
            ) from None
        self._idle.append(channel)
        result, stack = pickle.loads(reply)
        if stack:
            raise result from RemoteTraceback(f"In task {self.label}:\n{stack}")
        return result


def _take(items: collections.deque[Any]) -> Any:
    try:
        return items.popleft()
    except IndexError:
        return None


_tasks_heard_of: dict[tuple[str, str, int], RemoteTask] = {}


def _shared(folder: str, job: str, index: int) -> RemoteTask:
    """Returns one object for each task, so that calls which name it reuse its connections."""
    return _tasks_heard_of.setdefault((folder, job, index), RemoteTask(folder, job, index))


def _answer(request: bytes) -> bytes:
    try:
        fn, args = pickle.loads(request)
        return pack((fn(*args), None))
    except BaseException as error:
        stack = traceback.format_exc()
        with contextlib.suppress(Exception):
            pickle.loads(reply := pack((error, stack)))
            return reply
        # The exception itself does not survive pickling.
        return pack((RuntimeError(f"{type(error).__name__}: {error}"), stack))


def _converse(channel: Channel) -> None:
    with contextlib.suppress(OSError), contextlib.closing(channel):
        while True:
            _resources.free(channel.recv_bytes().decode().split())
            channel.send_bytes(_answer(channel.recv_bytes()))


def _accept(listener: socket.socket) -> None:
    while True:
        channel = Channel(listener.accept()[0])
        threading.Thread(target=_converse, args=(channel,), daemon=True).start()


def serve(folder: str, job: str, index: int) -> threading.Thread:
    """Starts to answer calls as that task, in the background and for the life of this process."""
    listener = _channels.listen(_address(folder, job, index))
    thread = threading.Thread(target=_accept, args=(listener,), name="runtime server", daemon=True)
    thread.start()
    return thread
