"""What a fixture asks for, as data. A backend turns it into something live."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

StrategyKind = Literal[
    "default",
    "one_device",
    "mirrored",
    "central_storage",
    "multi_worker",
    "parameter_server",
    "tpu",
]


@dataclasses.dataclass(frozen=True)
class ClusterShape:
    """How many processes of each job a case needs.

    Attributes:
        has_chief: Whether there is a chief, beside the workers.
        num_workers: The workers, without the chief.
        num_ps: The parameter servers.
        share_gpu: If false, and there are enough cards, each worker sees its own.
    """

    MAX_PROCESSES: ClassVar[int] = 128

    has_chief: bool = False
    num_workers: int = 1
    num_ps: int = 0
    share_gpu: bool = True

    @property
    def worker_count(self) -> int:
        """The workers and the chief."""
        return self.num_workers + self.has_chief

    @property
    def is_multi_process(self) -> bool:
        return self.worker_count + self.num_ps > 1

    @property
    def jobs(self) -> dict[str, int]:
        sizes = {"chief": int(self.has_chief), "worker": self.num_workers, "ps": self.num_ps}
        return {job: size for job, size in sizes.items() if size}


@dataclasses.dataclass(frozen=True)
class Topology:
    """The shape of a strategy.

    Attributes:
        kind: Which strategy.
        devices: The devices of one process, one for each of its replicas.
        cluster: Its processes.
        own_gpus: Whether each worker needs cards that no other uses.
        merge_call: False for the variants that work without `merge_call`.
        steps_per_run: For a V1 TPU strategy.
        packed_variables: For a TPU strategy.
        spmd: Whether a TPU strategy uses SPMD partitioning.
        cloud: Whether the TPU is the one that the program's `tpu` flag names.
        variable_partitioner: For a parameter-server strategy. `...` leaves it to the backend.
        mesh: The name and size of each axis, over the replicas of all processes in their order,
            with the last axis varying fastest. Empty if the fixture asks for no mesh.
        explicit_axes: Those axes whose sharding is part of an array's type, as JAX can have it.
        nodes: How many machines its processes are to seem to be on, as many on each.
        alongside: In `Clusters.join_cluster`, the one-process topologies that the workers must
            also have devices for.
    """

    kind: StrategyKind
    devices: tuple[str, ...] = ("/cpu:0",)
    cluster: ClusterShape = ClusterShape()
    own_gpus: bool = False
    merge_call: bool = True
    steps_per_run: int = 1
    packed_variables: bool = False
    spmd: bool = False
    cloud: bool = False
    # Processes serve any partitioner alike, and a user's may not be hashable.
    variable_partitioner: Any = dataclasses.field(default=..., compare=False)
    mesh: tuple[tuple[str, int], ...] = ()
    explicit_axes: tuple[str, ...] = ()
    alongside: tuple["Topology", ...] = ()
    nodes: int = 1

    @property
    def replicas(self) -> int:
        """The devices of all processes."""
        return len(self.devices) * self.cluster.worker_count

    @property
    def axes(self) -> dict[str, int]:
        """The size of each axis of `mesh`. With no mesh there is one axis, called "replicas"."""
        return dict(self.mesh or [("replicas", self.replicas)])

    @property
    def gpus(self) -> int:
        """The GPUs of one process."""
        return sum("gpu" in device for device in self.devices)

    @property
    def tpus(self) -> int:
        """The TPU cores of one process."""
        return sum("tpu" in device for device in self.devices)


@dataclasses.dataclass(frozen=True)
class OptimizerSpec:
    """An optimizer. Any setting not given is the default of its family.

    Attributes:
        algorithm: sgd, adagrad, adam, ftrl, rmsprop, adadelta, adamax or nadam.
        family: "v1" for `tf.compat.v1.train`, "keras" for `tf_keras.optimizers.legacy`.
        settings: `learning_rate`, and for some `epsilon`.
    """

    algorithm: str
    family: Literal["v1", "keras"]
    settings: Mapping[str, float]
