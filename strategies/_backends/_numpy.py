"""The NumPy backend: fixtures on the embedded runtime."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from combinations import backend
from combinations.backend import OptimizerSpec, Task, Topology
from strategies import _nest, _traffic, runtime
from strategies._backends import _settings
from strategies.runtime import _errors, _execution, _placement


class NumpyBackend(
    backend.Backend, backend.Devices, backend.Clusters, backend.Optimizers, backend.Versions
):
    name = "numpy"
    has_only_virtual_devices = True

    def check_counterpart(self, topology: Topology) -> None:
        if topology.mesh:
            raise backend.UnsupportedError("The numpy backend has no mesh with named axes.")

    def capture_state(self) -> dict[str, Any]:
        return {**_settings.capture(_settings.NUMPY), "v2": self.v2_enabled()}

    def restore_state(self, state: dict[str, Any]) -> None:
        _settings.restore(_settings.NUMPY, state)
        if state["v2"] != self.v2_enabled():
            self.set_v2_enabled(state["v2"])

    def around_case(
        self, topology: Topology, simulated: bool
    ) -> contextlib.AbstractContextManager[Any]:
        return _settings.kept(_settings.NUMPY)

    def preload(self) -> Sequence[str]:
        own = ["runtime._mesh", "runtime._remote", "strategy_combinations"]
        return ["numpy.random", *(f"strategies.{name}" for name in own)]

    def join_cluster(self, topology: Topology, simulated: bool, task: Task) -> None:
        from strategies.runtime import _mesh, _remote

        if topology.kind == "multi_worker":
            _mesh.of(task)
        elif topology.kind == "parameter_server" and task.task_type != "chief":
            _remote.serve(task.folder, task.task_type, task.task_id)

    def end_worker_case(self) -> None:
        if backend.current_task():
            from strategies.runtime import _mesh

            _mesh.end_case()

    def is_caused_by_peer(self, error: BaseException) -> bool:
        if isinstance(error, _errors.ReplicaMismatchError):
            return error.peer_left
        return isinstance(error, runtime.UnavailableError)

    def seeded(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        return _execution.seeded(seed)

    def random_state(self) -> Any:
        return _execution.random_state()

    def mode(self, mode: str) -> contextlib.AbstractContextManager[Any]:
        return _execution.graph_mode() if mode == "graph" else _execution.eager_mode()

    def v2_enabled(self) -> bool:
        return _execution.v2_enabled()

    def set_v2_enabled(self, enabled: bool) -> None:
        (runtime.enable_v2_behavior if enabled else runtime.disable_v2_behavior)()

    def strategy(self, topology: Topology, simulated: bool) -> Any:
        devices, v2 = list(topology.devices), self.v2_enabled()
        match topology.kind:
            case "default":
                return runtime.get_strategy()
            case "one_device":
                return (runtime.OneDeviceStrategy if v2 else runtime.OneDeviceStrategyV1)(*devices)
            case "mirrored":
                return (runtime.MirroredStrategy if v2 else runtime.MirroredStrategyV1)(devices)
            case "central_storage" if v2:
                return runtime.CentralStorageStrategy(devices)
            case "central_storage":
                return runtime.CentralStorageStrategyV1(devices)
            case "tpu" if v2:
                return runtime.TPUStrategyV2(num_cores=len(devices))
            case "tpu":
                return runtime.TPUStrategyV1(
                    steps_per_run=topology.steps_per_run, num_cores=len(devices)
                )
            case "multi_worker":
                return runtime.CollectiveAllReduceStrategy(devices=devices)
            case "parameter_server":
                return runtime.ParameterServerStrategyV2(devices=devices)

    @contextlib.contextmanager
    def using(self, strategy: Any) -> Iterator[None]:
        try:
            yield
        finally:  # Now, since `tearDown` may wait for a peer that is waiting for this worker.
            self.end_worker_case()

    def optimizer(self, spec: OptimizerSpec, *args: Any, **kwargs: Any) -> Any:
        from strategies.runtime import _optimizers  # Few runs need it.

        if len(args) > 1:
            raise TypeError("Only the learning rate can be positional. Name the other settings.")
        settings = {**spec.settings, **({"learning_rate": args[0]} if args else {}), **kwargs}
        return _optimizers.Optimizer(spec.algorithm, spec.family, **settings)

    def function(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        traced: Callable[..., Any] = runtime.function(*args, **kwargs)
        return traced

    watch_collectives = staticmethod(_traffic.listening)

    def evaluate(self, value: Any) -> Any:
        return _execution.evaluate(value)

    def stack_replicas(self, strategy: Any, value: Any) -> Any:
        def stack(leaf: Any) -> Any:
            rows = strategy.run(lambda x: np.expand_dims(runtime.identity(x), 0), (leaf,))
            return strategy.gather(rows, axis=0)

        return _nest.map_structure(stack, value)

    def set_logical_devices(self, device_type: str, count: int) -> None:
        _placement.reserve_devices(device_type, count)


BACKEND = NumpyBackend()
