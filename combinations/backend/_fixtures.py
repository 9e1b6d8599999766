"""Makes fixtures: values that mean the same on every backend, and come alive on the current one."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from combinations._adapters._protocol import Optimizers, part_of
from combinations._adapters._topology import OptimizerSpec, Topology
from combinations._matrix._values import NamedBackend, NamedObject
from combinations._run import _fixtures, _frontend_cases, _preflight
from combinations._run._distribution import NamedDistribution
from combinations._run._state import STATE, current_backend

if TYPE_CHECKING:
    from combinations._workers._functions._fixture_job import Job

__tracebackhide__ = True


def _describe(name: str, topology: Topology) -> str:
    jobs = ", ".join(f"{size} {job}" for job, size in topology.cluster.jobs.items())
    lines = [
        f"The strategy fixture {name}: a {topology.kind.replace('_', '-')} strategy.",
        "",
        f"Processes: {jobs if topology.cluster.is_multi_process else 1}",
        f"Devices of each: {', '.join(topology.devices)}",
    ]
    if topology.mesh:
        lines.append(f"Mesh: {', '.join(f'{axis}={size}' for axis, size in topology.mesh)}")
    lines += [
        "",
        "Give it to combine() under any key, and the test gets a live strategy of its backend.",
        "On PyTorch each device is a rank. Its `run` and `start` call a function in its processes.",
    ]
    return "\n".join(lines)


class StrategyFixture(NamedDistribution):
    """A distribution that is data. It reaches a test as its backend's strategy for a topology.

    Args:
        name: What test names call it.
        topology: Its devices and processes.
        physical: Whether its GPUs must be cards, and not logical devices.
        no_xla: Whether it skips where `Devices.xla_enabled` is true.
        optional: Whether only a test that names its key is given the strategy.
    """

    def __init__(
        self,
        name: str,
        topology: Topology,
        *,
        physical: bool = False,
        no_xla: bool = False,
        optional: bool = False,
    ) -> None:
        cluster = topology.cluster
        super().__init__(
            name,
            self._build,
            required_gpus=None if physical else topology.gpus or None,
            required_physical_gpus=topology.gpus if physical else 0,
            required_tpu=bool(topology.tpus),
            use_cloud_tpu=topology.cloud,
            has_chief=cluster.has_chief,
            num_workers=cluster.num_workers,
            num_ps=cluster.num_ps,
            share_gpu=cluster.share_gpu,
            no_xla=no_xla,
        )
        self._topology = topology
        self._optional = optional
        self.__doc__ = _describe(name, topology)

    def _build(self) -> object:
        return _fixtures.build_strategy(self, self._topology)

    def _not_live(self) -> NoReturn:
        raise AttributeError(
            f"{self!r} is a fixture, not a strategy. Pass it through "
            "generate(combine(strategy=...)), or build one with its `.strategy`."
        )

    scope = reduce = num_replicas_in_sync = property(_not_live)

    def run(self, fn: Callable[..., Any], /, *args: Any) -> list[Any]:
        """Calls a function in each of this fixture's processes, and returns their results by rank.

            topology(4).run(save, folder)
            assert topology(2).run(load, folder) == [expected] * 2

        Their group is ready, and the fixture's `.strategy` works there. The backend is chosen as
        for a case, and an error or a deadlock is reported as for a case.

        Args:
            fn: The function. A closure works.
            *args: Its arguments.

        Raises:
            unittest.SkipTest: If a case with this fixture would skip.
        """
        return self.start(fn, *args).join()

    def start(self, fn: Callable[..., object], /, *args: object) -> "Job":
        """Starts what `run` does, and returns a job with `kill(rank)` and `join()`.

        Args:
            fn: The function. A closure works.
            *args: Its arguments.
        """
        from combinations._workers._functions import _fixture_job  # Slow, and seldom needed.

        return _fixture_job.start(self, _preflight.place_fixture(self), fn, args)


def backend_fixture(name: str) -> NamedBackend:
    """Returns a fixture that puts its cases on one backend.

    Args:
        name: The name that the backend is registered under.
    """
    return NamedBackend(name)


def _build_optimizer(spec: OptimizerSpec, /, *args: object, **kwargs: object) -> object:
    backend = current_backend()
    if STATE.running and (own := _frontend_cases.optimizer(STATE.running, spec, args, kwargs)):
        return own
    return part_of(backend, Optimizers).optimizer(spec, *args, **kwargs)


def optimizer_fixture(name: str, spec: OptimizerSpec) -> NamedObject:
    """Returns a fixture that builds a new optimizer each time that it is called.

    Args:
        name: What test names call it.
        spec: The optimizer.
    """
    fixture = NamedObject(name, functools.partial(_build_optimizer, spec))
    settings = ", ".join(f"{key}={value:g}" for key, value in spec.settings.items())
    fixture.__doc__ = (
        f"The optimizer fixture {name}: {spec.algorithm}, with {settings}.\n\n"
        "Calling it builds a new optimizer of the case's backend. Arguments override its settings."
    )
    return fixture
