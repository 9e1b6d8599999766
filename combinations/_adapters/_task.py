"""Who this process is within its cluster."""

import dataclasses
import json
from collections.abc import Mapping, Sequence


class PortTakenError(OSError):
    """Another process took one of the cluster's ports first. Its workers start again on others."""


@dataclasses.dataclass(frozen=True)
class Task:
    """One process of a cluster.

    Attributes:
        task_type: Its job: "chief", "worker", "ps" or "evaluator".
        task_id: Its index in that job.
        cluster_spec: The "host:port" of each task, by job. This library binds none of them.
        folder: A private folder that the cluster shares, with a path short enough for sockets.
        barrier_parties: How many tasks `get_barrier()` waits for.
        rpc_layer: Goes into TF_CONFIG, if given.
        is_known_by_rank: Whether its label is its rank, as for a `topology()`, which has no jobs.
    """

    task_type: str
    task_id: int
    cluster_spec: Mapping[str, Sequence[str]]
    folder: str
    barrier_parties: int = 1
    rpc_layer: str | None = None
    is_known_by_rank: bool = False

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
