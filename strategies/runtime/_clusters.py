"""Clusters of task processes on this machine, for tests of remote devices."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from combinations import backend
from combinations.backend import servers
from strategies.runtime import _remote
from strategies.runtime._errors import UnavailableError
from strategies.runtime._tasks import TaskTable

_SCHEME = "unix://"
_by_folder: weakref.WeakValueDictionary[str, Processes] = weakref.WeakValueDictionary()


def _serve() -> None:
    own = backend.current_task()
    assert own
    _remote.serve(own.folder, own.task_type, own.task_id).join()


class Processes:
    """The processes of one cluster. They end when nothing refers to them, or at exit."""

    def __init__(self, jobs: Mapping[str, int]) -> None:
        self.cluster = servers.LocalCluster("numpy", jobs, _serve)
        self.folder = self.cluster.folder
        self.names = [(job, index) for job, count in jobs.items() for index in range(count)]
        for each in self.tasks().values():
            each.wait_until_serving()
        _by_folder[self.folder] = self

    def tasks(self) -> dict[tuple[str, int], LocalTask]:
        return {name: LocalTask(self, *name) for name in self.names}


class _Target(str):
    """A task's address. Holding it keeps the cluster running, since tests keep nothing else."""

    processes: Processes

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class LocalTask(_remote.RemoteTask):
    """One process of a local cluster."""

    def __init__(self, processes: Processes, job: str, index: int) -> None:
        super().__init__(processes.folder, job, index)
        self._processes = processes
        self._name = (job, index)

    def __repr__(self) -> str:
        return f"<Task {self.label}>"

    @property
    def target(self) -> str:
        """What a `Session` takes to run on this task's cluster."""
        target = _Target(_SCHEME + self.address)
        target.processes = self._processes
        return target

    @property
    def pid(self) -> int | None:
        return self._processes.cluster.pid(*self._name)

    def stop(self) -> None:
        """Kills the process. Whatever needs it from now on is an UnavailableError."""
        self._processes.cluster.kill(*self._name)

    def wait_until_serving(self) -> None:
        # In short waits, since a socket that appears wakes nobody.
        while not (self.pid and os.path.exists(self.address)):
            if ending := self._processes.cluster.wait(*self._name, seconds=0.002):
                raise UnavailableError(f"Task {self.label} {ending}")
        super().wait_until_serving()


def _find(target: object) -> tuple[tuple[str, int], dict[tuple[str, int], LocalTask]]:
    processes = _by_folder.get(os.path.dirname(str(target).removeprefix(_SCHEME)))
    tasks = processes.tasks() if processes else {}
    for name, each in tasks.items():
        if each.target == target:
            return name, tasks
    raise ValueError(
        f"{target!r} is not a task of a running local cluster. Pass a task from "
        "create_local_cluster(), or its `target`, and keep a reference to it."
    )


def cluster_at(target: str) -> TaskTable:
    """Returns the cluster as a Session on `target` sees it."""
    return TaskTable(*_find(target))


def joined(tasks: Iterable[LocalTask | str], job: str) -> TaskTable:
    """Returns a cluster of one job: this process, then `tasks`."""
    members: dict[tuple[str, int], _remote.RemoteTask | None] = {(job, 0): None}
    for given in tasks:
        name, siblings = _find(given.target if isinstance(given, LocalTask) else given)
        members[job, len(members)] = siblings[name]
    return TaskTable((job, 0), members)
