"""The processes of one cluster, and the private folder that they share."""

import contextlib
import errno
import functools
import itertools
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from combinations import _options
from combinations._adapters import _registry
from combinations._adapters._protocol import Clusters, Devices, part_of
from combinations._adapters._task import Task
from combinations._adapters._topology import ClusterShape
from combinations._run._state import STATE
from combinations._workers._processes import (
    _launch,
    _line_coverage,
    _payload,
    _ports,
    _process,
    _user_modules,
    _worker,
)
from combinations._workers._processes._messages import Request
from combinations._workers._processes._process import Process

# Its log, its channel and its status socket.
_FILES_PER_WORKER = 3
# If this process has imported one of these, each worker would too, with the test's module.
_LIKELY_IN_WORKERS = (
    "absl.testing.parameterized",
    "combinations.multi_process_runner",
    "combinations._run._pytest_internals",  # With pytest, to rewrite that module's asserts.
)

ClusterSpec = Mapping[str, Sequence[str]]


def check_size(count: int) -> None:
    if count > ClusterShape.MAX_PROCESSES:
        raise ValueError(
            f"A cluster of {count} tasks is too large: each is a process on this "
            f"machine, and the limit is {ClusterShape.MAX_PROCESSES}. Ask for fewer."
        )


def has_room_for(count: int) -> bool:
    """Returns whether the limit on open files leaves room for `count` more workers.

    Half of the limit is kept for the tests that run in this process.
    """
    import resource  # Not on Windows, where this module must still import.

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    needed = len(os.listdir("/dev/fd")) + count * _FILES_PER_WORKER
    return limit == resource.RLIM_INFINITY or needed <= limit // 2


def loopback_spec(jobs: Mapping[str, int], *, lasting: bool = False) -> dict[str, list[str]]:
    """Returns a loopback address, free just now, for each task of each job.

    A cluster that cannot start again on other ports needs `lasting` ones. Others leave them to it.
    """
    check_size(sum(jobs.values()))
    with contextlib.ExitStack() as held:  # Held together, so that no port is given twice.

        def address() -> str:
            probe = held.enter_context(socket.socket())
            if lasting:
                _ports.bind_to_lasting(probe)
            else:
                probe.bind(("127.0.0.1", 0))
            return f"localhost:{probe.getsockname()[1]}"

        return {job: [address() for _ in range(size)] for job, size in jobs.items() if size}


def own_gpus(task: Task, backend_name: str | None) -> dict[str, str]:
    """Returns the variable that shows a worker only its share of the cards, if all get some."""
    count = part_of(_registry.load(backend_name), Devices).gpu_count(True) if backend_name else 0
    if count < task.worker_count or task.task_type not in ("chief", "worker"):
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = visible.split(",") if visible else [str(index) for index in range(count)]
    return {"CUDA_VISIBLE_DEVICES": ",".join(cards[task.rank :: task.worker_count])}


def request(function: Callable[..., Any], *args: Any) -> Request:
    """Returns a request to call `function` in the state that the worker is in."""
    return Request(_payload.pack((function, args)), None)


def _have_it_import(server: _launch.Server, backend_name: str | None, more: Sequence[str]) -> None:
    preload = [name for name in _LIKELY_IN_WORKERS if name in sys.modules]
    if backend_name:
        preload.append(_registry.location_of(backend_name).partition(":")[0])
    server.send(_launch.Order([*preload, *more]))


def server_for(backend_name: str | None, preload: Sequence[str]) -> _launch.Server:
    """Returns a backend's server, and has it import the backend and `preload`."""
    server = _launch.server_for(backend_name)
    if not _spawns():
        _have_it_import(server, backend_name, preload)
    return server


def start_server(backend_name: str, preload: Sequence[str]) -> None:
    """Has a backend's server import `preload` ahead of need, unless workers already use it."""
    if not _spawns() and (server := _launch.start_early(backend_name)):
        _have_it_import(server, backend_name, preload)


def fork_server(backend_name: str, forget: Sequence[str], preload: Sequence[str]) -> None:
    """Makes a backend's server from a fork of this process, and has it import `preload`.

    `forget` is as in `forked_server.start`.
    """
    from combinations._workers._processes import _forked_server  # Few runs need the server's code.

    with contextlib.suppress(OSError, _forked_server.UnsafeError):  # One is spawned later instead.
        _launch.start_early(backend_name, functools.partial(_forked_server.start, forget))
        start_server(backend_name, preload)


def _spawns() -> bool:
    return _options.FRESH.value() or not _launch.FORKS


def _spawn_order(variables: Mapping[str, str], seed: int | None) -> _launch.Order:
    environment = {**os.environ, **variables}
    if seed is not None and environment.get("PYTHONHASHSEED", "") in ("", "random"):
        environment["PYTHONHASHSEED"] = str(seed % 2**32)
    return _launch.Order(command=_launch.command(_worker.__name__), environment=environment)


class Group:
    """Starts workers for one backend, or for none, and ends them together.

    Args:
        backend_name: The backend that the workers will use.
        preload: More modules that each will need. They are imported once, before the forks.
    """

    def __init__(self, backend_name: str | None, preload: Sequence[str] = ()) -> None:
        of_backend = (
            part_of(_registry.load(backend_name), Clusters).preload() if backend_name else ()
        )
        self._server = server_for(backend_name, [*preload, *of_backend])
        self._spawns = _spawns()
        STATE.groups_started += 1
        self._versions = _user_modules.ModuleVersions()
        self._serials = itertools.count()
        self.folder = tempfile.mkdtemp(prefix="", dir=self._server.folder)
        self.processes: list[Process] = []

    def start(
        self,
        task: Task,
        variables: Mapping[str, str] = {},
        *,
        seed: int | None = None,
        terminal: _process.Terminal | None = None,
    ) -> Process:
        """Starts a worker.

        Args:
            task: Who it is. `task.folder` is to be this group's.
            variables: Environment variables of its own.
            seed: Its hash seed, if it gets an interpreter of its own and PYTHONHASHSEED is not
                set. By default a random one.
            terminal: Its stdin, stdout and stderr. The caller may close them afterwards. By
                default it has no input, and prints to its log.
        """
        check_size(1 + sum(not each.has_ended for each in self.processes))
        own = {"TF_CONFIG": task.tf_config, **variables}
        order = _spawn_order(own, seed) if self._spawns else _launch.Order()
        try:
            started = Process(self._server, order, task, next(self._serials), terminal)
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            raise OSError(
                errno.EMFILE,
                f"Too many open files to start {task.label}: each worker takes "
                f"{_FILES_PER_WORKER} in this process. Raise the limit with `ulimit -n`.",
            ) from None
        self.processes.append(started)
        started.send(
            request(_worker.begin, task, own, started.stack_path, _line_coverage.settings())
        )
        return started

    def release(self, ended: Process) -> None:
        """Closes the files of a worker that is no longer needed."""
        _process.kill([ended])
        self.processes.remove(ended)
        ended.close()

    def is_outdated(self) -> bool:
        """Returns whether a module was reloaded since this began, so its workers have old code."""
        return self._versions.have_changed()

    def close(self) -> None:
        """Kills what still runs, and removes the folder."""
        try:
            _process.kill(self.processes)
        finally:
            while self.processes:
                self.processes.pop().close()
            shutil.rmtree(self.folder, ignore_errors=True)
