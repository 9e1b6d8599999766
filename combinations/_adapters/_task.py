"""Who this process is within its cluster."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class PortTakenError(OSError):
    """Another process took one of the cluster's ports first. Its workers start again on others."""


class Node(NamedTuple):
    """A task's machine: one of `total`, on which it is one of `local_count` tasks."""

    number: int
    total: int
    local_rank: int
    local_count: int


class Cards(NamedTuple):
    """How a launcher's ranks share their GPUs, as rank 0 has worked out for all.

    Attributes:
        place: This task's place among those that see the same cards.
        sharers: How many do.
        are_enough: Whether every task can have a card of its own.
    """

    place: int
    sharers: int
    are_enough: bool


@dataclasses.dataclass(frozen=True)
class Task:
    """One process of a cluster.

    Attributes:
        task_type: Its job: "chief", "worker", "ps" or "evaluator".
        task_id: Its index in that job.
        cluster_spec: The "host:port" of each task, by job. This library binds none of them.
        folder: A private folder, with a path short enough for sockets. The cluster shares it,
            unless `is_launched`.
        barrier_parties: How many tasks `get_barrier()` waits for.
        rpc_layer: Goes into TF_CONFIG, if given.
        is_known_by_rank: Whether its label is its rank, as for a `topology()`, which has no jobs.
        only_serves: Whether it runs no test, as the workers of a parameter-server fixture.
        node: Its machine, real or imitated. None if all tasks have the same.
        is_launched: Whether a launcher's rank hosts it, so that its peers may be on other machines.
        cards: Its share of their GPUs, if so.
    """

    task_type: str
    task_id: int
    cluster_spec: Mapping[str, Sequence[str]]
    folder: str
    barrier_parties: int = 1
    rpc_layer: str | None = None
    is_known_by_rank: bool = False
    only_serves: bool = False
    node: Node | None = None
    is_launched: bool = False
    cards: Cards | None = None

    @property
    def label(self) -> str:
        return f"rank {self.rank}" if self.is_known_by_rank else f"{self.task_type}-{self.task_id}"

    @property
    def worker_count(self) -> int:
        """The workers and the chief."""
        return sum(len(self.cluster_spec.get(job, ())) for job in ("chief", "worker"))

    @property
    def rank(self) -> int:
        """Its place among the workers, the chief first."""
        if self.task_type == "worker":
            return len(self.cluster_spec.get("chief", ())) + self.task_id
        return self.task_id

    @property
    def host(self) -> str:
        """The address at which its peers reach its machine."""
        host = self.cluster_spec[self.task_type][self.task_id].rpartition(":")[0].strip("[]")
        return "127.0.0.1" if host == "localhost" else host

    @property
    def tf_config(self) -> str:
        task = {"type": self.task_type, "index": self.task_id}
        config = {"cluster": self.cluster_spec, "task": task}
        return json.dumps({**config, "rpc_layer": self.rpc_layer} if self.rpc_layer else config)


_current: Task | None = None


def current() -> Task | None:
    """Returns this process's task, or None in the main process."""
    return _current


def become(task: Task) -> None:
    global _current
    _current = task
