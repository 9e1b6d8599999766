"""Every private name of TensorFlow that the backend uses. A new release can break only this."""

import contextlib
import importlib
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import tensorflow as tf

from combinations.backend import require_names

require_names(
    f"TensorFlow {tf.__version__}",
    "any case",
    """
    tensorflow.python.tf2:enabled tensorflow.python.data.ops.debug_mode:toggle_debug_mode
    tensorflow.python.framework.{ops:has_default_graph,test_util:is_xla_enabled}
    tensorflow.python.framework.config:{is_op_determinism_enabled,disable_op_determinism}
    tensorflow.python.{ops.gen_collective_ops,eager.execute}
    tensorflow.python.eager.context:{eager_mode,default_execution_mode,_reset_context,global_seed}
    tensorflow.python.eager.context:Context.{abort_collective_ops,configure_coordination_service}
    tensorflow.python.eager.context:Context.__init__(_{context_handle,server_def})
    tensorflow.python.eager.context:Context.__init__(_optimizer_experimental_options)
    tensorflow.python.eager.context:Context._internal_operation_seed(_rng)
    tensorflow.python.distribute.distribute_lib:{_defaults,_get_default_strategy}
    tensorflow.python.distribute.multi_process_lib:_test_main_called
    tensorflow.python.distribute.mirrored_strategy:MirroredStrategy._collective_key_base
    tensorflow.python.distribute.mirrored_strategy:MirroredExtended._use_merge_call
    tensorflow.python.distribute.collective_all_reduce_strategy:CollectiveAllReduceExtended._{enable_check_health,initialize_local_devices}
    """,
)

# ruff: noqa: E402
from tensorflow.python import tf2
from tensorflow.python.data.ops import debug_mode
from tensorflow.python.distribute import (
    collective_all_reduce_strategy,
    distribute_lib,
    multi_process_lib,
)
from tensorflow.python.eager import context
from tensorflow.python.framework import config, ops, test_util

_AllReduceExtended = collective_all_reduce_strategy.CollectiveAllReduceExtended

# The innermost Python frame is in one of these while an eager collective or a function runs.
COLLECTIVE_MODULES = ("tensorflow.python.ops.gen_collective_ops", "tensorflow.python.eager.execute")
# More than the groups of any one strategy, and small enough for 2 million of them in an int32.
_KEYS_PER_STRATEGY = 1000
# What a Context holds besides its settings.
_LIVE_STATE = frozenset(
    [
        "_context_devices",
        "_context_handle",
        "_context_switches",
        "_device_lock",
        "_id",
        "_initialize_lock",
        "_initialized",
        "_logical_devices",
        "_num_gpus",
        "_tensor_cache_deleter",
        "_thread_local_data",
    ]
)
# The modules of TensorFlow's own test machinery, by what they offer.
_TEST_MACHINERY = {
    "test": ["python.framework.test_combinations"],
    "framework": ["python.framework.combinations", "{api}.test.combinations"],
    "distribute": [
        "python.distribute.combinations",
        "python.distribute.strategy_combinations",
        "{api}.distribute.combinations",
    ],
    "runner": ["python.distribute.multi_process_runner", "{api}.distribute.multi_process_runner"],
    "util": ["python.distribute.test_util"],
}
_APIS = ("_api.v2.__internal__", "_api.v2.compat.v2.__internal__")


def test_machinery() -> list[tuple[str, Any]]:
    """Imports all of those modules, and returns each with what it offers."""
    return [
        (role, importlib.import_module(f"tensorflow.{name}"))
        for role, patterns in _TEST_MACHINERY.items()
        for name in {pattern.format(api=api) for pattern in patterns for api in _APIS}
    ]


def is_named_distribution(value: Any) -> bool:
    """Returns whether `value` is one of TensorFlow's own, even after its class was replaced."""
    home = ("tensorflow.python.distribute.combinations", "NamedDistribution")
    return any((base.__module__, base.__name__) == home for base in type(value).__mro__)


def allow_processes() -> None:
    """Lets what is left of TensorFlow's `multi_process_runner` work without its own main."""
    multi_process_lib._test_main_called = True


def v2_enabled() -> bool:
    return bool(tf2.enabled())


def checks_numerics() -> bool:
    owners = (getattr(each, "__self__", None) for each in context.context().op_callbacks)
    return any(type(each).__name__ == "CheckNumericsCallback" for each in owners)


def _set_grappler_options(options: dict[str, Any]) -> None:
    context.context()._optimizer_experimental_options = {}
    tf.config.optimizer.set_experimental_options(options)


def switches() -> dict[str, tuple[Callable[[], object], Callable[[Any], object]]]:
    """Returns the getter and the setter of each global setting that has no public pair."""
    return {
        "determinism": (
            config.is_op_determinism_enabled,
            lambda on: config.enable_op_determinism() if on else config.disable_op_determinism(),
        ),
        "data debugging": (lambda: debug_mode.DEBUG_MODE, debug_mode.toggle_debug_mode),
        "grappler": (
            lambda: dict(context.context()._optimizer_experimental_options),
            _set_grappler_options,
        ),
    }


