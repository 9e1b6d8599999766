"""`strategy.mesh`. Each mesh is made once, since its groups have sockets and threads."""

from typing import Any

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from combinations.backend import UnsupportedError
from strategies import _torch_internals
from strategies._backends._torch._ranks import Rank

# Each mesh with its groups, by the device type and the axes.
_meshes: dict[Any, tuple[DeviceMesh, list[Any]]] = {}


def is_possible(rank: Rank) -> bool:
    has_group = dist.is_initialized() and dist.get_world_size() == rank.count
    return has_group and not rank.has_mixed_devices


def of(rank: Rank, axes: dict[str, int]) -> DeviceMesh:
    """Returns the mesh with these axes. If there are several, every rank must ask together."""
    if rank.has_mixed_devices:
        raise UnsupportedError("A DeviceMesh cannot hold both a GPU and a CPU.")
    if not is_possible(rank):
        raise RuntimeError(
            f"A mesh of {axes} needs a default process group of that size. Use it in a test that "
            "is given this fixture and no larger one, before anything destroys the group."
        )
    key = (rank.device.type, *axes.items())
    if key in _meshes and not set(_meshes[key][1]) <= set(_torch_internals.all_groups()):
        del _meshes[key]  # A test destroyed one of its groups.
        _torch_internals.forget_meshes()
    if key not in _meshes:
        names = tuple(axes)
        if len(axes) == 1:  # `init_device_mesh` would start NCCL for ranks that share a card.
            mesh = DeviceMesh.from_group(dist.group.WORLD, rank.device.type, mesh_dim_names=names)
        else:
            mesh = init_device_mesh(rank.device.type, tuple(axes.values()), mesh_dim_names=names)
        _meshes[key] = (mesh, mesh.get_all_groups())
    return _meshes[key][0]


def forget_all() -> None:
    """Has the next case make its meshes anew."""
    _meshes.clear()
    _torch_internals.forget_meshes()
