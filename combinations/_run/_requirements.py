"""What hardware and processes a combination asks for."""

import numbers
from collections.abc import Collection, Mapping
from typing import NamedTuple

from combinations._adapters import _launcher
from combinations._adapters._protocol import Backend, Clusters, Devices, UnsupportedError, part_of
from combinations._adapters._topology import ClusterShape, Topology
from combinations._matrix import _words
from combinations._run._distribution import NamedDistribution, cluster_of, distributions_in

_REQUIRED_KEYS = ("required_gpus", "required_physical_gpus", "required_tpu", "required_tpus")
HARDWARE_KEYS = (*_REQUIRED_KEYS, "use_cloud_tpu")
CLUSTER_KEYS = ("has_chief", "num_workers", "num_ps", "share_gpu", "runner")


class Lack(NamedTuple):
    """Something missing: its name in the `require` option, and a sentence about it."""

    what: str
    reason: str


class Hardware(NamedTuple):
    gpus: int = 0
    physical_gpus: int = 0
    tpu: bool = False
    cloud_tpu: bool = False

    @property
    def any_gpu(self) -> bool:
        return bool(self.gpus or self.physical_gpus)

    def __or__(self, other: "Hardware") -> "Hardware":
        return Hardware(
            max(self.gpus, other.gpus),
            max(self.physical_gpus, other.physical_gpus),
            self.tpu or other.tpu,
            self.cloud_tpu or other.cloud_tpu,
        )

    def lacking(self, backend: Backend) -> Lack | None:
        devices = part_of(backend, Devices)
        for needed, physical in ((self.physical_gpus, True), (self.gpus, False)):
            if needed and (found := devices.gpu_count(physical)) < needed:
                what = _words.counted(needed, "physical GPU" if physical else "GPU")
                return Lack("gpu", f"Needs {what}; the {backend.name} backend has {found}.")
        if (self.tpu or self.cloud_tpu) and not devices.has_tpu(self.cloud_tpu):
            what = "a Cloud TPU, named by the tpu flag" if self.cloud_tpu else "a local TPU"
            return Lack("tpu", f"Needs {what}; the {backend.name} backend has none.")
        return None


def topology_of(distribution: NamedDistribution) -> Topology | None:
    """Returns the topology of one of the library's fixtures; a user's own has none."""
    return getattr(distribution, "_topology", None)


def check_counterpart(backend: Backend, topology: Topology) -> None:
    """Raises UnsupportedError if no hardware would let `backend` run `topology`."""
    if topology.cluster.is_multi_process and not isinstance(backend, Clusters):
        raise UnsupportedError(f"The {backend.name} backend runs in one process only.")
    backend.check_counterpart(topology)


def cards_here(topology: Topology) -> int:
    """Returns the GPUs of all of a topology's processes that see this one's cards."""
    launch = _launcher.current()
    workers = topology.cluster.worker_count
    return topology.gpus * (
        min(workers, launch.card_sharers or launch.local_count) if launch else workers
    )


def of_distribution(distribution: NamedDistribution) -> Hardware:
    cards = distribution.required_physical_gpus or 0
    if (topology := topology_of(distribution)) and topology.own_gpus:
        cards = cards_here(topology)
    return Hardware(
        int(distribution.required_gpus or 0),
        cards,
        bool(distribution.required_tpu),
        bool(distribution.use_cloud_tpu),
    )


def _count(key: str, value: object) -> int:
    if value is None:
        return 0
    if not isinstance(value, numbers.Integral) or int(value) < 0:
        raise ValueError(f"{key} is {value!r}. Give a whole number, 0 or more.")
    return int(value)


def of_keys(values: Mapping[str, object]) -> Hardware:
    """Returns what the `required_*` keys of a combination ask for."""
    counts = {key: _count(key, values.get(key)) for key in _REQUIRED_KEYS}
    if "required_tpu" in values and "required_tpus" in values:
        raise ValueError("Both required_tpu and required_tpus are given. Keep required_tpus.")
    if counts["required_gpus"] and counts["required_physical_gpus"]:
        raise ValueError("Both required_gpus and required_physical_gpus are given. Keep one.")
    asked = [key for key, count in counts.items() if count]
    if asked and (distributions := list(distributions_in(values).values())):
        raise ValueError(
            f"{asked[0]} is given beside the NamedDistribution {distributions[0]!r}, "
            f"which states its own needs. Drop {asked[0]} from combine()."
        )
    return Hardware(
        counts["required_gpus"],
        counts["required_physical_gpus"],
        bool(counts["required_tpu"] or counts["required_tpus"]),
        bool(values.get("use_cloud_tpu")),
    )


def cluster_of_keys(values: Mapping[str, object], taken: Collection[str]) -> ClusterShape | None:
    """Returns the cluster that a combination's keys ask for.

    Args:
        values: The combination.
        taken: The test's parameters. A key that is among them is an ordinary argument.
    """
    asked = {
        key: _count(key, values[key]) if key.startswith("num_") else bool(values[key])
        for key in CLUSTER_KEYS
        if key in values and key not in taken and key != "runner"
    }
    if not asked:
        return None
    for distribution in distributions_in(values).values():
        for key, value in asked.items():
            if (own := getattr(cluster_of(distribution), key)) != value:
                raise ValueError(
                    f"{key}={value!r} is not compatible with the NamedDistribution "
                    f"{distribution!r}, which has {key}={own!r}. Drop the key, or name it in the "
                    "test's signature to make it an ordinary argument."
                )
    cluster = ClusterShape(**asked)  # type: ignore[arg-type]
    return cluster if cluster.is_multi_process else None
