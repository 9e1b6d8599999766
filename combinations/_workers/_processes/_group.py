"""The processes of one cluster, and the private folder that they share."""

import contextlib
import errno
import itertools
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence

from combinations import _options
from combinations._adapters import _registry
from combinations._adapters._protocol import Clusters, Devices, part_of
from combinations._adapters._task import Task
from combinations._adapters._topology import ClusterShape
from combinations._run import _run_seeds
from combinations._workers._processes import (
    _context,
    _line_coverage,
    _payload,
    _ports,
    _process,
    _servers,
    _user_modules,
    _worker,
)
from combinations._workers._processes._messages import Request
from combinations._workers._processes._process import Process
from combinations._workers._processes._servers import Kind, Order, Source

# Its log, its channel and its status socket.
_FILES_PER_WORKER = 3
# If this process has imported one of these, each worker would too, with the test's module.
_LIKELY_IN_WORKERS = (
    "absl.testing.parameterized",
    "combinations.multi_process_runner",
    "combinations._workers._processes._barrier",
    "combinations._run._pytest_internals",  # With pytest, to rewrite that module's asserts.
)

ClusterSpec = Mapping[str, Sequence[str]]
# Returns the server of a kind on the machine of one task, which is given by its place in the group.
Sources = Callable[[int, Kind], Source]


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


def request(
    function: Callable[..., object], *args: object, context: _context.ParentState | None = None
) -> Request:
    return Request(_payload.pack((function, args)), context)


def _spawns() -> bool:
    return _options.FRESH.value() or not _servers.FORKS


def _hash_seed(seed: int) -> int | None:
    return seed if os.environ.get("PYTHONHASHSEED", "") in ("", "random") else None


def _kind(backend_name: str | None, place: int) -> Kind:
    """Forks share their server's hash seed, and real ranks do not. So two servers take turns."""
    if _spawns():
        return Kind(backend_name, None)
    seed = _hash_seed(_run_seeds.hash_seed() + place % 2)
    return Kind(backend_name, seed, _options.PRELOAD.value())


def _imports(backend_name: str | None, more: Sequence[str]) -> Order:
    """Returns the order that has a server import a backend, and `more`."""
    modules = [name for name in _LIKELY_IN_WORKERS if name in sys.modules]
    adapter = _registry.location_of(backend_name) if backend_name else None
    modules += [adapter.partition(":")[0]] if adapter else []
    asked = _options.PRELOAD.value()
    # A package such as transformers imports a part only when that is used, as it has been here.
    inside = tuple(f"{name}." for name in asked)
    parts = [name for name in list(sys.modules) if name.startswith(inside)]
    return Order() if _spawns() else Order([*modules, *more], [*asked, *parts], adapter)


def start_servers(backend_name: str | None, preload: Sequence[str], is_early: bool) -> None:
    """Has a backend's servers import it and `preload`, before any worker is asked for."""
    for kind in {_kind(backend_name, place) for place in range(2)}:
        _servers.server_for(kind, is_early).send(_imports(backend_name, preload))


def _on_this_machine(place: int, kind: Kind) -> Source:
    return _servers.server_for(kind)


class Group:
    """Starts workers for one backend, or for none, and ends them together.

    Args:
        backend_name: The backend that the workers will use.
        preload: More modules that each will need. They are imported once, before the forks.
        sources: Where they start.

    Attributes:
        folder: A private folder for the workers.
        processes: The workers.
        services: What answers their questions, such as their barrier.
    """

    def __init__(
        self,
        backend_name: str | None,
        preload: Sequence[str] = (),
        sources: Sources = _on_this_machine,
    ) -> None:
        clusters = part_of(_registry.load(backend_name), Clusters) if backend_name else Clusters()
        self._imports = _imports(backend_name, [*preload, *clusters.preload()])
        self._backend_name, self._sources = backend_name, sources
        self._versions = _user_modules.ModuleVersions()
        self._serials = itertools.count()
        self.folder = tempfile.mkdtemp("", "", _servers.server_for(_kind(backend_name, 0)).folder)
        self.processes: list[Process] = []
        self.services: dict[type, object] = {}

    def start(
        self,
        task: Task,
        variables: Mapping[str, str] = {},
        *,
        seed: int | None = None,
        terminal: _process.Terminal | None = None,
    ) -> Process:
        """Starts a worker. The first request that it is sent is its program.

        Args:
            task: Who it is. `task.folder` is to be this group's.
            variables: Environment variables of its own.
            seed: Its hash seed, if it gets an interpreter of its own and PYTHONHASHSEED is not
                set. By default a random one.
            terminal: Its stdin, stdout and stderr. The caller may close them afterwards. By
                default it has no input, and prints to its log.
        """
        check_size(1 + sum(not each.has_ended for each in self.processes))
        serial = next(self._serials)
        order = self._imports._replace(
            spawns=_spawns(),
            hash_seed=None if seed is None else _hash_seed(seed),
            variables=_context.changed_variables(),
        )
        try:
            source = self._sources(serial, _kind(self._backend_name, serial))
            started = Process(source, order, task, serial, terminal, self.services)
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            raise OSError(
                errno.EMFILE,
                f"Too many open files to start {task.label}: each worker takes "
                f"{_FILES_PER_WORKER} in this process. Raise the limit with `ulimit -n`.",
            ) from None
        self.processes.append(started)
        own = {"TF_CONFIG": task.tf_config, **variables}
        has_far_peers = task.is_launched and task.node and task.node.total > 1
        closes_ports = not (has_far_peers or _options.OPEN_PORTS.value())
        started.send(request(_worker.begin, task, own, _line_coverage.settings(), closes_ports))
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
