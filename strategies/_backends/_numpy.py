"""The NumPy backend: fixtures on the embedded runtime."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from combinations._backend import Backend, OptimizerSpec, Topology
from strategies import runtime
from strategies.runtime import _execution, _nest, _optimizers, _placement


class NumpyBackend(Backend):
    name = "numpy"
    has_only_virtual_devices = True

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
        raise NotImplementedError(topology.kind)

    def optimizer(self, spec: OptimizerSpec, *args: Any, **kwargs: Any) -> Any:
        return _optimizers.build(spec.algorithm, spec.family, *args, **{**spec.settings, **kwargs})

    def function(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        return runtime.function(*args, **kwargs)

    def evaluate(self, value: Any) -> Any:
        return _execution.evaluate(value)

    def stack_replicas(self, strategy: Any, value: Any) -> Any:
        def stack(leaf: Any) -> Any:
            rows = [np.expand_dims(each, 0) for each in strategy.experimental_local_results(leaf)]
            if not isinstance(leaf, runtime.PerReplica):
                return rows[0]
            return strategy.gather(runtime.PerReplica(rows), axis=0)

        return _nest.map_structure(stack, value)

    def set_logical_devices(self, device_type: str, count: int) -> None:
        _placement.reserve_devices(device_type, count)


BACKEND = NumpyBackend()
