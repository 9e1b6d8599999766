"""Named distributions: values that become a live strategy for each case."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from combinations._adapters._topology import ClusterShape


class NamedDistribution:
    """A named way to build a strategy, with what it needs.

    Under any key of a combination, it reaches the test as a fresh strategy, built inside the mode:

        three = NamedDistribution("Three", lambda: runtime.MirroredStrategy(THREE_CPUS))

    Args:
        name: What test names call it.
        distribution_fn: Builds the strategy.
        required_gpus: With fewer GPUs, logical ones included, the case skips.
        required_physical_gpus: With fewer cards, the case skips.
        required_tpu: Whether it needs a TPU.
        use_cloud_tpu: Whether that TPU is the one that the program's `tpu` flag names.
        has_chief: Whether its cluster has a chief.
        num_workers: The workers of its cluster, the chief not counted.
        num_ps: The parameter servers of its cluster.
        share_gpu: If false, and there are enough cards, each worker sees its own.
        pool_runner_fn: Gives `runner` its value. It is never used to run a case.
        no_xla: Whether it skips when TensorFlow is built for XLA tests.
    """

    def __init__(
        self,
        name: str,
        distribution_fn: Callable[[], object],
        required_gpus: int | None = None,
        required_physical_gpus: int = 0,
        required_tpu: bool = False,
        use_cloud_tpu: bool = False,
        has_chief: bool = False,
        num_workers: int = 1,
        num_ps: int = 0,
        share_gpu: bool = True,
        pool_runner_fn: Callable[[], object] | None = None,
        no_xla: bool = False,
    ) -> None:
        if not isinstance(name, str) or not callable(distribution_fn):
            raise TypeError(
                f"NamedDistribution takes a name and a function, not a {type(name).__name__} and "
                f"a {type(distribution_fn).__name__}. "
                'Write NamedDistribution("Name", lambda: strategy).'
            )
        self._name = name
        self._distribution_fn = distribution_fn
        self._pool_runner_fn = pool_runner_fn
        self.required_gpus = required_gpus
        self.required_physical_gpus = required_physical_gpus
        self.required_tpu = required_tpu
        self.use_cloud_tpu = use_cloud_tpu
        self.has_chief = has_chief
        self.num_workers = num_workers
        self.num_ps = num_ps
        self.share_gpu = share_gpu
        self.no_xla = no_xla

    @property
    def runner(self) -> Any:
        return self._pool_runner_fn() if self._pool_runner_fn else None

    @property
    def strategy(self) -> Any:
        """A new strategy."""
        return self._distribution_fn()

    def __repr__(self) -> str:
        return self._name


def is_tensorflows(kind: type) -> bool:
    """Returns whether `kind` is TensorFlow's own NamedDistribution, or a subclass of it."""
    home = ("tensorflow.python.distribute.combinations", "NamedDistribution")
    return any((base.__module__, base.__name__) == home for base in kind.__mro__)


def from_tensorflow(theirs: Any) -> NamedDistribution:
    """Returns a distribution with the name, the needs and the strategies of TensorFlow's own."""
    needs = inspect.signature(NamedDistribution).parameters.keys() & vars(theirs).keys()
    return NamedDistribution(
        repr(theirs), lambda: theirs.strategy, **{need: getattr(theirs, need) for need in needs}
    )


def is_optional(distribution: NamedDistribution) -> bool:
    """Returns whether a test may leave the distribution out of its signature."""
    return bool(getattr(distribution, "_optional", False))


def cluster_of(distribution: NamedDistribution) -> ClusterShape:
    return ClusterShape(
        distribution.has_chief,
        distribution.num_workers,
        distribution.num_ps,
        distribution.share_gpu,
    )


def distributions_in(values: Mapping[str, Any]) -> dict[str, NamedDistribution]:
    return {k: v for k, v in values.items() if issubclass(type(v), NamedDistribution)}
