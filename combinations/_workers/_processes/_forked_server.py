"""Turns a fork of the test program into a server, as if it had been started afresh."""

import gc
import os
import signal
import sys
import types
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from combinations._workers._processes import _launch, _server


class UnsafeError(Exception):
    """This process cannot be forked safely."""


class _Unwind(BaseException):
    """Ends the test program in the fork, so that none of its frames shows in a worker's stack."""


class _Fork:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._status: int | None = None

    def _collect(self, options: int) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self._pid, options)
                self._status = status if pid else None
            except ChildProcessError:  # A test has waited for any child.
                self._status = 0
        return self._status

    def poll(self) -> int | None:
        return self._collect(os.WNOHANG)

    def terminate(self) -> None:
        if self.poll() is None:
            os.kill(self._pid, signal.SIGTERM)

    def wait(self) -> int:
        return self._collect(0) or 0


def start(forget: Sequence[str], settings: _launch.ServerSettings, log: int) -> _launch.Child:
    """Forks. In the fork this raises, and the server starts when that has ended the main script.

    Args:
        forget: Modules that each worker is to import for itself.
        settings: The server's.
        log: The descriptor that it is to print to.

    Raises:
        UnsafeError: If this process has threads that a fork would lose, or a closed stream.
    """
    if None in (sys.stdin, sys.stdout, sys.stderr):
        raise UnsafeError
    sys.stdout.flush()
    sys.stderr.flush()
    # So far there are only modules, which are never garbage. To search them would copy their pages.
    gc.freeze()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of threads, which are checked below.
        pid = os.fork()
    if pid == 0:
        _become_server(forget, settings, log)
    child = _Fork(pid)
    # Counted only now, since a library that can bear a fork, as OpenBLAS can, ends its own for it.
    if len(os.listdir("/proc/self/task")) > 1:
        os.kill(pid, signal.SIGKILL)
        child.wait()
        raise UnsafeError
    return child


def _become_server(forget: Sequence[str], settings: _launch.ServerSettings, log: int) -> NoReturn:
    def serve(*_: Any) -> None:
        sys.excepthook = usual_hook
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)
        for name in forget:
            sys.modules.pop(name, None)
        sys.modules["__main__"] = types.ModuleType("__main__")
        _server.run(settings)

    usual_hook, sys.excepthook = sys.excepthook, serve
    os.setsid()  # Ctrl-C is for the parent alone, which ends the rest.
    os.chdir(settings.folder)
    with open(os.devnull, "rb", 0) as nothing:
        for number, descriptor in enumerate([nothing.fileno(), log, log]):
            os.dup2(descriptor, number)
    # A copy, since the unwinding closes all that the parent has opened for the server.
    settings = settings._replace(control=os.dup(settings.control))
    raise _Unwind
