"""Starts the servers from which workers come, and stops them when the program ends."""

import atexit
import contextlib
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from combinations._workers._processes import _payload

# On macOS, system libraries make a fork unsafe even in a process that has only imported them.
FORKS = sys.platform == "linux"
# Comes before each order: the length of its JSON.
ORDER_HEADER = struct.Struct("!I")
# Socket paths end at about 104 bytes, and a backend needs some of them.
_LONGEST_TEMP_FOLDER = 40
_STOP_SECONDS = 0.5
_IMPORT_SECONDS = 300.0
# Modules are never garbage, and to search them slows the imports.
_BOOTSTRAP = (
    "import gc; gc.disable(); import importlib, json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "main = importlib.import_module(sys.argv[2]).main; gc.freeze(); gc.enable(); main(sys.argv[3])"
)


class NotInitializedError(RuntimeError):
    """Workers cannot be started from here."""


class ServerSettings(NamedTuple):
    """What a server is told: `control` is its end of the socket on which orders come."""

    parent: int
    control: int
    folder: str


class Order(NamedTuple):
    """Asks a server to import modules and then, if descriptors come with it, to start a worker.

    Attributes:
        preload: The modules.
        describe: Whether to answer, with a line of JSON: its environment and `package_files`.
        command: If given, the worker is this program, and not a fork of the server. The number
            of its channel's descriptor is added as the last argument.
        environment: The environment of that program.
    """

    preload: Sequence[str] = ()
    describe: bool = False
    command: Sequence[str] = ()
    environment: Mapping[str, str] = {}

    def __repr__(self) -> str:
        return "Order(...)"  # The environment holds secrets.


def command(module_name: str) -> list[str]:
    """Returns the command that calls a module's `main`, less the argument for it."""
    path = json.dumps([os.path.abspath(entry) for entry in sys.path])
    optimize = ["-O"] * sys.flags.optimize
    return [sys.executable, *optimize, "-c", _BOOTSTRAP, path, module_name]


def kill_group(pid: int) -> None:
    """Kills what is left of a worker's process group, which holds whatever it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _occupy_standard_descriptors() -> None:
    """If stdin, stdout or stderr is closed, the next socket would get its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


class Child(Protocol):
    """The part of `subprocess.Popen` that a server's process needs."""

    def poll(self) -> int | None: ...
    def terminate(self) -> None: ...
    def wait(self) -> int: ...


def _spawn(settings: ServerSettings, log: int) -> Child:
    return subprocess.Popen(
        [*command(f"{__package__}._server"), json.dumps(settings)],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=[settings.control],
        start_new_session=True,  # Ctrl-C is for the parent alone, which ends the rest.
        cwd=settings.folder,
    )


