"""Decides each rank's device and transport. Nothing here starts CUDA."""

import dataclasses
import os
import sys
from typing import Any

import torch
import torch.distributed as dist

from combinations.backend import Task, Topology
from strategies._backends import _native

# Tells the ranks that this library starts from those of torchrun.
RUN_ID = "strategy-combinations"
_LOOPBACK_INTERFACES = {"linux": "lo", "darwin": "lo0"}


@dataclasses.dataclass(frozen=True)
class Rank:
    """One of `count` ranks. `transport` is what `init_process_group` calls a backend."""

    index: int
    count: int
    device: Any
    transport: str
    has_mixed_devices: bool = False

    @property
    def wire(self) -> Any:
        """Where this library puts what it sends: gloo's ranks may differ in device type."""
        return self.device if self.transport == "nccl" else torch.device("cpu")

    @property
    def bound_device(self) -> Any:
        """The group's `device_id`. Without one, a barrier on NCCL warns and guesses the card."""
        is_on_nccl = "nccl" in self.transport and self.device.type == "cuda"
        return self.device if is_on_nccl and not self.has_mixed_devices else None


def card_count() -> int:
    # This asks NVML. `is_available` would start the CUDA driver.
    return int(torch.cuda.device_count())


def _on_gpu(topology: Topology, simulated: bool) -> list[bool]:
    kinds = [kind for kind, _ in _native.placed(topology, simulated)]
    return [kind == "gpu" for kind in kinds * topology.cluster.worker_count]


def _device(on_gpu: bool, place: int) -> Any:
    return torch.device("cuda", place % card_count()) if on_gpu else torch.device("cpu")


def _has_nccl_for(ranks: int) -> bool:
    # NCCL refuses two ranks on one card, where gloo takes CUDA tensors.
    return bool(dist.is_nccl_available()) and card_count() >= ranks


def in_pool(topology: Topology, simulated: bool, index: int) -> Rank:
    """Returns a rank of a group that is all on this machine."""
    on_gpu = _on_gpu(topology, simulated)
    transport = "nccl" if all(on_gpu) and _has_nccl_for(len(on_gpu)) else "gloo"
    device = _device(on_gpu[index], sum(on_gpu[:index]))
    return Rank(index, len(on_gpu), device, transport, len(set(on_gpu)) > 1)


def of_task(topology: Topology, simulated: bool, task: Task) -> Rank:
    """Returns a worker's rank."""
    rank = in_pool(topology, simulated, task.rank)
    if task.cards is None:
        return rank
    on_gpu = _on_gpu(topology, simulated)
    has_nccl = all(on_gpu) and task.cards.are_enough and dist.is_nccl_available()
    device = _device(on_gpu[task.rank], task.cards.place)
    return dataclasses.replace(rank, device=device, transport="nccl" if has_nccl else "gloo")


def variables(rank: Rank, port: int, task: Task | None = None) -> dict[str, str]:
    """Returns what torchrun would set for a rank. On one machine, its sockets are on loopback."""
    found: dict[str, object] = {
        "RANK": rank.index,
        "ROLE_RANK": rank.index,
        "LOCAL_RANK": rank.device.index if rank.device.type == "cuda" else rank.index,
        "GROUP_RANK": 0,
        "WORLD_SIZE": rank.count,
        "ROLE_WORLD_SIZE": rank.count,
        "LOCAL_WORLD_SIZE": rank.count,
        "GROUP_WORLD_SIZE": 1,
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "TORCHELASTIC_RUN_ID": RUN_ID,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
        "TORCHELASTIC_USE_AGENT_STORE": False,
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING", 1),
    }
    if rank.count > 1:
        found["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", 1)
    if task and task.node:
        found.update(GROUP_RANK=task.node.number, GROUP_WORLD_SIZE=task.node.total)
        found.update(LOCAL_WORLD_SIZE=task.node.local_count)
        if rank.device.type != "cuda":  # Else it names the rank's card.
            found.update(LOCAL_RANK=task.node.local_rank)
    if task and task.is_launched:
        found.update(MASTER_ADDR=_native.leader_address(task).rpartition(":")[0].strip("[]"))
    elif interface := _LOOPBACK_INTERFACES.get(sys.platform):
        found.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    return {name: str(value) for name, value in found.items()}
