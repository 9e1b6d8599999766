"""The parent's handle on one worker. No call here waits for ever, whatever the worker does."""

import collections
import contextlib
import os
import select
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from combinations._adapters._task import Task
from combinations._run._clock import Clock
from combinations._workers._processes import _channel, _servers, _worker
from combinations._workers._processes._messages import (
    Answer,
    Notice,
    Probe,
    Probed,
    Question,
    Reply,
)

_SHOWN_OUTPUT_BYTES = 16_000
_MAX_LOG_BYTES = 64 << 20
_KILL_SECONDS = 5.0
_STACK_SECONDS = 0.5
# macOS can lose a descriptor that its sender closes before the receiver has it.
_AWAITS_RECEIPT = sys.platform == "darwin"

# The descriptors that a worker is to have as its stdin, stdout and stderr.
Terminal = tuple[int, int, int]


class Asker(NamedTuple):
    """A worker's `Question`, as a service gets it. It may be answered at any later time."""

    worker: "Process"
    serial: int

    def answer(self, value: object = None) -> None:
        self.worker.send(Answer(self.serial, value))


class Process:
    """A worker.

    Args:
        source: What starts it.
        order: How.
        task: Who it is.
        serial: Tells its files from those of the group's other workers.
        terminal: As in `Group.start`.
        services: What answers its questions, by class. One that is missing is made.

    Attributes:
        pid: Its id, once the server has started it.
        exit_code: Once it has ended; negative for a signal.
        loss: What became of it, if it ended only because its server did.
        must_tear_down: Whether it has changed a user's file, and is to be spared to put that back.
        on_close: What to call when it has ended and is let go.
        probed: Its last answer to `probe`.
        inbox: What it has said, and the caller has not yet taken.
    """

    def __init__(
        self,
        source: _servers.Source,
        order: _servers.Order,
        task: Task,
        serial: int,
        terminal: Terminal | None,
        services: dict[type, object],
    ) -> None:
        self.task = task
        self.pid: int | None = None
        self.exit_code: int | None = None
        self.inbox: collections.deque[Notice | Reply] = collections.deque()
        self._stack_path = os.path.join(task.folder, f"{serial}.stack")
        self.loss = ""
        self.must_tear_down = False
        self.on_close: list[Callable[[], None]] = []
        self.probed = Probed(0, None)
        self._source, self._services = source, services
        self._unsent = bytearray()
        self._received = bytearray()
        self._status_text = b""
        self._trimmed_tail = b""
        self._trimmed_bytes = 0
        self._lines_end = 0
        self._is_open = True
        with contextlib.ExitStack() as own, contextlib.ExitStack() as theirs:
            # A file, not a pipe: it never fills up, and keeps the last words of a killed worker.
            self.log = own.enter_context(open(os.path.join(task.folder, f"{serial}.log"), "a+b", 0))
            self._socket, their_channel = _socket_pair(own, theirs)
            self._status, their_status = _socket_pair(own, theirs)
            self._socket.setblocking(False)
            if terminal is None:
                nothing = theirs.enter_context(open(os.devnull, "rb", 0))
                terminal = (nothing.fileno(), self.log.fileno(), self.log.fileno())
            elif os.isatty(terminal[0]):
                _keep_terminal_modes(terminal[0], own)
            stack_file = theirs.enter_context(open(self._stack_path, "ab", 0))
            source.send(
                order, [x.fileno() for x in (their_status, their_channel, stack_file)] + [*terminal]
            )
            if _AWAITS_RECEIPT:
                wait_until([self], lambda: self.pid, _KILL_SECONDS)
            self._release = own.pop_all().close

    @property
    def has_ended(self) -> bool:
        return self.exit_code is not None

    def describe_exit(self) -> str:
        assert self.exit_code is not None
        if self.loss:
            return self.loss.strip()
        if self.exit_code >= 0:
            return f"exited with code {self.exit_code}"
        names = {each.value: each.name for each in signal.Signals}
        return f"was killed by {names.get(-self.exit_code, f'signal {-self.exit_code}')}"

    def send(self, message: object) -> None:
        if not self.has_ended:
            self._unsent += _channel.encode(message)
            self._write()

    def probe(self, serial: int, has_finished: bool, seconds_left: float) -> None:
        self.send(Probe(serial, has_finished, seconds_left))

    def _write(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:  # It has ended, and the server will say how.
            self._unsent.clear()

    def _read(self) -> None:
        while self._is_open:
            try:
                data = self._socket.recv(_channel.CHUNK_BYTES)
            except BlockingIOError:
                break
            except ConnectionError:
                data = b""
            self._received += data
            self._is_open = bool(data)
            if len(data) < _channel.CHUNK_BYTES and not self.has_ended:
                break
        for message in _channel.take_all(self._received):
            match message:
                case Probed():
                    self.probed = message
                case Question(serial, kind, method, args):
                    service = self._services.get(kind) or self._services.setdefault(kind, kind())
                    getattr(service, method)(Asker(self, serial), *args)
                case Notice() | Reply():
                    self.inbox.append(message)

    def _read_status(self) -> None:
        try:
            data = self._status.recv(64)
        except ConnectionError:
            data = b""
        self._status_text += data
        numbers = [int(line) for line in self._status_text.split(b"\n")[:-1]]
        if numbers:
            self.pid = numbers[0]
        if len(numbers) > 1:
            self.exit_code = numbers[1]
        elif not data:
            self.loss, self.exit_code = self._source.after_loss(self.pid), -signal.SIGKILL
        if self.has_ended:
            self._read()

    def handlers(self) -> list[tuple[int, int, Callable[[], None]]]:
        """Returns each descriptor to wait on, with its events and what to do on them."""
        if self.has_ended:
            return []
        handlers = [(self._status.fileno(), select.POLLIN, self._read_status)]
        if self._is_open:
            events = select.POLLIN | (select.POLLOUT if self._unsent else 0)
            handlers.append((self._socket.fileno(), events, self._exchange))
        return handlers

    def _exchange(self) -> None:
        if self._unsent:
            self._write()
        self._read()

    def signal(self, number: int) -> None:
        """Has the server send it. The server reaps it too, so its id cannot have been reused."""
        if not self.has_ended:
            with contextlib.suppress(OSError):
                self._status.send(bytes([number]))

    def dismiss(self) -> None:
        """Has the server kill it."""
        if not self.has_ended:
            with contextlib.suppress(OSError):
                self._status.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._release()
        while self.on_close:
            self.on_close.pop()()

    def _tail(self) -> tuple[bytes, int]:
        size = os.fstat(self.log.fileno()).st_size
        if size == 0:
            return self._trimmed_tail, self._trimmed_bytes
        start = max(0, size - _SHOWN_OUTPUT_BYTES)
        tail = self._trimmed_tail + os.pread(self.log.fileno(), _SHOWN_OUTPUT_BYTES, start)
        return tail[-_SHOWN_OUTPUT_BYTES:], size + self._trimmed_bytes

    def output(self) -> str:
        """Returns the end of what it has printed since `forget_output`."""
        tail, size = self._tail()
        left_out = f"[{size - len(tail):,} earlier bytes left out]\n" if size > len(tail) else ""
        return left_out + tail.decode(errors="replace")

    def new_lines(self) -> list[str]:
        """Returns the whole lines that it has printed since the last call, without their ends.

        Once it has ended, a last unfinished line counts too. Call this before `trim_output`.
        """
        size = os.fstat(self.log.fileno()).st_size
        data = os.pread(self.log.fileno(), max(0, size - self._lines_end), self._lines_end)
        if not self.has_ended:
            data = data[: data.rfind(b"\n") + 1]
        self._lines_end += len(data)
        return [line.decode(errors="replace") for line in data.splitlines()]

    def trim_output(self) -> None:
        """Keeps a worker that prints without end from filling the disk."""
        if os.fstat(self.log.fileno()).st_size > _MAX_LOG_BYTES:
            self._trimmed_tail, self._trimmed_bytes = self._tail()
            self._empty_log()

    def forget_output(self) -> None:
        self._trimmed_tail, self._trimmed_bytes = b"", 0
        self._empty_log()

    def _empty_log(self) -> None:
        if os.fstat(self.log.fileno()).st_size:  # Far quicker than to truncate an empty file.
            self.log.truncate(0)
        self._lines_end = 0


def _socket_pair(
    own: contextlib.ExitStack, theirs: contextlib.ExitStack
) -> tuple[socket.socket, socket.socket]:
    first, second = socket.socketpair()
    return own.enter_context(first), theirs.enter_context(second)


def _keep_terminal_modes(descriptor: int, exits: contextlib.ExitStack) -> None:
    """Has `exits` restore them: a debugger that is killed at its prompt leaves the echo off."""
    import termios  # Not on Windows, where this module must still import.

    def restore() -> None:
        with contextlib.suppress(termios.error):  # The terminal may be gone.
            if termios.tcgetattr(own) != modes:
                termios.tcsetattr(own, termios.TCSANOW, modes)

    own = os.dup(descriptor)
    exits.callback(os.close, own)
    modes = termios.tcgetattr(own)
    exits.callback(restore)


def pump(processes: Sequence[Process], seconds: float) -> None:
    """Waits until any of the processes says something or ends, for `seconds` at most."""
    poll = select.poll()
    actions = {}
    for process in processes:
        for descriptor, events, action in process.handlers():
            poll.register(descriptor, events)
            actions[descriptor] = action
    for descriptor, _ in poll.poll(max(0.0, min(seconds, 1.0)) * 1000):
        actions[descriptor]()


def wait_until(
    processes: Sequence[Process], done: Callable[[], object], seconds: float, step: float = 1.0
) -> bool:
    deadline = Clock.monotonic() + seconds
    while not done():
        if (left := deadline - Clock.monotonic()) <= 0:
            return False
        pump(processes, min(left, step))
    return True


def kill(processes: Sequence[Process]) -> None:
    """Ends the processes, and waits for those that have started."""
    for process in processes:
        process.dismiss()
    pump(processes, 0)
    wait_until(processes, lambda: all(p.has_ended or not p.pid for p in processes), _KILL_SECONDS)


def stacks(processes: Sequence[Process]) -> list[str]:
    """Returns where each thread of each process stands, even if it is stopped or in C code."""

    def read(process: Process) -> str:
        with (
            contextlib.suppress(FileNotFoundError),
            open(process._stack_path, errors="replace") as f,
        ):
            return f.read()
        return ""

    for process in processes:
        process.signal(getattr(signal, _worker.STACK_SIGNAL))
        process.signal(signal.SIGCONT)
    deadline = Clock.monotonic() + _STACK_SECONDS
    before, texts = None, [""] * len(processes)
    while Clock.monotonic() < deadline and (texts != before or not all(texts)):
        Clock.sleep(0.01)
        before, texts = texts, [read(process) for process in processes]
    return [text or "It did not answer the request for its stack.\n" for text in texts]
