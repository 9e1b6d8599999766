"""Virtual devices. TensorFlow fixes them when it starts, so they are reserved before that."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Sequence

import tensorflow as tf

from combinations.backend import Topology
from strategies._backends._tensorflow import _internals

# A logical GPU must state its memory.
_GPU_MEGABYTES = 2048

# The most CPUs that any fixture has asked for, so that one restart serves them all.
_wanted_cpus = 1


@dataclasses.dataclass(frozen=True)
class GpuSettings:
    """For each card of a process: whether it is visible, and whether its memory is set to grow."""

    visible: tuple[bool, ...]
    growing: tuple[bool, ...]


def gpu_settings() -> GpuSettings:
    cards, visible = tf.config.list_physical_devices("GPU"), tf.config.get_visible_devices("GPU")
    return GpuSettings(
        tuple(card in visible for card in cards),
        tuple(bool(tf.config.experimental.get_memory_growth(card)) for card in cards),
    )


def share_gpu_memory() -> None:
    """Keeps the first process that uses a card from taking all of its memory."""
    if tf.config.list_physical_devices("GPU"):
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def take_on(parent: GpuSettings) -> None:
    """Sets this worker's cards up as the main process has its own."""
    share_gpu_memory()
    cards = tf.config.list_physical_devices("GPU")
    if not cards:
        return
    # A worker may be shown only its share of the cards, and then their numbers mean others.
    visible = parent.visible if len(cards) == len(parent.visible) else [any(parent.visible)]
    shown = [card for card, is_visible in zip(cards, itertools.cycle(visible)) if is_visible]
    tf.config.set_visible_devices(shown, "GPU")
    if any(parent.growing):
        for card in shown:
            tf.config.experimental.set_memory_growth(card, True)


def keep_share(place: int, sharers: int) -> None:
    """Hides the cards of the other ranks that a launcher has started on this machine."""
    tf.config.set_visible_devices(tf.config.get_visible_devices("GPU")[place::sharers], "GPU")


def keep_gpus(count: int) -> None:
    """Hides all cards but the first `count`."""
    tf.config.set_visible_devices(tf.config.get_visible_devices("GPU")[:count], "GPU")


def of_topology(topology: Topology, simulated: bool) -> list[str]:
    """Returns the device of each replica. Simulated, replica n is on CPU n.

    Collectives order their devices by name, so any other choice would gather out of order.
    """
    if not simulated:
        return list(topology.devices)
    return [
        tf.DeviceSpec.from_string(name).replace(device_type="CPU", device_index=index).to_string()
        for index, name in enumerate(topology.devices)
    ]


def _shares(device_type: str) -> list[int]:
    """Returns how many logical devices each visible physical one has."""
    return [
        len(tf.config.get_logical_device_configuration(device) or [device])
        for device in tf.config.get_visible_devices(device_type)
    ]


def count(device_type: str) -> int:
    """Returns this process's logical devices. Unlike `list_logical_devices`, it starts nothing."""
    return sum(_shares(device_type))


def set_at_least(device_type: str, wanted: int) -> None:
    shares = _shares(device_type)
    if not shares:
        raise RuntimeError(f"No {device_type} found, so TensorFlow cannot make logical ones.")
    if sum(shares) >= wanted:
        return
    if _internals.has_started():
        raise RuntimeError(
            f"Virtual devices cannot be modified after being initialized: TensorFlow has started "
            f"with {sum(shares)} {device_type}(s), and {wanted} are wanted. Ask for them at the "
            "top of the file, before any tensor is made."
        )
    memory = _GPU_MEGABYTES if device_type == "GPU" else None
    # The last card, since the first may drive a display.
    tf.config.set_logical_device_configuration(
        tf.config.get_visible_devices(device_type)[-1],
        [tf.config.LogicalDeviceConfiguration(memory)] * (wanted - sum(shares[:-1])),
    )


def cpus_for(devices: Sequence[str]) -> int:
    """Returns how many CPUs there must be for all of `devices` to exist."""
    specs = map(tf.DeviceSpec.from_string, devices)
    return max((spec.device_index + 1 for spec in specs if spec.device_type == "CPU"), default=1)


def reserve_cpus(devices: Sequence[str]) -> None:
    """Makes room for `devices`, unless it is too late."""
    global _wanted_cpus
    _wanted_cpus = max(_wanted_cpus, cpus_for(devices))
    if not _internals.has_started():
        set_at_least("CPU", cpus_for(devices))


def provide_for(topology: Topology, simulated: bool) -> None:
    """Makes room for a one-process topology. If too late, this warns and restarts TensorFlow."""
    if topology.cluster.is_multi_process:
        return
    devices = of_topology(topology, simulated)
    reserve_cpus(devices)
    if count("CPU") >= cpus_for(devices):
        return
    problem = f"TensorFlow started with {count('CPU')} CPU(s), too few for {', '.join(devices)}."
    remedy = (
        f"Call strategy_combinations.set_virtual_cpus_to_at_least({_wanted_cpus}) before any "
        "tensor is made, or make tensors in setUp and not at import."
    )
    if not _internals.can_restart():
        raise RuntimeError(
            f"{problem} It cannot restart inside a graph or mode scope, or in a cluster. {remedy}"
        )
    warnings.warn(
        f"{problem} Its context is restarted with the same seed and settings; tensors and "
        f"functions made earlier stay in the old one. {remedy}",
        RuntimeWarning,
        stacklevel=2,
    )
    _internals.restart()
    set_at_least("CPU", _wanted_cpus)
