"""A worker's life: it takes a request, calls the function, and replies."""

import atexit
import contextlib
import faulthandler
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from combinations._adapters import _task
from combinations._run import _outcome
from combinations._run._outcome import Outcome
from combinations._run._state import STATE
from combinations._workers._deadlock import _probe
from combinations._workers._processes import _context, _line_coverage, _messages, _process
from combinations._workers._processes._messages import Notice, Reply, Request

_channel: socket.socket
_pid = 0
_received = bytearray()
# Reentrant, since a finalizer or a signal handler may log while this thread holds it.
_sending = threading.RLock()
# What `begin` returns: the parent does not wait for it.
_NO_REPLY = object()


def begin(
    own: _task.Task, variables: Mapping[str, str], stack_path: str, coverage: dict[str, Any] | None
) -> object:
    """The first call in each worker."""
    _task.become(own)
    _context.own_variables.update(variables)
    os.environ.update(variables)
    stack_file = os.open(stack_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.register(getattr(signal, _process.STACK_SIGNAL), stack_file)
    faulthandler.enable()
    _probe.start(own.folder)
    if "numpy.random" in sys.modules:  # `random` reseeds itself after a fork; NumPy does not.
        sys.modules["numpy.random"].seed()
    if coverage:
        _line_coverage.start(coverage)
    return _NO_REPLY


def notify(*outcomes: Outcome) -> None:
    """Tells the parent at once, ahead of the reply."""
    tell(Notice(outcomes))


def tell(notice: Notice) -> None:
    if os.getpid() == _pid:  # A test's own fork must not write into its parent's channel.
        _send(notice)


def pause(reply: Reply) -> Any:
    """Answers the request in hand, then serves others until one calls `resume`.

    That request becomes the one in hand, and its value is returned. So a function can span several
    requests, as a pytest session and a test's three phases do.
    """
    _reply(reply)
    return _serve().value


class _Resumption(NamedTuple):
    value: Any


def resume(value: Any = None) -> _Resumption:
    """What the parent calls to end the innermost `pause`."""
    return _Resumption(value)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(ValueError, OSError):  # A test may have closed it.
            stream.flush()


def _send(message: Notice | Reply) -> None:
    _flush()
    data = _messages.encode(message)
    with _sending:
        _channel.sendall(data)


def _answer(request: Request) -> Any:
    try:
        if request.context:
            request.context.apply_before_imports()
        request.call.import_modules()
        if request.context:
            request.context.apply_after_imports()
        function, args = request.call.open()
        return function(*args)
    except BaseException as error:
        return Reply((_outcome.of_exception(error),))


def leave(code: int) -> NoReturn:
    """Exits as a program would, but waits for no thread: one of them may never end."""
    atexit._run_exitfuncs()
    _flush()
    os._exit(code)


def _reply(reply: Reply) -> None:
    if os.getpid() != _pid:  # A test forked, and its child has come back here.
        os._exit(0)
    notes = tuple(STATE.take_notes())
    _send(reply._replace(coverage=_line_coverage.measured(), notes=notes))


def _serve() -> _Resumption:
    while True:
        while (request := _messages.take(_received)) is None:
            data = _channel.recv(_messages.CHUNK_BYTES)
            if not data:
                leave(0)
            _received.extend(data)
        answer = _answer(request)
        if isinstance(answer, _Resumption):
            return answer
        if answer is not _NO_REPLY:
            _reply(answer if isinstance(answer, Reply) else Reply())
        if request.last:
            leave(0)


def main(descriptor: str) -> NoReturn:
    global _channel, _pid
    _pid = os.getpid()
    _channel = socket.socket(fileno=int(descriptor))
    _channel.set_inheritable(False)
    _channel.setblocking(True)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        _serve()
    except BaseException:
        traceback.print_exc()
    leave(1)
