"""The TensorFlow backend: fixtures on real `tf.distribute`.

_devices      virtual devices, and the restart when they are asked for too late
_switches     the global settings
_clusters     multi-worker and parameter-server strategies
_tpu          TPU strategies
_evaluation   modes, sessions and values
_waits        tells deadlock detection of a pending collective
_replacements what `tensorflow_compat` installs
_internals    every private name of TensorFlow that these use
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from combinations import backend
from combinations.backend import OptimizerSpec, Task, Topology, UnsupportedError
from strategies._backends import _settings, _versions

_versions.require("TensorFlow", tf.__version__, "2.18")

# ruff: noqa: E402
from strategies._backends._tensorflow import (
    _clusters,
    _devices,
    _evaluation,
    _internals,
    _switches,
    _tpu,
)

_v1 = tf.compat.v1

# The V1 class and the V2 class of each strategy that lives in one process.
_LOCAL_CLASSES = {
    "one_device": (_v1.distribute.OneDeviceStrategy, tf.distribute.OneDeviceStrategy),
    "mirrored": (_v1.distribute.MirroredStrategy, tf.distribute.MirroredStrategy),
    "central_storage": (
        _v1.distribute.experimental.CentralStorageStrategy,
        tf.distribute.experimental.CentralStorageStrategy,
    ),
}
# The name of each algorithm's class in `tf.compat.v1.train` and in `tf_keras.optimizers.legacy`.
_OPTIMIZER_NAMES = {
    "sgd": {"v1": "GradientDescentOptimizer", "keras": "SGD"},
    "adadelta": {"v1": "AdadeltaOptimizer", "keras": "Adadelta"},
    "adagrad": {"v1": "AdagradOptimizer", "keras": "Adagrad"},
    "adam": {"v1": "AdamOptimizer", "keras": "Adam"},
    "adamax": {"keras": "Adamax"},
    "ftrl": {"v1": "FtrlOptimizer", "keras": "Ftrl"},
    "nadam": {"keras": "Nadam"},
    "rmsprop": {"v1": "RMSPropOptimizer", "keras": "RMSprop"},
}


def _keras_optimizers() -> Any:
    try:
        import tf_keras  # Slow, and most tests need none of it.
    except ModuleNotFoundError as error:
        if error.name != "tf_keras":
            raise
        # Any other release of it would have pip replace TensorFlow.
        release = ".".join(tf.__version__.split(".")[:2])
        raise UnsupportedError(
            f"The Keras optimizer fixtures need tf-keras. Run: pip install 'tf-keras=={release}.*'"
        ) from None
    return tf_keras.optimizers.legacy


class TensorFlowBackend(
    backend.Backend,
    backend.Devices,
    backend.Clusters,
    backend.Optimizers,
    backend.Versions,
):
    name = "tensorflow"
    reuses_own_clusters = False
    spans_machines = True

    # In a worker, how the main process has set its cards up.
    _parents_gpus: _devices.GpuSettings

    def gpu_count(self, physical: bool) -> int:
        return len(tf.config.list_physical_devices("GPU")) if physical else _devices.count("GPU")

    def has_tpu(self, cloud: bool) -> bool:
        return _tpu.is_asked_for(cloud)

    def xla_enabled(self) -> bool:
        return _internals.xla_enabled()

    def check_counterpart(self, topology: Topology) -> None:
        if topology.mesh:
            raise UnsupportedError("A tf.distribute strategy has no mesh with named axes.")
        if topology.tpus and topology.kind != "tpu":
            raise UnsupportedError("On TensorFlow, only the tpu_strategy fixtures use a TPU.")

    def check_supported(self, topology: Topology, simulated: bool) -> None:
        if topology.kind == "tpu" and simulated:
            raise UnsupportedError("TensorFlow's TPUStrategy cannot be simulated: it needs a TPU.")

    def around_case(
        self, topology: Topology, simulated: bool
    ) -> contextlib.AbstractContextManager[Any]:
        # Before `setUp`, whose tensors must not be left in an old context.
        _devices.provide_for(topology, simulated)
        return _settings.kept(_switches.TABLE)

    def reserve(self, topology: Topology, simulated: bool) -> None:
        if topology.cluster.is_multi_process:
            _devices.share_gpu_memory()
        elif topology.kind != "tpu":
            _devices.reserve_cpus(_devices.of_topology(topology, simulated))

    def preload(self) -> Sequence[str]:
        return ["tf_keras"] if "tf_keras" in sys.modules else []

    def capture_state(self) -> _switches.Settings:
        return _switches.capture()

    def restore_state(self, state: _switches.Settings) -> None:
        _clusters.stop_coordinators()
        _switches.restore(state)
        self._parents_gpus = state.gpus

    def has_started(self) -> bool:
        return _internals.has_started()

    def join_cluster(self, topology: Topology, simulated: bool, task: Task) -> None:
        _devices.take_on(self._parents_gpus)
        if task.cards and task.cards.are_enough:
            _devices.keep_share(task.cards.place, task.cards.sharers)
        _clusters.join(topology, simulated, task)
        # The test's module is imported next. It has already had its effect, in the main process.
        _internals.ignore_device_settings(while_=lambda: backend.current_case() is None)

    def interrupt(self) -> None:
        _internals.abort_collectives("The other ranks will not join this collective.")

    def is_caused_by_peer(self, error: BaseException) -> bool:
        return _clusters.is_caused_by_peer(error)

    def mode(self, mode: str) -> contextlib.AbstractContextManager[Any]:
        return _evaluation.graph_mode() if mode == "graph" else _internals.eager_mode()

    def v2_enabled(self) -> bool:
        return _internals.v2_enabled()

    def set_v2_enabled(self, enabled: bool) -> None:
        _switches.set_v2_enabled(enabled)

    def strategy(self, topology: Topology, simulated: bool) -> Any:
        _devices.provide_for(topology, simulated)
        match topology.kind:
            case "default":
                return _internals.default_strategy()
            case "multi_worker":
                return _clusters.multi_worker_strategy(topology, simulated)
            case "parameter_server":
                return _clusters.parameter_server_strategy(topology, simulated)
            case "tpu":
                return _tpu.strategy(topology)
        devices = _devices.of_topology(topology, simulated)
        if topology.kind == "mirrored":
            _internals.use_new_collective_keys()
        v1_class, v2_class = _LOCAL_CLASSES[topology.kind]
        kind = v2_class if self.v2_enabled() else v1_class
        strategy = kind(devices[0] if topology.kind == "one_device" else devices)
        if not topology.merge_call:
            _internals.avoid_merge_call(strategy)
        return strategy

    def using(self, strategy: Any) -> contextlib.AbstractContextManager[Any]:
        return _clusters.session_for(strategy)

    def optimizer(self, spec: OptimizerSpec, *args: Any, **kwargs: Any) -> Any:
        home = _v1.train if spec.family == "v1" else _keras_optimizers()
        kind = getattr(home, _OPTIMIZER_NAMES[spec.algorithm][spec.family])
        given = inspect.signature(kind).bind_partial(*args).arguments
        settings = {name: value for name, value in spec.settings.items() if name not in given}
        return kind(*args, **{**settings, **kwargs})

    def function(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        function: Callable[..., Any] = tf.function(*args, **kwargs)
        return function

    def evaluate(self, value: Any) -> Any:
        return _evaluation.evaluate(value)

    def stack_replicas(self, strategy: Any, value: Any) -> Any:
        return _evaluation.stack_replicas(strategy, value)

    def seeded(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        return _evaluation.seeded(seed)

    def random_state(self) -> int | None:
        return _internals.eager_seed()

    def set_variable_policy(self, strategy: Any, policy: Any) -> None:
        _internals.set_variable_policy(strategy, policy)

    def set_logical_devices(self, device_type: str, count: int) -> None:
        _devices.set_at_least(device_type, count)


BACKEND = TensorFlowBackend()
