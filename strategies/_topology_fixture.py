"""Makes a strategy fixture for any number of processes and devices."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

from combinations.backend import ClusterShape, StrategyFixture, Topology

_MAX_DEVICES = 1024
_DEVICE_TYPES = {"cpu": "cpu", "gpu": "gpu", "cuda": "gpu", "tpu": "tpu"}


def _count(what: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} is {value!r}. Give a whole number, 1 or more.")
    if value < 1:
        raise ValueError(f"{what} is {value!r}. Give a whole number, 1 or more.")
    return operator.index(value)


def _axes(mesh: Any) -> tuple[dict[str, int], tuple[str, ...]]:
    """Returns the size of each axis, and the names of the explicit ones."""
    explicit: tuple[str, ...] = ()
    if hasattr(mesh, "axis_types"):  # One of JAX's.
        types = dict(zip(mesh.axis_names, mesh.axis_types, strict=True))
        explicit = tuple(name for name, kind in types.items() if kind.name == "Explicit")
        mesh = mesh.shape
    if not isinstance(mesh, Mapping) or not all(isinstance(name, str) and name for name in mesh):
        raise TypeError(
            f'mesh is {mesh!r}. Give the name and size of each axis: {{"data": 2, "model": 4}}.'
        )
    if not mesh:
        raise ValueError("mesh has no axis. Give it one, or leave it out.")
    return {name: _count(f"The axis {name!r}", size) for name, size in mesh.items()}, explicit


def _devices_for(axes: dict[str, int], processes: int, devices: int | None) -> int:
    total = math.prod(axes.values())
    sizes = f"The mesh {axes} has {' x '.join(map(str, axes.values()))} = {total} devices"
    if devices is None and total % processes:
        raise ValueError(
            f"{sizes}, which {processes} processes cannot share equally. Change one of them."
        )
    if devices is not None and total != processes * devices:
        raise ValueError(
            f"{sizes}, but processes={processes} and devices={devices} make {processes} x "
            f"{devices} = {processes * devices}. Change one of them, or leave devices out."
        )
    return total // processes


@functools.cache
def _fixture(name: str, shape: Topology) -> StrategyFixture:
    return StrategyFixture(name, shape, no_xla=shape.cluster.is_multi_process, optional=True)


def topology(
    processes: int = 1,
    devices: int | None = None,
    *,
    device_type: str = "cpu",
    mesh: Any = None,
    nodes: int = 1,
    name: str | None = None,
) -> StrategyFixture:
    """Returns a strategy fixture with one replica on each device of each process.

        @generate(combine(strategy=[topology(3), topology(2, mesh={"data": 2, "model": 2})]))
        def test_step(strategy): ...

    On PyTorch each replica is a process of its own: a rank. The test need not take the key.

    Args:
        processes: How many processes run the test, at most 128.
        devices: The devices of each process, at most 1024. By default 1, or what `mesh` needs.
        device_type: "cpu", "gpu" or "tpu".
        mesh: The size of each axis of `strategy.mesh` by its name, over all processes. The last
            axis varies fastest. For explicit axis types, give a `jax.sharding.AbstractMesh`.
            A backend that has no mesh skips the case.
        nodes: How many machines the processes seem to be on. Each has its own launcher variables,
            temporary folder and order of a folder's listing.
        name: What test names call it. By default, such as `Topology2x4CPU_data2_model4`.

    Raises:
        ValueError: If the sizes do not multiply out, or are past a limit.
    """
    processes = _count("processes", processes)
    nodes = _count("nodes", nodes)
    if processes % nodes:
        enough = processes + -processes % nodes
        raise ValueError(
            f"processes is {processes}, which does not divide among {nodes} nodes. "
            f"Give a multiple of {nodes}, as in topology({enough}, nodes={nodes})."
        )
    devices = None if devices is None else _count("devices", devices)
    axes, explicit = ({}, ()) if mesh is None else _axes(mesh)
    devices = _devices_for(axes, processes, devices) if axes else devices or 1
    if processes > ClusterShape.MAX_PROCESSES or devices > _MAX_DEVICES:
        raise ValueError(
            f"A topology of {processes} x {devices} devices is too large: the limit is "
            f"{ClusterShape.MAX_PROCESSES} processes of {_MAX_DEVICES} devices. Ask for fewer."
        )
    kind = _DEVICE_TYPES.get(str(device_type).strip().lower())
    if kind is None:
        raise ValueError(f'device_type is {device_type!r}. Give "cpu", "gpu" or "tpu".')
    if name is None:
        name = f"Topology{processes}x{devices}{kind.upper()}"
        for axis, size in axes.items():
            name += f"_{axis}{size}Explicit" if axis in explicit else f"_{axis}{size}"
        name += f"_{nodes}Nodes" * (nodes > 1)
    elif not isinstance(name, str) or not name.strip():
        raise TypeError(f"name is {name!r}. Give some text, or leave it out.")
    cluster = ClusterShape()
    if processes > 1:
        cluster = ClusterShape(has_chief=True, num_workers=processes - 1, share_gpu=kind != "gpu")
    shape = Topology(
        "mirrored" if processes == 1 else "multi_worker",
        tuple(f"/{kind}:{index}" for index in range(devices)),
        cluster,
        mesh=tuple(axes.items()),
        explicit_axes=explicit,
        nodes=nodes,
    )
    return _fixture(name, shape)