def xla_enabled() -> bool:
    return bool(test_util.is_xla_enabled())


def eager_mode() -> contextlib.AbstractContextManager[Any]:
    manager: contextlib.AbstractContextManager[Any] = context.eager_mode()
    return manager


def is_eager_by_default() -> bool:
    return bool(context.default_execution_mode == context.EAGER_MODE)


def session_config() -> Any:
    """Returns a new ConfigProto with the devices and settings of `tf.config`."""
    return context.context().config


def has_started() -> bool:
    """Returns whether the devices are fixed."""
    return context.context()._context_handle is not None


def ignore_device_settings(while_: Callable[[], bool]) -> None:
    """Makes the `tf.config` calls that are refused after the start do nothing, at some times."""

    def ignoring(method: Callable[..., None]) -> Callable[..., None]:
        def call(*args: Any, **kwargs: Any) -> None:
            if not (has_started() and while_()):
                method(*args, **kwargs)

        return call

    for name in ("set_logical_device_configuration", "set_memory_growth", "set_visible_devices"):
        setattr(context.Context, name, ignoring(getattr(context.Context, name)))


def can_restart() -> bool:
    """Returns whether a new context would be in this one's mode, and miss no cluster."""
    live = context.context()
    return bool(
        live.executing_eagerly() == is_eager_by_default()
        and not ops.has_default_graph()
        and live._server_def is None
        and live._collective_ops_server_def is None
    )


def restart() -> None:
    """Replaces the context by one that has not started, with the same seed and settings."""
    settings = {k: v for k, v in vars(context.context()).items() if k not in _LIVE_STATE}
    synchronous = tf.config.experimental.get_synchronous_execution()
    context._reset_context()
    vars(context.context()).update(settings)
    tf.config.experimental.set_synchronous_execution(synchronous)


def abort_collectives(message: str) -> None:
    """Makes each pending collective raise, and each later one until there is a new strategy."""
    context.context().abort_collective_ops(tf.errors.CANCELLED, message)


def default_strategy() -> Any:
    """Returns the default strategy, which is made anew if it is of the other API version."""
    is_v2 = isinstance(distribute_lib._get_default_strategy(), tf.distribute.Strategy)
    if is_v2 != v2_enabled():
        distribute_lib._defaults.update(dict.fromkeys(distribute_lib._defaults))
    return distribute_lib._get_default_strategy()


def use_new_collective_keys() -> None:
    """Keeps the next MirroredStrategy's collectives apart from those of all earlier ones."""
    classes = (tf.distribute.MirroredStrategy, tf.compat.v1.distribute.MirroredStrategy)
    base = max(each._collective_key_base for each in classes) + _KEYS_PER_STRATEGY
    for each in classes:
        each._collective_key_base = base


def avoid_merge_call(strategy: Any) -> None:
    strategy.extended._use_merge_call = lambda: False


def set_variable_policy(strategy: Any, policy: Any) -> None:
    if hasattr(strategy, "extended"):  # A user's own distribution may give any object.
        strategy.extended._use_var_policy = policy


def eager_seed() -> int | None:
    seed: int | None = context.global_seed()
    return seed


def set_eager_seed(seed: int | None) -> None:
    context.set_global_seed(seed)


def count_operation_seeds() -> None:
    """Numbers the seeds of eager operations from 0, as a graph does, so both modes draw alike."""
    numbers = itertools.count()
    context.context()._rng = types.SimpleNamespace(randint=lambda low, high: next(numbers))


def pack_variables(tpu_strategy: Any, packed: bool) -> None:
    tpu_strategy._enable_packed_variable_in_eager_mode = packed


def stop_watching_peers() -> None:
    """Turns off the heartbeats, which outlive their strategy and abort a slow worker's peers."""
    _AllReduceExtended._enable_check_health = False
    if context.context().coordination_service is None:
        context.context().configure_coordination_service(service_type="")


@contextlib.contextmanager
def replicas_on_cpus(devices: Sequence[str]) -> Iterator[None]:
    """Has a MultiWorkerMirroredStrategy use several CPUs of each worker. Alone it uses one."""

    def local_devices(_: Any, resolver: Any, worker_device: str) -> tuple[tuple[str, ...], str]:
        return tuple(worker_device + device for device in devices), "CPU"

    with mock.patch.object(_AllReduceExtended, "_initialize_local_devices", local_devices):
        yield


def put_replicas_on_cpus(parameter_server_strategy: Any, devices: Sequence[str]) -> None:
    """Gives each worker a replica on each of these CPUs, as it would have on each GPU."""
    extended = parameter_server_strategy.extended
    extended._num_gpus_per_worker = len(devices)
    kind = type(extended)  # Its `worker_devices` is a property that knows only GPUs.
    extended.__class__ = type(kind.__name__, (kind,), {"worker_devices": tuple(devices)})


def stop_coordinator(parameter_server_strategy: Any) -> None:
    """Ends the threads of the strategy's ClusterCoordinator, and drops what it has queued."""
    if cluster := getattr(parameter_server_strategy._cluster_coordinator, "_cluster", None):
        cluster.stop()
