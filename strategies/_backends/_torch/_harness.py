"""Has workers be the ranks of PyTorch's own multi-process harnesses.

Only the starting and the joining of processes is replaced. As on the harness, `setUp` and
`tearDown` run in the main process, and a rank runs the class's own code for a rank. Each test gets
new processes, except on MultiProcContinuousTest, where each class does.
"""

import contextlib
import functools
import multiprocessing
import os
import sys
import types
import unittest
from collections.abc import Callable, Iterator
from typing import Any, NoReturn
from unittest import mock

import torch.distributed as dist

from combinations import backend
from combinations.backend import harness
from strategies._backends._torch import _async, _calls, _ranks, _world
from strategies._backends._torch._ledger import FileJournal, Ledger
from strategies._torch_internals import Harness

__tracebackhide__ = True

# Attributes of a test: the arguments with which it has asked for its processes, and its ranks.
_REQUEST, _RANKS = "_combinations_request", "_combinations_ranks"
# A fork cannot take these on, since PyTorch reads them as it is imported. It reads the rest later.
_READ_AT_IMPORT = ("TORCH", "PYTORCH", "CUDA_")
_READ_LATER = ("TORCH_NCCL_", "TORCH_DISTRIBUTED_DEBUG", "TORCH_SHOW_CPP", "TORCHINDUCTOR_CACHE")

_first_variables: dict[str, str] = {}
_Proceed = Callable[..., Any]


@functools.cache
def install() -> None:
    Harness.intercept(
        made=_on_made,
        start=_on_start,
        join=_on_join,
        start_class=_on_start_class,
        join_class=_on_join_class,
    )
    _first_variables.update(os.environ)


def preload() -> list[str]:
    """Returns what ranks will import. With a card, that would start CUDA before the forks."""
    loaded = [name for name in list(sys.modules) if name.startswith(Harness.SAFE_TO_PRELOAD)]
    return [] if _ranks.card_count() else [Harness.MODULE, __name__, *loaded]


def _count_ranks(test: Any) -> int:
    count = int(test.world_size)
    return count if count > 0 else _ranks.card_count()


def _on_made(proceed: _Proceed, test: unittest.TestCase, *args: str, **kwargs: str) -> None:
    if backend.current_task() is None:
        for name in (*args, *kwargs.values()):
            harness.adopt(type(test), name, _count_ranks)
    proceed(test, *args, **kwargs)


def _obstacle(owner: type, count: int) -> str:
    """Says why workers cannot be a class's ranks, if they cannot."""
    if name := Harness.overridden_step(owner):
        return f"the class overrides {name}"
    if os.name != "posix" or backend.current_case() is None or backend.current_task():
        return "workers cannot be started here"
    if not 0 < count <= backend.ClusterShape.MAX_PROCESSES:
        return f"world_size is {count}"
    for name, _ in sorted(os.environ.items() ^ _first_variables.items()):
        if name.startswith(_READ_AT_IMPORT) and not name.startswith(_READ_LATER):
            return f"{name} was changed after PyTorch was imported"
    return ""


def _on_start(proceed: _Proceed, test: Any, process_type: type) -> None:
    count = int(test.world_size)
    obstacle = _obstacle(type(test), count)
    if process_type is not multiprocessing.get_context("spawn").Process:
        obstacle = "the ranks are not spawned"
    if obstacle:
        harness.leave_to_own_harness(obstacle)
        proceed(test, process_type)
    else:
        start = functools.partial(proceed, test, process_type)
        setattr(test, _REQUEST, (start, count, dict(os.environ)))


def _on_join(proceed: _Proceed, test: Any, method: Callable[[], object]) -> None:
    if _REQUEST in vars(test):
        start, count, variables = vars(test).pop(_REQUEST)
        with mock.patch.dict(os.environ, variables, clear=True):
            if not Harness.expects_exit_code(test, method):
                with contextlib.closing(harness.Ranks("torch", count, preload())) as ranks:
                    return ranks.call(Harness.timeout(test), _run_rank, Harness.rank_program(test))
            harness.leave_to_own_harness("the test expects an exit code")
            start()
    proceed(test, method)
    return None


def _on_start_class(proceed: _Proceed, owner: Any, count: int) -> None:
    ranks: harness.Ranks | str = _obstacle(owner, int(count))
    if ranks:
        proceed(owner, count)
    else:
        Harness.start_no_processes(owner)
        ranks = harness.Ranks("torch", int(count), preload())
        owner.addClassCleanup(ranks.close)
    setattr(owner, _RANKS, ranks)


def _on_join_class(proceed: _Proceed, test: Any, method: Callable[[], object]) -> object:
    own = proceed(test, method)

    @functools.wraps(method)
    def join(test: Any) -> None:
        owner = type(test)
        ranks = getattr(owner, _RANKS, "")
        if isinstance(ranks, str) or test.rank != test.MAIN_PROCESS_RANK:
            harness.leave_to_own_harness(ranks if isinstance(ranks, str) else "")
            own()
            return
        try:
            ranks.call(Harness.timeout(test), _run_continuous_rank, owner, test.id())
        finally:
            owner.poison_pill |= ranks.has_failed

    return types.MethodType(join, test)


@functools.cache
def _become_rank() -> backend.Task:
    task = backend.current_task()
    assert task is not None
    dist.set_debug_level_from_env()
    Harness.leave_reporting_to_us()
    _world.is_on_card = bool(_ranks.card_count())
    _calls.yields_to_debug_check = True
    _calls.enter_in(Ledger(FileJournal(os.path.join(task.folder, "calls")), task.worker_count))
    return task


@contextlib.contextmanager
def _one_test() -> Iterator[None]:
    """Raises the skip or the error for which a rank exits."""
    try:
        yield
    except SystemExit as exit:
        error = Harness.cause_of(exit)
        _async.explain(error)
        raise error from error.__cause__
    finally:
        _async.end_case()  # The harness lets a call go unawaited.


def _run_rank(program: Callable[[int], None]) -> None:
    rank, process, real_exit = _become_rank().rank, os.getpid(), os._exit

    def exit_now(code: int) -> NoReturn:
        raise SystemExit(code) if os.getpid() == process else real_exit(code)

    try:
        with _one_test(), mock.patch.object(os, "_exit", exit_now):
            program(rank)
    except (SystemExit, unittest.SkipTest) as early:
        if rank == 0 and getattr(early, "code", True):  # The harness asks no other rank.
            raise
    # Its peers may expect what they would see if this process had ended.
    _world.abort_groups()


@functools.cache
def _start_group(owner: type) -> None:
    task = _become_rank()
    Harness.start_group(owner, task.rank, task.worker_count, os.path.join(task.folder, "store"))


def _run_continuous_rank(owner: type, test_id: str) -> None:
    with _one_test():
        _start_group(owner)
        Harness.run_continuous_test(owner, test_id)
