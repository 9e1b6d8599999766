"""Starts the default process group, and keeps its ranks in step from case to case.

A group outlives its cases, so a rank that leaves one early must not have its next collective
answer a peer's last one. Each case therefore ends in a closing collective, whose shape no test
uses. At the DETAIL debug level torch compares the ranks' collectives before it runs them, so a
peer that is still in the test gets an error at once, and the early rank tries again until all
have come.
"""

import contextlib
import datetime
import itertools
import os
import re
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from combinations import _case, _options
from combinations._workers.task import Task
from strategies._backends._torch._ranks import Rank

__tracebackhide__ = True

_CLOSING_SHAPE = (1, 1, 1, 1, 1, 1, 1)
_MISMATCH = "Detected mismatch between collectives"
_PEER_LEFT = re.compile(r"Connection (closed|reset) by peer|Broken pipe|failed to pass monitoredB")
_LOOPBACK = dict.fromkeys(
    ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo" if sys.platform == "linux" else "lo0"
)

# This process's place in a group that lasts, and the store through which its ranks meet.
_rank: Rank | None = None
_store: Any = None
_starts = itertools.count()


class LeftBehindError(RuntimeError):
    """This rank called a collective after another had finished the test."""


def _start(rank: Rank, store: Any, **options: Any) -> None:
    if rank.device.type == "cuda":
        torch.cuda.set_device(rank.device)
    if rank.count > 1:
        dist.set_debug_level(dist.DebugLevel.DETAIL)
    # A store keeps the addresses of a group that was destroyed.
    fresh = dist.PrefixStore(f"combinations/{next(_starts) if rank.count > 1 else 0}", store)
    dist.init_process_group(
        rank.transport, store=fresh, rank=rank.index, world_size=rank.count, **options
    )


def join_workers(rank: Rank, task: Task) -> None:
    global _rank, _store
    os.environ.update(_LOOPBACK, RANK=str(rank.index), WORLD_SIZE=str(rank.count))
    os.environ["LOCAL_RANK"] = str(rank.device.index if rank.device.type == "cuda" else rank.index)
    # A file, since a TCPStore listens on every interface.
    _rank, _store = rank, dist.FileStore(os.path.join(task.folder, "store"))
    _start(rank, _store)


def restart_if_destroyed() -> None:
    """Many suites destroy the group in `tearDown`."""
    if _rank and not dist.is_initialized():
        _start(_rank, _store)


def worker_rank() -> Rank:
    if _rank is None:
        raise RuntimeError(
            "A PyTorch strategy with several replicas exists only in its workers, one for each. "
            "Give the fixture to the test through generate(combine(...))."
        )
    return _rank


def join_torchrun(rank: Rank) -> None:
    """Starts the group that torchrun describes, unless the program has."""
    global _store
    if not dist.is_initialized():
        timeout = datetime.timedelta(seconds=_options.TIMEOUT.value())
        if _store is None:
            _store, _, _ = next(dist.rendezvous("env://", timeout=timeout))
        _start(rank, _store, timeout=timeout)


def is_caused_by_peer(error: BaseException) -> bool:
    if isinstance(error, LeftBehindError) or _meets_closing(error):
        return True
    return isinstance(error, RuntimeError) and bool(_PEER_LEFT.search(str(error)))


def _meets_closing(error: BaseException) -> bool:
    text = str(error)
    return _MISMATCH in text and f"TensorShape={list(_CLOSING_SHAPE)}" in text


def _close(rank: Rank, failed: bool) -> bool:
    """Waits for every rank to leave the case, and returns whether any says that it failed."""
    while True:
        failures = torch.full(_CLOSING_SHAPE, int(failed), device=rank.wire)
        try:
            dist.all_reduce(failures)
        except RuntimeError as error:
            if _MISMATCH not in str(error):
                raise
        else:
            return bool(failures.item())


def end_worker_case() -> None:
    if _rank and dist.is_initialized():
        _close(_rank, failed=False)  # The pool collects the verdicts.


@contextlib.contextmanager
def _alone(rank: Rank) -> Iterator[None]:
    """A group of one, in this process. It does not last: another test may start its own."""
    with mock.patch.dict(os.environ, _LOOPBACK):
        _start(rank, dist.HashStore())
        try:
            yield
        finally:
            if dist.is_initialized():
                dist.destroy_process_group()


@contextlib.contextmanager
def _in_step(rank: Rank) -> Iterator[None]:
    """Under torchrun no pool hands out the cases and collects the verdicts, so the ranks do."""
    run = _case.running
    assert run is not None
    names = [""] * rank.count
    dist.all_gather_object(names, f"{type(run.instance).__name__}.{run.case.test.name}{run.case}")
    if len(set(names)) > 1:
        raise RuntimeError(f"The ranks are in different tests: {names}.")
    try:
        yield
    except BaseException:
        _close(rank, failed=True)
        raise
    if _close(rank, failed=False):
        raise AssertionError("Another rank did not pass. See its output.")


@contextlib.contextmanager
def for_case(rank: Rank) -> Iterator[None]:
    """Has the default group and the current card ready for the body of a test."""
    with contextlib.ExitStack() as stack:
        if rank.device.type == "cuda":
            stack.enter_context(torch.cuda.device(rank.device))
        if not dist.is_initialized():
            stack.enter_context(_alone(rank))
        elif rank.count > 1 and _rank is None:
            stack.enter_context(_in_step(rank))
        try:
            yield
        except RuntimeError as error:
            if not _meets_closing(error):
                raise
            called = re.search(r"OpType=(\w+)", str(error))
            raise LeftBehindError(
                f"Rank {rank.index} called {called[1] if called else 'a collective'} after another "
                "rank had left the test. Every rank must call the same collectives."
            ).with_traceback(error.__traceback__) from None
