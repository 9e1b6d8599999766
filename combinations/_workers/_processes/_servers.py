"""Starts the servers from which workers come, and stops them when the program ends."""

import atexit
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from combinations._workers._processes import _channel, _context, _payload

# On macOS, system libraries make a fork unsafe even in a process that has only imported them.
FORKS = sys.platform == "linux"

# Socket paths end at about 104 bytes, and a backend needs some of them.
_LONGEST_TEMP_FOLDER = 40
_STOP_SECONDS = 0.5
# Modules are never garbage, and to search them slows the imports.
_BOOTSTRAP = (
    "import gc; gc.disable(); import importlib, json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "main = importlib.import_module(sys.argv[2]).main; gc.freeze(); gc.enable(); main(sys.argv[3])"
)


class NotInitializedError(RuntimeError):
    """Workers cannot be started from here."""


class Kind(NamedTuple):
    """Which server: forks share its backend, its hash seed and the `preload` option's modules."""

    backend_name: str | None
    hash_seed: int | None
    preload: tuple[str, ...] = ()


class ServerSettings(NamedTuple):
    """What a server is told: `control` is its end of the socket on which orders come."""

    parent: int
    control: int
    folder: str


class Order(NamedTuple):
    """Asks a server to import modules and then, if descriptors come with it, to start a worker.

    Attributes:
        preload: The modules.
        asked: More of them, which the user has named and which may be unfit for a fork.
        adapter: The "module:name" of the backend that can tell.
        spawns: Whether the worker is a new interpreter, and not a fork of the server.
        hash_seed: That interpreter's.
        variables: How its environment is to differ from the server's. None removes one.
    """

    preload: Sequence[str] = ()
    asked: Sequence[str] = ()
    adapter: str | None = None
    spawns: bool = False
    hash_seed: int | None = None
    variables: Mapping[str, str | None] = {}

    def __repr__(self) -> str:
        return "Order(...)"  # The environment holds secrets.


class Source(Protocol):
    """Where a worker comes from: a server on this machine, or one that a launcher's rank hosts."""

    def send(self, order: Order, descriptors: Sequence[int] = ()) -> None:
        """`_server` says what the descriptors are. The caller may close them afterwards."""

    def after_loss(self, pid: int | None) -> str:
        """Called for a worker whose server has gone. Ends it, and returns what became of it."""


def command(module_name: str) -> list[str]:
    """Returns the command that calls a module's `main`, less the argument for it."""
    path = json.dumps([os.path.abspath(entry) for entry in sys.path])
    optimize = ["-O"] * sys.flags.optimize
    return [sys.executable, *optimize, "-c", _BOOTSTRAP, path, module_name]


def with_hash_seed(variables: Mapping[str, str], seed: int | None) -> dict[str, str]:
    return {**variables, **({} if seed is None else {"PYTHONHASHSEED": str(seed % 2**32)})}


def kill_group(pid: int) -> None:
    """Kills what is left of a worker's process group, which holds whatever it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _occupy_standard_descriptors() -> None:
    """If stdin, stdout or stderr is closed, the next socket would get its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _remove_if_own(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


class Server:
    """The parent's end of a server.

    Attributes:
        folder: Its private folder, which it removes when it ends.
    """

    def __init__(self, hash_seed: int | None, is_early: bool) -> None:
        _occupy_standard_descriptors()
        _context.changed_variables()  # It inherits these, and its workers must hear if they revert.
        self._early_variables = _variables() if is_early else None
        self._has_served = False
        self._sending = threading.Lock()
        short_enough = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_FOLDER
        with contextlib.ExitStack() as undo:
            folder = tempfile.mkdtemp(prefix="workers-", dir=None if short_enough else "/tmp")
            self.folder = os.path.realpath(folder)
            undo.callback(_remove_if_own, self.folder, os.getpid())
            self._log = undo.enter_context(tempfile.TemporaryFile(dir=self.folder))
            self._control, theirs = socket.socketpair()
            undo.enter_context(self._control)
            self._control.setblocking(True)  # Whatever default timeout a test has set.
            with theirs:
                settings = ServerSettings(os.getpid(), theirs.fileno(), self.folder)
                self._process = subprocess.Popen(
                    [*command(f"{__package__}._server"), json.dumps(settings)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[settings.control],
                    start_new_session=True,  # Ctrl-C is for the parent alone, which ends the rest.
                    cwd=self.folder,
                    env=with_hash_seed(os.environ, hash_seed),
                )
            self._release = undo.pop_all().close

    def is_usable(self) -> bool:
        """A framework reads variables when it is imported, so an early start may be outdated."""
        is_outdated = not self._has_served and self._early_variables not in (None, _variables())
        return self._process.poll() is None and not is_outdated

    def send(self, order: Order, descriptors: Sequence[int] = ()) -> None:
        data, start = _channel.encode(order), _channel.LENGTH.size
        self._has_served |= bool(descriptors)
        # If the server is gone, the worker's status socket says so.
        with self._sending, contextlib.suppress(ConnectionError):
            socket.send_fds(self._control, [data[:start]], descriptors)
            self._control.sendall(data[start:])

    def after_loss(self, pid: int | None) -> str:
        if pid:
            kill_group(pid)
        # Its sockets close a moment before it has ended. The next case must not take it for alive.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        output = b"" if self._log.closed else os.pread(self._log.fileno(), 8192, 0)
        return f"was lost with the process that starts workers\n{output.decode(errors='replace')}"

    def stop(self) -> None:
        if self._has_served:  # Else it may still be importing, and has no worker to end.
            with contextlib.suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
                self._control.settimeout(_STOP_SECONDS)
                self._control.recv(1)  # Returns when it has exited.
        self._control.close()
        self._process.terminate()
        self._process.wait()
        self._release()


_running: dict[Kind, Server] = {}
_lock = threading.Lock()
# Run when the program ends, while the servers are still up.
before_stopping: list[Callable[[], None]] = []


def server_for(kind: Kind, is_early: bool = False) -> Server:
    """Returns a server, which it starts if none is running. `is_early` if no case needs it yet."""
    if os.name != "posix":
        raise NotInitializedError("Multi-process tests need Linux or macOS. On Windows, use WSL.")
    if _payload.importing:
        raise NotInitializedError(
            f"A worker imported {_payload.importing}, which then tried to start workers of its "
            'own. Put the code that runs the tests under `if __name__ == "__main__":`.'
        )
    with _lock:
        if kind in _running and not is_early and not _running[kind].is_usable():
            _running.pop(kind).stop()
        if kind not in _running:
            _running[kind] = Server(kind.hash_seed, is_early)
        return _running[kind]


@atexit.register
def stop_all() -> None:
    try:
        for finish in before_stopping if _running else ():
            finish()
    finally:
        while _running:
            _running.popitem()[1].stop()


if os.name == "posix":
    # A process that a test forks must leave its parent's servers alone.
    os.register_at_fork(after_in_child=_running.clear)
