"""The default process group of a fixture with one replica."""

import contextlib
import functools
import os
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist

from strategies._backends._torch import _mesh, _ranks
from strategies._backends._torch._ranks import Rank


def _free_port() -> int:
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


# Closed when the body begins.
set_up = contextlib.ExitStack()


@contextlib.contextmanager
def _giving_way(on_replaced: Callable[[], object]) -> Iterator[None]:
    """Lets `setUp` or a fixture start a group of its own, which torch refuses while one stands."""
    real, ours = dist.init_process_group, dist.group.WORLD

    @functools.wraps(real)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        if holders and dist.group.WORLD is ours:
            dist.destroy_process_group()
            on_replaced()
        return real(*args, **kwargs)

    namespaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    holders = [each for each in namespaces if each.get("init_process_group") is real]
    for each in holders:
        each["init_process_group"] = init_process_group
    try:
        yield
    finally:
        while holders:
            if (each := holders.pop())["init_process_group"] is init_process_group:
                each["init_process_group"] = real


@contextlib.contextmanager
def world(rank: Rank) -> Iterator[None]:
    """Gives one case a group and torchrun's variables. The next test may want its own."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_variables(_ranks.variables(rank, _free_port())))
        if rank.device.type == "cuda":
            stack.enter_context(torch.cuda.device(rank.device))
        # A file, since Windows has no HashStore.
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        store = dist.FileStore(os.path.join(folder, "store"))
        dist.init_process_group(
            rank.transport, store=store, rank=0, world_size=1, device_id=rank.bound_device
        )
        stack.callback(_mesh.forget_all)
        ending = stack.enter_context(contextlib.ExitStack())
        ending.callback(_destroy)
        # A group of the user's own is theirs to end.
        stack.enter_context(set_up).enter_context(_giving_way(ending.pop_all))
        yield


def _destroy() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
