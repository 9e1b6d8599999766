"""Runs a function on each replica of this process, side by side.

Each replica has a thread. The caller's thread waits until every one has either returned or asked to
meet the others. If they agree it does the shared work and wakes them; if not, it raises. No replica
ever waits for another directly, which is why a disagreement cannot hang.
"""

from __future__ import annotations

import contextvars
import math
import operator
import queue
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from strategies import _nest
from strategies._shared_types import ReduceOp, choose
from strategies.runtime import _collectives, _context, _execution, _placement, _tensor, _values
from strategies.runtime._collectives import RETURNED, Collective, Position, ReplicaCall
from strategies.runtime._errors import is_skip
from strategies.runtime._layout import ReplicaLayout

# After one replica raises, how long the others get to stop. They may be waiting for it.
_GRACE_SECONDS = 0.5
# After one replica skips, the others may yet fail, so they get far longer. But those that sit
# blocked on a barrier, an event or a queue are probably waiting for it.
_SECONDS_AFTER_SKIP = 120.0
_BLOCKED_SECONDS_AFTER_SKIP = 3.0
_POLL_SECONDS = 0.05
Merge = Callable[[list[Any]], Any]


class _Abandoned(BaseException):
    """Unwinds a replica whose run has failed elsewhere."""


class _Arrival(NamedTuple):
    """A replica that has stopped: to meet the others, to return `value`, or with an error."""

    call: ReplicaCall
    value: Any = None
    merge: Merge | None = None
    error: BaseException | None = None


class _Patience:
    """Decides how long to wait for the other replicas, once one has raised."""

    def __init__(self) -> None:
        self.poll_seconds: float | None = None  # No limit until then.
        self._deadline = math.inf
        self._last_active = 0.0

    def note(self, error: BaseException) -> None:
        self.poll_seconds = _POLL_SECONDS
        self._last_active = now = time.monotonic()
        allowed = _SECONDS_AFTER_SKIP if is_skip(error) else _GRACE_SECONDS
        self._deadline = min(self._deadline, now + allowed)

    def has_run_out(self, threads: list[threading.Thread]) -> bool:
        now, frames = time.monotonic(), sys._current_frames()
        innermost = [frames.get(thread.ident or 0) for thread in threads]
        if not all(frame and frame.f_globals is vars(threading) for frame in innermost):
            self._last_active = now
        return now > min(self._deadline, self._last_active + _BLOCKED_SECONDS_AFTER_SKIP)


class ReplicaGroup:
    """The replicas of this process, during one call of `Strategy.run`."""

    def __init__(self, strategy: ReplicaLayout, function: str) -> None:
        self._strategy = strategy
        self._function = function
        self._collectives_made = 0
        self._graph = _context.current_graph()
        self._replicas = [ReplicaContext(strategy, i, self) for i in range(len(strategy._devices))]
        self._arrivals: queue.SimpleQueue[tuple[int, _Arrival]] = queue.SimpleQueue()
        self._replies: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in self._replicas]

    def next_position(self) -> Position:
        peers, graph = self._strategy._peers, self._graph
        # A graph's run is counted as it is built. A trace's is counted each time it is replayed.
        run = peers.runs[self._function] if peers and graph and not graph.is_trace else None
        self._collectives_made += 1
        return Position(self._function, run, self._collectives_made - 1)

    def results(self, fn: Callable[[int], Any]) -> list[Any]:
        """Returns `fn(index)` for each replica."""
        peers = self._strategy._peers
        is_trace = self._graph and self._graph.is_trace
        try:
            results = (
                [self._as_replica(0, fn)] if len(self._replicas) == 1 else self._in_threads(fn)
            )
        except BaseException:
            if peers and not is_trace:
                peers.runs[self._function] += 1
            raise
        if peers and is_trace:
            _tensor.perform(peers.returned, self.next_position())
        elif peers:
            peers.returned(self.next_position())
        return results

    def meet(self, index: int, call: ReplicaCall, value: Any, merge: Merge) -> Any:
        """Waits for the other replicas, and returns the first one's `merge` of all the values."""
        if len(self._replicas) == 1:
            with _context.changed(replica=None):
                return merge([value])
        if _context.current_graph() is not self._graph:
            raise RuntimeError(
                f"{call.name} was called while tracing a function inside strategy.run(), where "
                "replicas cannot meet. Pass the function itself to run(), or put the call of "
                "run() inside the function."
            )
        self._arrivals.put((index, _Arrival(call, value, merge)))
        reply = self._replies[index].get()
        if reply is _Abandoned:
            self._replies[index].put(reply)  # In case the replica swallows it and meets again.
            raise _Abandoned
        return reply

    def _as_replica(self, index: int, fn: Callable[[int], Any]) -> Any:
        device = self._strategy._devices[index]
        with (
            _context.changed(strategy=self._strategy._in_scope, replica=self._replicas[index]),
            _context.device(device),
        ):
            return fn(index)

    def _replica_thread(self, index: int, fn: Callable[[int], Any]) -> None:
        try:
            arrival = _Arrival(RETURNED, self._as_replica(index, fn))
        except BaseException as error:
            arrival = _Arrival(RETURNED, error=error)
        self._arrivals.put((index, arrival))

    def _in_threads(self, fn: Callable[[int], Any]) -> list[Any]:
        threads = [
            threading.Thread(
                target=contextvars.copy_context().run,
                args=(self._replica_thread, replica.index, fn),
                name=f"replica {replica.number}",
                daemon=True,
            )
            for replica in self._replicas
        ]
        for thread in threads:
            thread.start()
        running = set(range(len(threads)))
        try:
            while True:
                arrivals = self._wait_for_all(running, threads)
                _collectives.check_agreement(
                    {r.number: x.call for r, x in zip(self._replicas, arrivals, strict=True)}
                )
                values = [arrival.value for arrival in arrivals]
                if arrivals[0].merge is None:
                    return values
                with _context.changed(strategy=self._strategy):
                    merged = arrivals[0].merge(values)
                running.update(range(len(threads)))
                for replies in self._replies:
                    replies.put(merged)
        finally:
            for replies in self._replies:
                replies.put(_Abandoned)
            for index, thread in enumerate(threads):
                if index not in running:
                    thread.join(_GRACE_SECONDS)

    def _wait_for_all(self, running: set[int], threads: list[threading.Thread]) -> list[_Arrival]:
        """Returns each replica's next stop, or raises the first failure, or else the first skip."""
        arrivals: dict[int, _Arrival] = {}
        patience = _Patience()
        while running:
            try:
                index, arrival = self._arrivals.get(timeout=patience.poll_seconds)
            except queue.Empty:
                if patience.has_run_out([threads[index] for index in running]):
                    break
                continue
            running.remove(index)
            arrivals[index] = arrival
            if arrival.error is not None:
                patience.note(arrival.error)
        ordered = [arrivals[index] for index in sorted(arrivals)]
        if errors := [arrival.error for arrival in ordered if arrival.error is not None]:
            raise min(errors, key=is_skip)
        return ordered


