"""A worker's end of the channel to its parent.

A thread reads all that comes, so the parent gets an answer even while the test is stuck. Nothing
here touches a file or the network, which a test may have faked.
"""

import _thread
import contextlib
import itertools
import os
import queue
import select
import signal
import socket
import sys
from collections.abc import Callable

from combinations._run._clock import Clock
from combinations._workers._deadlock import _snapshot
from combinations._workers._processes._channel import Channel
from combinations._workers._processes._messages import (
    Answer,
    Notice,
    Probe,
    Probed,
    Question,
    Reply,
    Unwind,
)

_TICK_SECONDS = 0.05

# The listening thread calls these: when the parent says so, and often while a request is in hand.
on_unwind: list[Callable[[], None]] = []
on_tick: list[Callable[[], None]] = []

_channel: Channel
_pid = 0
_is_idle = False
_inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
_awaited: dict[int, queue.SimpleQueue[object]] = {}
_serials = itertools.count()


def connect(descriptor: int) -> None:
    global _channel, _pid
    _channel, _pid = Channel(socket.socket(fileno=descriptor)), os.getpid()
    _channel.socket.set_inheritable(False)
    _channel.socket.setblocking(True)
    # Not a `threading.Thread`, which a test that counts its threads would see.
    _thread.start_new_thread(_listen, ())


def is_connected() -> bool:
    """Returns whether this is a worker, and not the main process or a fork that a test made."""
    return os.getpid() == _pid


def receive() -> object:
    """Returns the next message for the main thread, or None if the parent has gone."""
    global _is_idle
    _is_idle = _inbox.empty()
    return _inbox.get()


def send(message: Notice | Reply) -> None:
    if is_connected():
        flush()
        _channel.send(message)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(ValueError, OSError):  # A test may have closed it.
            stream.flush()


def ask(service: type, method: str, *args: object) -> queue.SimpleQueue[object]:
    """Calls a method of one of the parent's services. Returns the queue that gets its answer."""
    if not is_connected():
        raise RuntimeError("Only a worker can do this, and not a process that it has started.")
    serial = next(_serials)
    answer = _awaited[serial] = queue.SimpleQueue()
    _channel.send(Question(serial, service, method, args))
    return answer


def tell(service: type, method: str, *args: object) -> None:
    """As `ask`, for a method that gives no answer."""
    if is_connected():
        _channel.send(Question(-1, service, method, args))


def _listen() -> None:
    global _is_idle
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    poll = select.poll()
    poll.register(_channel.socket, select.POLLIN)
    due = 0.0
    try:
        while True:
            # By the clock, since a stream of short cases leaves no pause between messages.
            while on_tick and due:
                left = due - Clock.monotonic()
                if left > 0 and poll.poll(1000 * left):
                    break
                due = 0.0 if _is_idle else Clock.monotonic() + _TICK_SECONDS
                _call(on_tick)
            match message := _channel.receive():
                case Probe():
                    _channel.send(Probed(message.serial, _look(message)))
                case Unwind():
                    _call(on_unwind)
                case Answer():
                    _awaited.pop(message.serial).put(message.value)
                case _:
                    _is_idle, due = False, due or Clock.monotonic() + _TICK_SECONDS
                    _inbox.put(message)
    except OSError:
        pass
    finally:
        _inbox.put(None)


def _look(probe: Probe) -> _snapshot.Snapshot | None:
    with contextlib.suppress(Exception):  # Threads that change while they are read are not still.
        return _snapshot.take(probe.has_finished, probe.seconds_left)
    return None


def _call(functions: list[Callable[[], None]]) -> None:
    for function in functions:
        with contextlib.suppress(Exception):  # This thread must go on listening.
            function()
