"""Counts and reserves devices without starting JAX, which fixes them when it starts."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import jax

_CPU_COUNT = "jax_num_cpu_devices"
_COUNT_SECONDS = 120
_COUNT_PROGRAM = "import sys, jax; print(len(jax.local_devices(backend=sys.argv[1])))"
# What JAX says where there is no such device, as opposed to one that it cannot open.
_NO_DEVICE = {
    "gpu": re.compile("Unknown backend|_ERROR_NO_DEVICE|No visible GPU devices"),
    "tpu": re.compile("Unknown backend|Backend 'tpu' failed to initialize"),
}
# If a plugin fails to load, JAX only logs that, and then knows no such backend.
_BROKEN_PLUGIN = re.compile("plugin configuration error.*GPU may be present", re.DOTALL)


_update = jax.config.update


@functools.cache
def _has_driver(platform: str) -> bool:
    if platform == "tpu":
        return importlib.util.find_spec("libtpu") is not None
    return platform == "gpu" and bool(
        importlib.util.find_spec("jax_plugins")
        or importlib.metadata.entry_points(group="jax_plugins")
    )


def accelerator_count(platform: str) -> int:
    """Returns how many "gpu" or "tpu" devices there are.

    Raises:
        RuntimeError: With the driver's own words, if there is one that JAX cannot open.
    """
    if not _has_driver(platform):
        return 0
    if has_started():  # A child could not open a TPU that this process holds.
        with contextlib.suppress(RuntimeError):
            return len(jax.local_devices(backend=platform))
    done = _count_in_child(platform, jax.config.jax_platforms or "")
    if done.returncode == 0:
        return int(done.stdout.split()[-1])
    is_broken = _BROKEN_PLUGIN.search(done.stderr) and "_ERROR_NO_DEVICE" not in done.stderr
    if _NO_DEVICE[platform].search(done.stderr) and not is_broken:
        return 0
    raise RuntimeError(
        f"JAX cannot open its {platform.upper()}s. To run without them, set JAX_PLATFORMS=cpu.\n"
        f"{done.stderr}"
    )


@functools.cache
def _count_in_child(platform: str, allowed: str) -> "subprocess.CompletedProcess[str]":
    """Counts devices in a child process, since to count them here would start JAX."""
    variables = {
        "JAX_PLATFORMS": allowed,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    return subprocess.run(
        [sys.executable, "-c", _COUNT_PROGRAM, platform],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=_COUNT_SECONDS,
    )


def has_started() -> bool:
    """Returns whether JAX has fixed its devices, which it shows only by refusing a change."""
    count = jax.config.values[_CPU_COUNT]
    try:
        _update(_CPU_COUNT, count + 1)
    except RuntimeError:
        return True
    _update(_CPU_COUNT, count)
    return False


def _platforms() -> list[str]:
    return list((jax.config.jax_platforms or "cpu").split(","))


def _allow_cpus() -> None:
    """JAX_PLATFORMS=cuda leaves the CPU out. Last in the list, it does not become the default."""
    if "cpu" not in _platforms() and not has_started():
        jax.config.update("jax_platforms", f"{jax.config.jax_platforms},cpu")


def _cpu_count() -> int:
    if has_started():
        return len(jax.local_devices(backend="cpu")) if "cpu" in _platforms() else 0
    if (count := jax.config.values[_CPU_COUNT]) >= 0:
        return int(count)
    flags = re.findall(r"host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(flags[-1]) if flags else 1


def provide_cpus(count: int) -> None:
    """Provides at least `count` CPU devices, or raises RuntimeError if it is too late."""
    if count == 0:
        return
    _allow_cpus()
    if (found := _cpu_count()) >= count:
        return
    if found == 0:
        raise RuntimeError(
            f"This needs a CPU device, and JAX has already started on {_platforms()[0]} alone. "
            f"Set JAX_PLATFORMS={jax.config.jax_platforms},cpu."
        )
    if has_started():
        raise RuntimeError(
            f"This needs {count} virtual CPUs, and JAX has already started with {found}. "
            f"Set JAX_NUM_CPU_DEVICES={count} in the environment, or move the code that makes "
            "arrays at import time into the tests."
        )
    jax.config.update(_CPU_COUNT, count)


def fix(devices: Sequence[tuple[str, int]]) -> None:
    """In a worker: has JAX start with just these, whatever the environment or a module says."""
    counts = _counts(devices)
    if "cpu" in counts:
        _allow_cpus()
        _update(_CPU_COUNT, counts["cpu"])
    if counts.keys() == {"cpu"}:
        _update("jax_platforms", "cpu")
    if "gpu" in counts:
        _update("jax_cuda_visible_devices", ",".join(map(str, range(counts["gpu"]))))
    vars(jax.config)["update"] = lambda name, val: (
        None if name == _CPU_COUNT else _update(name, val)
    )


def _counts(devices: Sequence[tuple[str, int]]) -> dict[str, int]:
    return {platform: index + 1 for platform, index in sorted(devices)}


def are_all(devices: Sequence[tuple[str, int]]) -> bool:
    """Returns whether `jax.devices()` has no more than these here, and no fewer."""
    counts = _counts(devices)
    if "tpu" in counts or not counts:  # No other process could open a TPU.
        return True
    if counts.get("gpu", 0) != accelerator_count("gpu") or accelerator_count("tpu"):
        return False
    return "cpu" not in counts or counts["cpu"] == _cpu_count()


def cpus_among(devices: Sequence[tuple[str, int]]) -> int:
    return _counts(devices).get("cpu", 0)


def reserve(devices: Sequence[tuple[str, int]]) -> None:
    if not has_started():
        provide_cpus(cpus_among(devices))


def local(devices: Sequence[tuple[str, int]]) -> list[Any]:
    """Returns this process's device for each platform and index."""
    provide_cpus(cpus_among(devices))
    return [jax.local_devices(backend=platform)[index] for platform, index in devices]


def of_every_process(platform: str, count: int) -> list[Any]:
    """Returns the first `count` devices of each process, in the order of the processes."""
    return [
        device
        for process in range(jax.process_count(platform))
        for device in [x for x in jax.devices(platform) if x.process_index == process][:count]
    ]