class ReplicaContext:
    """What a function that `Strategy.run` calls knows of its replica, and how it reaches others.

    Attributes:
        strategy: The strategy that is running it.
        index: Its place among the replicas of this process.
        number: Its place among all the replicas.
    """

    def __init__(self, strategy: ReplicaLayout, index: int, group: ReplicaGroup) -> None:
        self.strategy: Any = strategy
        self.index = index
        self.number = strategy._first_replica + index
        self._group = group

    @property
    def replica_id_in_sync_group(self) -> Any:
        """The replica's number, as a tensor that is known even in graph mode."""
        device = _placement.full_name(self.strategy._devices[self.index])
        return _tensor.Eager(np.int32(self.number), device)

    @property
    def num_replicas_in_sync(self) -> int:
        """The number of replicas, over all workers."""
        return int(self.strategy.num_replicas_in_sync)

    @property
    def devices(self) -> tuple[str]:
        """The full name of this replica's device, in a tuple."""
        return (self.strategy.extended.worker_devices[self.index],)

    def all_reduce(self, reduce_op: ReduceOp | str, value: Any, options: object = None) -> Any:
        """Returns the sum or the mean of every replica's nested `value`.

        Args:
            reduce_op: "SUM" or "MEAN", or a `ReduceOp`.
            value: This replica's value. All must have the same structure, shapes and dtypes.
            options: Ignored.
        """
        return self.combine(Collective("all_reduce", choose(ReduceOp, reduce_op)), value)

    def all_gather(self, value: Any, axis: int, options: object = None) -> Any:
        """Returns every replica's nested `value`, joined along `axis` in replica order.

        Args:
            value: This replica's value.
            axis: The axis to join along. Only its size may differ between replicas.
            options: Ignored.
        """
        return self.combine(Collective("all_gather", axis=operator.index(axis)), value)

    def merge_call(
        self,
        merge_fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Calls `merge_fn(strategy, *args, **kwargs)` once for all the replicas of this process.

        Their arguments arrive as PerReplica values, and each gets its own share of the result.

        Args:
            merge_fn: The function. The first replica's is the one that is called.
            args: This replica's positional arguments.
            kwargs: This replica's keyword arguments.
        """

        def merge(arguments: list[Any]) -> Any:
            merged_args, merged_kwargs = _values.regroup(arguments)
            with _context.changed(strategy=self.strategy):  # Even the default one.
                return merge_fn(self.strategy, *merged_args, **merged_kwargs)

        arguments = (tuple(args), dict(kwargs or {}))

        name = getattr(merge_fn, "__name__", type(merge_fn).__name__)
        result = self.meet(
            ReplicaCall(f"merge_call({name}) of {_nest.outline(arguments)}"), arguments, merge
        )
        return _values.select(result, self.index, len(self.strategy._devices))

    def meet(self, call: ReplicaCall, value: Any, merge: Merge) -> Any:
        current = _context.current()
        if current.replica is not self and (current.strategy or self.strategy._in_scope):
            raise RuntimeError(
                f"{call.name} must be called by the replica itself, inside strategy.run()."
            )
        return self._group.meet(self.index, call, value, merge)

    def combine(
        self, collective: Collective, value: Any, then: Callable[[Any], Any] | None = None
    ) -> Any:
        """Returns the replicas' values combined, or what one call of `then` makes of that."""

        def merge(values: list[Any]) -> Any:
            result = collective.apply(values, self.strategy._peers, self._group.next_position())
            return then(result) if then else result

        tensors = _nest.map_structure(_tensor.convert, value)
        call = collective.call(_nest.map_structure(lambda tensor: tensor.spec, tensors))
        result = self.meet(call, tensors, merge)
        return result if then else _nest.map_structure(_execution.identity, result)
