"""What the core asks of a framework: `Backend`, and four optional parts to mix into it."""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from combinations._adapters._task import Task
from combinations._adapters._topology import ClusterShape, OptimizerSpec, Topology


class UnsupportedError(Exception):
    """The backend cannot serve a fixture. The case skips, unless backends are required."""


class CollectiveCall(NamedTuple):
    """A collective or a message, as one replica takes part in it.

    Attributes:
        op: "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce",
            "gather", "scatter", "permute", "barrier", "send" or "recv".
        bytes: The size of this replica's input.
        group: The names of the mesh axes that it runs along, or else its ranks.
        where: The line that it comes from, as "file.py:12".
    """

    op: str
    bytes: int
    group: tuple[str, ...] | tuple[int, ...]
    where: str


class Backend(abc.ABC):
    """Turns topologies into live strategies on one framework.

        class MyBackend(Backend, Clusters):
            name = "mine"
            ...

    Mix in `Devices`, `Clusters`, `Optimizers` or `Versions` for what else it has.
    Wherever a method takes `simulated`, true means that each GPU or TPU of the topology is to be
    a virtual CPU device.

    An adapter's module imports its framework, and must not start it: workers are forked from a
    process that has imported the module.

    Attributes:
        name: The name that it is registered under. It need not be its framework's import name.
    """

    name: str

    def check_counterpart(self, topology: Topology) -> None:  # noqa: B027
        """Raises UnsupportedError, with the reason, if no hardware would let `topology` run."""

    def check_class(self, owner: type) -> None:  # noqa: B027
        """Raises TypeError, with the fix, if a test of `owner` can have no strategy or workers."""

    def around_case(
        self, topology: Topology, simulated: bool
    ) -> contextlib.AbstractContextManager[Any]:
        """Returns a context for a whole case of `topology`, set-up and teardown included."""
        return contextlib.nullcontext()

    def mode(self, mode: str) -> contextlib.AbstractContextManager[Any]:
        """Returns a context in which the framework is in `mode`: "graph" or "eager"."""
        if mode == "graph":
            raise UnsupportedError(f"The {self.name} backend has no graph mode.")
        return contextlib.nullcontext()

    @abc.abstractmethod
    def strategy(self, topology: Topology, simulated: bool) -> Any:
        """Builds a new strategy for `topology`."""

    def using(self, strategy: object) -> contextlib.AbstractContextManager[Any]:
        """Returns a context for the body of a test that is given `strategy`."""
        return contextlib.nullcontext()

    def function(self, *args: object, **kwargs: object) -> Callable[..., Any]:
        """Traces or compiles a function, given the arguments that `tf_function` was."""
        raise UnsupportedError(f"The {self.name} backend cannot compile a function.")

    @abc.abstractmethod
    def evaluate(self, value: object) -> Any:
        """Returns `value`, which may be nested, as NumPy values."""

    @abc.abstractmethod
    def stack_replicas(self, strategy: object, value: object) -> Any:
        """Returns each per-replica leaf of `value`, stacked over all replicas of `strategy`."""

    def watch_collectives(
        self, listener: Callable[[CollectiveCall], None]
    ) -> contextlib.AbstractContextManager[Any]:
        """Returns a context in which `listener` is given every call that this process starts."""
        raise UnsupportedError(f"The {self.name} backend cannot see its collective calls.")

    def seeded(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        """Returns a context that gives `seed` to the global generators, then restores them."""
        return contextlib.nullcontext()

    def advice(self, error: str) -> str:
        """Returns the fix for a failure whose text is `error`, if the adapter knows it. Else ""."""
        return ""

    def random_state(self) -> Any:
        """Returns plain data that changes when those generators are seeded or used, or None.

        If it is a tuple, its first item is the seed.
        """
        return None


class Devices:
    """For a backend that has accelerators, or must be told how many CPU devices to make.

    These run in the test runner's process before a case is placed, and must not start the
    framework: its devices may still have to be configured. `simulated` is as in `Backend`.

    Attributes:
        has_only_virtual_devices: Whether `simulate` can also serve a user's own
            NamedDistribution and the `required_*` keys.
    """

    has_only_virtual_devices = False

    def gpu_count(self, physical: bool) -> int:
        """Returns how many GPUs there are: cards if `physical`, else logical devices."""
        return 0

    def has_tpu(self, cloud: bool) -> bool:
        """Returns whether there is a TPU: if `cloud`, one that the `tpu` flag names."""
        return False

    def xla_enabled(self) -> bool:
        """Returns whether `no_xla` fixtures must skip."""
        return False

    def reserve(self, topology: Topology, simulated: bool) -> None:
        """Gets this process ready, early, for a `topology` to come. Never raises if too late.

        For one process, that is to ask for virtual CPUs. For several, to leave them GPU memory.
        """

    def check_supported(self, topology: Topology, simulated: bool) -> None:
        """Raises UnsupportedError, with the reason, if `topology` cannot be built here."""

    def has_exactly(self, topologies: Sequence[Topology], simulated: bool) -> bool:
        """Returns whether a case of these one-process `topologies` would see their devices alone.

        If not, it runs in a worker, whose `join_cluster` gets them in `alongside`.
        """
        return True

    def set_logical_devices(self, device_type: str, count: int) -> None:
        """Provides at least `count` of `device_type` "CPU" or "GPU", or raises RuntimeError."""
        if device_type != "CPU":
            raise RuntimeError(f"This backend has no {device_type}. Use the simulate option.")


class Clusters:
    """For a backend that runs in several processes. Without it, multi-process fixtures skip.

    Attributes:
        shares_gpus: Whether two of its processes can use one card.
        spans_machines: Whether `join_cluster` serves a task that `is_launched`.
        reuses_own_clusters: Whether workers can serve a second case that forms its own cluster,
            as with `num_workers`. Most frameworks join one only before they have started.
        mismatch_words: What its error says when ranks have made different collectives.
    """

    mismatch_words: str | None = None
    shares_gpus = True
    spans_machines = False
    reuses_own_clusters = True

    # In the test runner's process.

    def cluster(self, topology: Topology) -> ClusterShape | None:
        """Returns the processes that `topology` runs in, or None for this one."""
        return topology.cluster if topology.cluster.is_multi_process else None

    def preload(self) -> Sequence[str]:
        """Returns more modules to import before workers are forked, so that no worker has to."""
        return ()

    def capture_state(self) -> Any:
        """Returns, as plain data, the framework's settings that workers are to share."""
        return None

    # In a worker's server.

    def has_started(self) -> bool:
        """Returns whether the framework has started, after which no worker may be forked."""
        return False

    # In a worker.

    def start_process(self) -> None:
        """Makes a forked process as good as a fresh one, as by reseeding the framework."""

    def restore_state(self, state: Any) -> None:
        """Takes on the `state` that the parent's `capture_state` gave. Runs before each case."""

    def join_cluster(self, topology: Topology, simulated: bool, task: Task) -> None:
        """Runs once in each task, before the test's module is imported there.

        The worker and ps tasks of a parameter-server topology run no test, so this is where
        they start to serve, in the background. What it puts in `os.environ` stays for every
        case. If it, or later `strategy`, raises `servers.PortTakenError`, all start again on other
        ports.

        Args:
            topology: It has no mesh, since topologies that differ only in that share workers. For
                a case that runs alone in a worker, its devices are in `alongside`.
            simulated: As in `Backend`.
            task: This worker's place in the cluster.
        """

    def end_worker_case(self) -> None:
        """Runs after each case: the moment to tell peers that wait for this worker in vain."""

    def interrupt(self) -> None:
        """In a spare thread: makes this worker's pending collectives raise."""

    def is_caused_by_peer(self, error: BaseException) -> bool:
        """Returns whether `error` only says that another worker failed or went away."""
        return False


class Optimizers:
    """For a backend that serves the optimizer fixtures. Without it, a case that calls one skips."""

    def optimizer(self, spec: OptimizerSpec, *args: object, **kwargs: object) -> Any:
        """Builds a new optimizer from `spec` and the call, or raises UnsupportedError."""
        raise UnsupportedError("This backend has no optimizers.")


class Versions:
    """For a backend with TensorFlow's version switch. Without it, `tf_api_version=1` cases skip."""

    def v2_enabled(self) -> bool:
        """Returns whether `tf_api_version=2` cases run, and not `tf_api_version=1` cases."""
        return True

    def set_v2_enabled(self, enabled: bool) -> None:
        """Switches V2 behaviour on if `enabled`, and otherwise off."""

    def set_variable_policy(self, strategy: object, policy: object) -> None:
        """Does to a new `strategy` what `policy`, a true value of `use_var_policy`, asks."""


_Part = TypeVar("_Part", Devices, Clusters, Optimizers, Versions)


def part_of(backend: Backend, part: type[_Part]) -> _Part:
    """Returns the backend if it has this optional part, and otherwise the part's defaults."""
    return backend if isinstance(backend, part) else part()
