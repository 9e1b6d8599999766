"""For an adapter that starts servers of its own, or talks between workers.

The machinery is slow to import and most runs need none, so each function imports its own.
"""

import contextlib
import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from combinations._adapters import _task
from combinations._adapters._task import PortTakenError
from combinations._workers._processes._channel import Channel

__all__ = ["Channel", "LocalCluster", "PortTakenError", "dumps", "on_loopback", "wait_for_peers"]

_importing = threading.RLock()


def _open(packed: Any) -> object:
    with _importing:  # Another thread must not find a module half loaded.
        packed.import_modules()
    return packed.open()


class _SelfOpening:
    """Unpickles as the value in its payload."""

    def __init__(self, packed: object) -> None:
        self._packed = packed

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, (self._packed,)


def dumps(value: object) -> bytes:
    """Pickles a value for another process of this run, which reads it with `pickle.loads`.

    Args:
        value: Closures, local classes and what the test's module defines all work.
    """
    from combinations._workers._processes import _payload

    # A worker has the test's program as a module, which its peers can import too. The main process
    # may be a script with no guard, so what that defines goes by value.
    is_worker = sys.modules["__main__"].__name__ != "__main__"
    modules = ["__main__"] if is_worker else []
    return pickle.dumps(_SelfOpening(_payload.pack(value, modules, import_main=is_worker)))


def wait_for_peers(count: int) -> None:
    """Waits at a barrier of this worker's cluster. It is not the one that tests use.

    Args:
        count: How many tasks meet there, this one included.
    """
    from combinations._workers._processes._barrier import Barrier

    if _task.current() is None:
        raise RuntimeError("The main process has no peers. Call wait_for_peers in a worker.")
    Barrier(count, "backend").wait()


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """A context for starting a server that listens on every interface, in a local worker.

    When it ends, only this machine can reach that server.

    Raises:
        PermissionError: Before anything starts, if this system cannot arrange that.
    """
    from combinations._workers._processes import _listeners

    _listeners.check_can_close()
    try:
        yield
    finally:
        _listeners.close_all()


def _close(processes: Any, creator: int) -> None:
    if os.getpid() == creator:  # A fork of the test must leave them alone.
        processes.close()


class LocalCluster:
    """Processes that each call a function. They end when nothing refers to this, or at exit.

    Its methods name a task by its `job`, and its `index` in that job.

    Args:
        backend: The name of the backend that they import.
        jobs: How many tasks each job has.
        function: What each calls, with no arguments. `current_task()` tells it who it is.

    Attributes:
        folder: The private folder that they share.
    """

    def __init__(
        self, backend: str, jobs: Mapping[str, int], function: Callable[[], object]
    ) -> None:
        from combinations._workers._processes import _context, _group

        spec = _group.loopback_spec(jobs, lasting=True)
        own = _group.Group(backend)
        weakref.finalize(self, _close, own, os.getpid())
        self.folder: str = own.folder
        self._processes = {
            (job, index): own.start(_task.Task(job, index, spec, own.folder))
            for job, count in jobs.items()
            for index in range(count)
        }
        state = _context.capture(None).without_test_objects()
        for started in own.processes:
            started.send(_group.request(function, context=state))

    def pid(self, job: str, index: int) -> int | None:
        """Returns a task's process id, once `wait` has seen it start."""
        return self._processes[job, index].pid

    def wait(self, job: str, index: int, seconds: float) -> str | None:
        """Waits `seconds` at most for a task to end. Returns how, with its output, or None."""
        from combinations._workers._processes import _process

        one = self._processes[job, index]
        if _process.wait_until([one], lambda: one.has_ended, seconds):
            return f"{one.describe_exit()}\n{one.output()}"
        return None

    def kill(self, job: str, index: int) -> None:
        """Kills a task."""
        from combinations._workers._processes import _process

        _process.kill([self._processes[job, index]])
