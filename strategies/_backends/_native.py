"""What the JAX and PyTorch adapters share: neither framework has strategies of its own."""

import abc
import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from combinations import backend
from combinations.backend import OptimizerSpec, Task, Topology, UnsupportedError
from device import DeviceSpec
from strategies._shared_types import ClusterResolver, ReduceOp, ValueContext, choose

# The default epsilon of each optimizer's reference.
_V1_EPSILONS = {"adagrad": 0.0, "adam": 1e-8, "rmsprop": 1e-10}
_KERAS_EPSILON = 1e-7

# Whether `strategy.run` compiles its function, which is all that a mode changes here.
in_graph_mode = False


def optimizer_settings(spec: OptimizerSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `lr` and `eps` of a fixture, and what its caller gave, in either spelling."""
    settings: dict[str, Any] = {}
    if spec.algorithm != "sgd":
        settings["eps"] = _V1_EPSILONS[spec.algorithm] if spec.family == "v1" else _KERAS_EPSILON
    short = {"learning_rate": "lr", "epsilon": "eps"}
    for long in short.keys() & given.keys():
        if short[long] in given:
            raise TypeError(f"Both {long} and {short[long]} are given. Keep one.")
    for each in (spec.settings, given):
        settings.update({short.get(name, name): value for name, value in each.items()})
    return settings


def placed(topology: Topology, simulated: bool) -> list[tuple[str, int]]:
    """Returns the type, in lower case, and the index of each device of one process."""
    specs = [DeviceSpec.from_string(name) for name in topology.devices]
    if simulated:
        return [("cpu", index) for index in range(len(specs))]
    return [(str(spec.device_type).lower(), spec.device_index or 0) for spec in specs]


def leader_address(task: Task) -> str:
    """Returns the "host:port" of rank 0."""
    return (task.cluster_spec.get("chief") or task.cluster_spec["worker"])[0]


class Strategy(abc.ABC):
    """The part of the strategy contract that needs no framework.

    Attributes:
        num_replicas_in_sync: The replicas of all processes.
        cluster_resolver: This process's task, on a multi-worker fixture.
    """

    def __init__(
        self, num_replicas: int, local_ids: Sequence[int], resolver: ClusterResolver | None
    ) -> None:
        self.num_replicas_in_sync = num_replicas
        self.cluster_resolver = resolver
        self._local_ids = local_ids

    def run(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Calls `fn` on each replica, with that replica's share of every per-replica argument."""
        if not isinstance(args, list | tuple):
            raise ValueError(f"args must be a list or a tuple, not {args!r}. Write args=(value,).")
        return self._run(fn, tuple(args), dict(kwargs or {}))

    def reduce(self, reduce_op: Any, value: Any, axis: int | None = None) -> Any:
        """Returns the "SUM" or the "MEAN" of a nested value across replicas, and along `axis`."""
        mean = choose(ReduceOp, reduce_op) is ReduceOp.MEAN
        return self._reduce(value, None if axis is None else operator.index(axis), mean)

    def experimental_distribute_values_from_function(
        self, value_fn: Callable[[ValueContext], Any]
    ) -> Any:
        """Returns a value that gives each replica what `value_fn` made for it."""
        return self._distribute(
            [value_fn(ValueContext(each, self.num_replicas_in_sync)) for each in self._local_ids]
        )

    @abc.abstractmethod
    def _run(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any: ...

    @abc.abstractmethod
    def _reduce(self, value: Any, axis: int | None, mean: bool) -> Any: ...

    @abc.abstractmethod
    def _distribute(self, local_values: list[Any]) -> Any: ...


def checked_axis(axis: int, shape: Sequence[int]) -> int:
    """Returns an axis of one replica's value, counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"A replica's value has shape {tuple(shape)}, and so no axis {axis}. "
            "For scalars, use reduce(axis=None) or test_util.gather."
        )
    return axis % len(shape)


class NativeBackend(backend.Backend, backend.Devices, backend.Clusters, backend.Optimizers):
    missing_kinds = ("central_storage", "parameter_server")
    reuses_own_clusters = False

    def check_counterpart(self, topology: Topology) -> None:
        if topology.kind in self.missing_kinds:
            raise UnsupportedError(
                f"The {self.name} backend has no counterpart of a "
                f"{topology.kind.replace('_', '-')} strategy."
            )
        for name in topology.devices:
            if DeviceSpec.from_string(name).job:
                raise UnsupportedError(
                    f"The {self.name} backend has no counterpart of a remote device, as {name} is."
                )

    @contextlib.contextmanager
    def mode(self, mode: str) -> Iterator[None]:
        global in_graph_mode
        before, in_graph_mode = in_graph_mode, mode == "graph"
        try:
            yield
        finally:
            in_graph_mode = before
