"""TensorFlow's global settings, and what else a worker takes over from the main process.

A worker starts TensorFlow before it imports the test. A module that configures TensorFlow at
import then sets what is already set, which TensorFlow allows.
"""

import multiprocessing
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from strategies._backends import _settings
from strategies._backends._settings import Setting
from strategies._backends._tensorflow import _devices, _internals

_threading, _experimental, _debugging = tf.config.threading, tf.config.experimental, tf.debugging


def _switch(get: Callable[[], bool], on: Callable[[], None], off: Callable[[], None]) -> Setting:
    return Setting(get, lambda is_on: on() if is_on else off())


TABLE: _settings.Table = {
    **_settings.NUMPY,
    "eager functions": Setting(tf.config.functions_run_eagerly, tf.config.run_functions_eagerly),
    "soft placement": Setting(
        tf.config.get_soft_device_placement, tf.config.set_soft_device_placement
    ),
    "jit": Setting(tf.config.optimizer.get_jit, tf.config.optimizer.set_jit),
    "tf32": Setting(
        _experimental.tensor_float_32_execution_enabled,
        _experimental.enable_tensor_float_32_execution,
    ),
    "device policy": Setting(_experimental.get_device_policy, _experimental.set_device_policy),
    "placement log": Setting(
        _debugging.get_log_device_placement, _debugging.set_log_device_placement
    ),
    "traceback filter": _switch(
        _debugging.is_traceback_filtering_enabled,
        _debugging.enable_traceback_filtering,
        _debugging.disable_traceback_filtering,
    ),
    "check numerics": _switch(
        _internals.checks_numerics,
        _debugging.enable_check_numerics,
        _debugging.disable_check_numerics,
    ),
    **{name: Setting(*pair) for name, pair in _internals.switches().items()},
}


class Settings(NamedTuple):
    table: _settings.Values
    v2: bool
    eager: bool
    cpus: int
    gpus: _devices.GpuSettings
    inter_op_threads: int
    intra_op_threads: int
    # Lets a worker use the proxies of TensorFlow's `multi_process_runner.manager()`.
    authkey: bytes

    def __repr__(self) -> str:
        return "Settings(...)"  # The key is a secret.


def capture() -> Settings:
    return Settings(
        _settings.capture(TABLE),
        _internals.v2_enabled(),
        _internals.is_eager_by_default(),
        _devices.count("CPU"),
        _devices.gpu_settings(),
        _threading.get_inter_op_parallelism_threads(),
        _threading.get_intra_op_parallelism_threads(),
        bytes(multiprocessing.current_process().authkey),
    )


def restore(settings: Settings) -> None:
    if settings.v2 != _internals.v2_enabled():
        set_v2_enabled(settings.v2)
    set_eager_by_default(settings.eager)
    _settings.restore(TABLE, settings.table)
    multiprocessing.current_process().authkey = settings.authkey
    if not _internals.has_started():
        _devices.set_at_least("CPU", settings.cpus)
        _threading.set_inter_op_parallelism_threads(settings.inter_op_threads)
        _threading.set_intra_op_parallelism_threads(settings.intra_op_threads)


def set_eager_by_default(eager: bool) -> None:
    if eager and not _internals.is_eager_by_default():
        tf.compat.v1.reset_default_graph()  # TensorFlow refuses the switch while there is one.
        tf.compat.v1.enable_eager_execution()
    elif not eager and _internals.is_eager_by_default():
        tf.compat.v1.disable_eager_execution()


def set_v2_enabled(enabled: bool) -> None:
    set_eager_by_default(enabled)
    (tf.compat.v1.enable_v2_behavior if enabled else tf.compat.v1.disable_v2_behavior)()
