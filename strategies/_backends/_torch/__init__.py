"""The PyTorch backend: each replica is a rank of the default process group.

_ranks        each rank's device, transport and variables
_world        a default group that lasts from case to case
_workers      that group in workers
_alone        the group of a fixture with one replica
_strategy     the strategy; `_mesh` is its mesh
_calls        enters each call of the `_operators` in the `_ledger` that all ranks share
_async        holds back an asynchronous call's result, and its `_buffers`, until it is awaited
_waits        tells deadlock detection of a pending call
_compiler     guesses whether workers will import the compiler
_switches     the global settings
_harness      has workers be the ranks of PyTorch's own test harnesses
_optimizers   the `torch.optim` counterparts

PyTorch's private names are in `strategies._torch_internals`.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from combinations import backend
from combinations.backend import ClusterShape, OptimizerSpec, Task, Topology, deadlocks
from strategies import _torch_internals
from strategies._backends import _native, _settings, _versions

_versions.require("PyTorch", torch.__version__, "2.8")

# ruff: noqa: E402
from strategies._backends._torch import (
    _alone,
    _async,
    _calls,
    _compiler,
    _optimizers,
    _ranks,
    _strategy,
    _switches,
    _waits,
    _workers,
)
from strategies._shared_types import ClusterResolver

__tracebackhide__ = True

_PEER_LEFT = re.compile(r"Connection (closed|reset) by peer|Broken pipe|failed to pass monitoredB")
_ABORTED = re.compile(r"gloo|pair closure")


class TorchBackend(_native.NativeBackend):
    name = "torch"
    spans_machines = True
    mismatch_words = "Detected mismatch between collectives"

    def gpu_count(self, physical: bool) -> int:
        return _ranks.card_count()

    def check_supported(self, topology: Topology, simulated: bool) -> None:
        if topology.replicas > 1:
            _torch_internals.check("several ranks")

    def cluster(self, topology: Topology) -> ClusterShape | None:
        count = topology.replicas
        if count == 1:
            return None
        # Every rank sees every card, as under torchrun, and is told which is its own.
        has_chief = topology.cluster.has_chief
        return ClusterShape(has_chief, count - 1 if has_chief else count)

    def preload(self) -> Sequence[str]:
        # The compiler may look for CUDA, which a process that forks must not start.
        if not _ranks.card_count() and _compiler.is_likely_needed():
            return ["numpy.random", _compiler.MODULE]
        return ["numpy.random"]

    def capture_state(self) -> _settings.Values:
        return _settings.capture(_switches.TABLE)

    def restore_state(self, state: _settings.Values) -> None:
        _settings.restore(_switches.TABLE, state)
        _workers.repair()

    def start_process(self) -> None:
        torch.seed()
        # As torchrun does: a thread for each core in each rank would only contend.
        torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 1))
        deadlocks.add_wait_reader(_waits.Reader())

    def has_started(self) -> bool:
        return bool(torch.cuda.is_initialized() or dist.is_initialized())

    def join_cluster(self, topology: Topology, simulated: bool, task: Task) -> None:
        if task.worker_count > 1:
            _workers.join(_ranks.of_task(topology, simulated, task), task)

    def end_worker_case(self) -> None:
        _workers.end_case()

    def is_caused_by_peer(self, error: BaseException) -> bool:
        # Under a launcher, rank 0's worker has the store.
        if isinstance(error, _calls.LeftBehindError | dist.DistNetworkError):
            return True
        is_aborted = _workers.has_aborted and _ABORTED.search(str(error))
        return isinstance(error, RuntimeError) and bool(is_aborted or _PEER_LEFT.search(str(error)))

    def advice(self, error: str) -> str:
        if "initialize the default process group twice" not in error:
            return ""
        return (
            "A strategy fixture starts the default process group before set-up. Remove your own "
            "init_process_group, or put it under `if not dist.is_initialized():`."
        )

    def check_class(self, owner: type) -> None:
        if base := _torch_internals.Harness.base_of(owner):
            raise TypeError(
                f"{owner.__name__} is a {base.__name__}, which starts its own ranks, so it cannot "
                "have a strategy or num_workers too. Drop that from combine() and keep world_size, "
                "or derive the class from unittest.TestCase."
            )

    def interrupt(self) -> None:
        _workers.abort()

    @contextlib.contextmanager
    def around_case(self, topology: Topology, simulated: bool) -> Iterator[None]:
        _workers.note_case_began()
        with _settings.kept(_switches.TABLE), contextlib.ExitStack() as stack:
            if topology.replicas == 1 and not dist.is_initialized():
                stack.enter_context(_alone.world(_ranks.in_pool(topology, simulated, 0)))
            yield

    def strategy(self, topology: Topology, simulated: bool) -> _strategy.Strategy:
        if topology.replicas == 1:
            rank = _ranks.in_pool(topology, simulated, 0)
        else:
            rank = _workers.own_rank()
        resolver = None
        if topology.kind == "multi_worker":
            own = backend.current_task()
            job, index = "worker", rank.index
            if topology.cluster.has_chief:
                job, index = ("worker", rank.index - 1) if rank.index else ("chief", 0)
            resolver = ClusterResolver(job, index, own.cluster_spec if own else {})
        return _strategy.Strategy(rank, resolver, topology.axes)

    @contextlib.contextmanager
    def using(self, strategy: Any) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            # A user's own distribution sets up what it needs.
            if isinstance(strategy, _strategy.Strategy):
                if strategy.device.type == "cuda":
                    stack.enter_context(torch.cuda.device(strategy.device))
                if strategy.num_replicas_in_sync == 1 and not dist.is_initialized():
                    stack.enter_context(_alone.world(strategy._rank))  # `setUp` destroyed it.
            try:
                yield
            except BaseException as error:
                _async.explain(error)
                raise

    def optimizer(self, spec: OptimizerSpec, *args: Any, **kwargs: Any) -> Any:
        return _optimizers.build(spec, *args, **kwargs)

    def function(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        return _strategy.compile_afresh(*args, **kwargs)

    watch_collectives = staticmethod(_calls.watch_collectives)

    def evaluate(self, value: Any) -> Any:
        return _strategy.evaluate(value)

    def stack_replicas(self, strategy: Any, value: Any) -> Any:
        return strategy._stack(value)

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        with torch.random.fork_rng(cards):
            torch.manual_seed(seed)
            yield

    def random_state(self) -> tuple[int, bytes]:
        return torch.initial_seed(), bytes(torch.get_rng_state().numpy())

    def set_logical_devices(self, device_type: str, count: int) -> None:
        # Any number of ranks can share the CPU.
        found = self.gpu_count(physical=True) if device_type == "GPU" else 0
        if device_type != "CPU" and found < count:
            raise RuntimeError(
                f"PyTorch has {found} {device_type} devices, not {count}, and cannot split one. "
                "Use the simulate option."
            )


BACKEND = TorchBackend()