def _remove_if_own(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


class Server:
    """The parent's end of a server.

    Args:
        start: Starts its process, given its settings and the descriptor of its log.
    """

    def __init__(self, start: Callable[[ServerSettings, int], Child] = _spawn) -> None:
        _occupy_standard_descriptors()
        self.has_served = False
        self._variables_at_start = _variables()
        self._sending = threading.Lock()
        short_enough = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_FOLDER
        with contextlib.ExitStack() as undo:
            self.folder = tempfile.mkdtemp(prefix="workers-", dir=None if short_enough else "/tmp")
            undo.callback(_remove_if_own, self.folder, os.getpid())
            self._log = undo.enter_context(tempfile.TemporaryFile(dir=self.folder))
            self._control, theirs = socket.socketpair()
            undo.enter_context(self._control)
            self._control.setblocking(True)  # Whatever default timeout a test has set.
            with theirs:
                settings = ServerSettings(os.getpid(), theirs.fileno(), self.folder)
                self._process = start(settings, self._log.fileno())
            self._release = undo.pop_all().close

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def output(self) -> str:
        if self._log.closed:  # It has been replaced since.
            return ""
        return os.pread(self._log.fileno(), 8192, 0).decode(errors="replace")

    def send(self, order: Order, descriptors: Sequence[int] = ()) -> None:
        data = json.dumps(order).encode()
        # If the server is gone, the worker's status socket says so.
        with self._sending, contextlib.suppress(ConnectionError):
            socket.send_fds(self._control, [ORDER_HEADER.pack(len(data))], descriptors)
            self._control.sendall(data)

    def changed_variables(self) -> set[str]:
        """Returns those that this process has changed since it started the server."""
        return {name for name, _ in _variables().items() ^ self._variables_at_start.items()}

    def is_like_a_new_one(self) -> bool:
        """Returns whether it imported the same files as this process, in the same environment.

        A framework reads variables when it is imported. It sets some too, and does so in both.
        """
        self.send(Order(describe=True))
        own_files = package_files()
        self._control.settimeout(_IMPORT_SECONDS)
        try:
            with self._control.makefile("rb") as answers:
                variables, files = json.loads(answers.readline())
        except (OSError, ValueError):
            return False
        finally:
            self._control.setblocking(True)
        changed = self.changed_variables()
        return all(variables.get(name) == os.environ.get(name) for name in changed) and all(
            own_files.get(name, file) == file for name, file in files.items()
        )

    def stop(self) -> None:
        if self.has_served:  # Else it may still be importing, and has no worker to end.
            with contextlib.suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
                self._control.settimeout(_STOP_SECONDS)
                self._control.recv(1)  # Returns when it has exited.
        self._control.close()
        self._process.terminate()
        self._process.wait()
        self._release()


def package_files() -> dict[str, str]:
    """Returns the file of each top-level module that this process has imported."""
    return {
        name: os.path.abspath(file)
        for name, module in sys.modules.copy().items()
        if "." not in name and name != "__main__" and type(module) is types.ModuleType
        if isinstance(file := vars(module).get("__file__"), str)
    }


_servers: dict[str | None, Server] = {}
# Servers that were started before a case needed them.
_early_servers: dict[str | None, Server] = {}
_lock = threading.Lock()
# Run when the program ends, while the servers are still up.
before_stopping: list[Callable[[], None]] = []


def server_for(backend_name: str | None) -> Server:
    """Returns the server for a backend's workers, which it starts if none is running."""
    if os.name != "posix":
        raise NotInitializedError("Multi-process tests need Linux or macOS. On Windows, use WSL.")
    if _payload.importing:
        raise NotInitializedError(
            f"A worker imported {_payload.importing}, which then tried to start workers of its "
            'own. Put the code that runs the tests under `if __name__ == "__main__":`.'
        )
    with _lock:
        if early := _early_servers.get(backend_name):
            is_fit = early.is_like_a_new_one()
            del _early_servers[backend_name]  # Only now, so that Ctrl-C in the wait stops it.
            if is_fit:
                _servers[backend_name] = early
            else:
                early.stop()
        if backend_name in _servers and not _servers[backend_name].is_alive():
            _servers.pop(backend_name).stop()
        if backend_name not in _servers:
            _servers[backend_name] = Server()
        return _servers[backend_name]


def start_early(
    backend_name: str, start: Callable[[ServerSettings, int], Child] = _spawn
) -> Server | None:
    """Returns a backend's server, started ahead of need; or None if workers already use one."""
    with _lock:
        if backend_name not in _servers and backend_name not in _early_servers:
            _early_servers[backend_name] = Server(start)
        return _early_servers.get(backend_name)


def stop_outdated() -> None:
    """Stops each early server whose environment is no longer this process's."""
    with _lock:
        for name, server in list(_early_servers.items()):
            # A framework that was imported since may have made the change, and so in both.
            if server.changed_variables() and not (
                name in sys.modules and server.is_like_a_new_one()
            ):
                _early_servers.pop(name).stop()


@atexit.register
def _stop_all() -> None:
    try:
        for finish in before_stopping if _servers else ():
            finish()
    finally:
        for servers in (_servers, _early_servers):
            while servers:
                servers.popitem()[1].stop()


if os.name == "posix":
    # A process that a test forks must leave its parent's servers alone.
    os.register_at_fork(after_in_child=_servers.clear)
    os.register_at_fork(after_in_child=_early_servers.clear)
