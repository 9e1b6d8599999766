"""The default process group of a fixture with one replica."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping

import torch
import torch.distributed as dist

from strategies._backends._torch import _mesh, _ranks
from strategies._backends._torch._ranks import Rank


def free_port() -> int:
    # Not `socket.socket`, which suites that forbid the network replace.
    with contextlib.closing(socket.SocketType()) as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextlib.contextmanager
def world(rank: Rank) -> Iterator[None]:
    """Gives one case a group and torchrun's variables. The next test may want its own."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_variables(_ranks.variables(rank, free_port())))
        if rank.device.type == "cuda":
            stack.enter_context(torch.cuda.device(rank.device))
        # A file, since Windows has no HashStore.
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        store = dist.FileStore(os.path.join(folder, "store"))
        dist.init_process_group(
            rank.transport, store=store, rank=0, world_size=1, device_id=rank.bound_device
        )
        stack.callback(_mesh.forget_all)
        stack.callback(_destroy)
        yield


def _destroy() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
