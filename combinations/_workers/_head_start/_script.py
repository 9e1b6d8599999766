"""Forks the server from a test program that has imported its framework, and done nothing else."""

import contextlib
import gc
import sys
import threading
import types
from collections.abc import Collection, Iterator

from combinations import _options
from combinations._adapters import _choice, _launcher, _registry
from combinations._adapters._protocol import Clusters, part_of
from combinations._adapters._topology import Topology
from combinations._run import _requirements, _reservation
from combinations._run._distribution import NamedDistribution

# What a backend's workers may inherit beside its adapter: these start nothing when imported, and
# read nothing that differs from rank to rank.
_PACKAGES = {
    "jax": ("jax", "flax", "optax"),
    "tensorflow": ("tensorflow", "tf_keras"),
    "torch": ("torch",),
}
# The server imports these while this process goes on to its first case.
_IN_WORKERS = ("combinations._runners._for_unittest._unittest_worker", "numpy.random")

_has_tried = False


def fork_server(fixtures: Collection[object], by_keys: bool = False) -> None:
    """Forks the server now, if one of a matrix's fixtures needs workers and it is safe to.

    In the server this call raises, to unwind the test program. Nothing may catch that.

    Args:
        fixtures: The matrix's.
        by_keys: Whether a key such as `num_workers` asks for workers, whatever the fixtures are.
    """
    global _has_tried
    if _has_tried or sys.platform != "linux":
        return
    distributions = [each for each in fixtures if isinstance(each, NamedDistribution)]
    topologies = [
        topology
        for topology in map(_requirements.topology_of, distributions)
        if topology and _may_need_workers(topology)
    ]
    line = _line_of_program() if topologies or by_keys else None
    if line is not None:
        with _without_collecting():
            if name := _backend_with_workers(fixtures, topologies, by_keys):
                _has_tried = True
                _try_to_fork(line, name)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """What follows is mostly imports, which leave no garbage to find."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _try_to_fork(line: int, name: str) -> None:
    # To reserve devices is to configure the framework, and perhaps to open a GPU.
    if not _reservation.has_reserved() and threading.active_count() == 1:
        from combinations._workers._head_start import (
            _side_effects,  # Only now, since they are slow.
        )
        from combinations._workers._processes import _group

        own_modules = _side_effects.harmless_modules(line, _PACKAGES.get(name, ()))
        if own_modules is not None:
            _group.fork_server(name, forget=own_modules, preload=_IN_WORKERS)


def _may_need_workers(topology: Topology) -> bool:
    # On PyTorch each device is a process. Cases that need an accelerator may well be skipped.
    several = topology.cluster.is_multi_process or len(topology.devices) > 1
    return several and all("cpu" in device for device in topology.devices)


def _line_of_program() -> int | None:
    """Returns the line that the main script has reached, or None if some runner started it."""
    frame: types.FrameType = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
    main = vars(sys.modules["__main__"])
    if frame.f_globals is main and frame.f_code.co_filename == main.get("__file__"):
        return frame.f_lineno
    return None


def _backend_with_workers(
    fixtures: Collection[object], topologies: list[Topology], by_keys: bool
) -> str | None:
    """Returns the program's backend, if keys ask for workers or it runs a topology in some."""
    with contextlib.suppress(Exception):  # Each case will meet the same trouble, and report it.
        if _options.FRESH.value() or _launcher.is_in_use():
            return None
        values = {str(index): each for index, each in enumerate(fixtures)}
        if name := _choice.if_evident(values, "__main__", None):
            clusters = part_of(_registry.load(name), Clusters)
            return name if by_keys or any(map(clusters.cluster, topologies)) else None
    return None
