"""TPU strategies. Making a resolver contacts a cloud address, so only a TPU run makes one."""

import functools
import os
from typing import Any

import tensorflow as tf
from absl import flags

from combinations.backend import Topology, UnsupportedError
from combinations.backend.compat import target_hardware
from strategies._backends._tensorflow import _internals

# One replica, on core 0 of the chip at (0, 0, 0).
_FIRST_CORE = [[[0, 0, 0, 0]]]


def _flag(name: str) -> Any:
    """Returns one of the program's own flags, or None if it is empty or not defined."""
    return (flags.FLAGS[name].value or None) if name in flags.FLAGS else None


def is_asked_for(cloud: bool) -> bool:
    """The `tpu` flag asks for a Cloud TPU. Without it, the program's name asks for a local one."""
    return cloud if _flag("tpu") else not cloud and target_hardware() == "TPU"


@functools.cache
def _connect() -> tuple[Any, Any]:
    """Returns the resolver and the TPU's topology. To initialize again would wipe its memory."""
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(
        tpu=_flag("tpu") or os.environ.get("TPU_NAME") or "local",
        zone=_flag("zone"),
        project=_flag("project"),
    )
    with _internals.eager_mode():
        tf.config.experimental_connect_to_cluster(resolver)
    return resolver, tf.tpu.experimental.initialize_tpu_system(resolver)


def strategy(topology: Topology) -> Any:
    if not is_asked_for(topology.cloud):  # A fixture's `.strategy` has no preflight.
        raise UnsupportedError(
            "Needs a Cloud TPU, named by the tpu flag."
            if topology.cloud
            else "Needs a local TPU: a program whose name ends in test_tpu, with no tpu flag."
        )
    resolver, hardware = _connect()
    assignment = None
    if len(topology.devices) == 1:
        assignment = tf.tpu.experimental.DeviceAssignment(hardware, _FIRST_CORE)
    if _internals.v2_enabled():
        built = tf.distribute.TPUStrategy(
            resolver, assignment, experimental_spmd_xla_partitioning=topology.spmd
        )
    else:
        v1_class = tf.compat.v1.distribute.experimental.TPUStrategy
        built = v1_class(resolver, topology.steps_per_run, assignment)
    _internals.pack_variables(built, topology.packed_variables)
    return built
