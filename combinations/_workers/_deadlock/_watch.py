"""The parent's side: asks the workers for snapshots, and decides that they are deadlocked."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Generic, Protocol, TypeVar

from combinations._adapters._task import Task
from combinations._run._clock import Clock
from combinations._workers._deadlock import _message
from combinations._workers._deadlock._snapshot import Snapshot

# Most cases are over before the first look, and so pay nothing.
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_BETWEEN_CONFIRMATIONS = 0.3
_EQUAL_LOOKS_NEEDED = 3

_serials = itertools.count(1)


class _Worker(Protocol):
    task: Task

    @property
    def has_ended(self) -> bool: ...

    @property
    def probed(self) -> tuple[int, Snapshot | None]: ...

    def probe(self, serial: int, has_finished: bool, seconds_left: float) -> None: ...


W = TypeVar("W", bound=_Worker)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Deadlock(Generic[W]):
    """Workers that will never answer.

    Attributes:
        stuck: Those workers.
        summary: Who waits for whom, in a few lines.
        stacks: Where each thread stands, those of the stuck workers first.
        awaited: For each stuck worker, the workers that it may be waiting for.
    """

    stuck: tuple[W, ...]
    summary: str
    stacks: str
    awaited: Mapping[W, Collection[W]]

    @property
    def message(self) -> str:
        return f"{self.summary}\n\n{self.stacks}"

    def is_all_due_to(self, leavers: Collection[W]) -> bool:
        """Returns whether each stuck worker waits for one of `leavers`, or for one that does."""
        explained = set(leavers)
        while (
            more := {each for each in self.stuck if explained & {*self.awaited[each]}} - explained
        ):
            explained |= more
        return explained.issuperset(self.stuck)


class Watch(Generic[W]):
    """Watches the workers of one request.

    Args:
        workers: All of the cluster's, since one that is left out might wake the others.
        deadline: When the case times out, by `time.monotonic`. A wait that would give up only
            after it is as good as endless.
    """

    def __init__(self, workers: Iterable[W], deadline: float = math.inf) -> None:
        self._workers = list(workers)
        self._deadline = deadline
        self._started = Clock.monotonic()
        self._next_look = self._started + _SECONDS_BETWEEN_LOOKS
        self._serial: int | None = None  # Of the look that is under way.
        self._finished: set[W] = set()
        self._progress: object = None
        self._equal_looks = 0

    def check(self, finished: Collection[W]) -> Deadlock[W] | None:
        """Returns the deadlock, once it is certain. Call it often: it never blocks.

        Args:
            finished: The workers that have answered or died.
        """
        now = Clock.monotonic()
        if now < self._next_look:
            return None
        living = [worker for worker in self._workers if not worker.has_ended]
        if self._serial is None or set(finished) != self._finished:
            self._ask(living, set(finished), now)
            return None
        fresh = {worker: worker.probed[1] for worker in living if worker.probed[0] == self._serial}
        still = {worker: each for worker, each in fresh.items() if each}
        if len(still) < len(fresh):
            self._start_over(now)
        elif len(still) == len(living):
            return self._compare(still, now)
        return None

    def _start_over(self, now: float) -> None:
        self._serial, self._progress = None, None
        self._next_look = now + _SECONDS_BETWEEN_LOOKS

    def _ask(self, living: list[W], finished: set[W], now: float) -> None:
        self._serial, self._finished = next(_serials), finished
        for worker in living:
            worker.probe(self._serial, worker in finished, self._deadline - now)

    def _compare(self, still: dict[W, Snapshot], now: float) -> Deadlock[W] | None:
        progress = [(each, each in self._finished, still[each].progress) for each in still]
        self._equal_looks = self._equal_looks + 1 if progress == self._progress else 1
        self._serial, self._progress = None, progress
        self._next_look = now + _SECONDS_BETWEEN_CONFIRMATIONS
        stuck = tuple(worker for worker in still if worker not in self._finished)
        if self._equal_looks < _EQUAL_LOOKS_NEEDED or not stuck:
            return None
        return self._describe(still, stuck, now)

    def _describe(
        self, still: dict[W, Snapshot], stuck: tuple[W, ...], now: float
    ) -> Deadlock[W] | None:
        worker_of = {
            _message.Participant(worker.task, still.get(worker), worker in stuck): worker
            for worker in self._workers
        }
        ranks = list(worker_of)
        awaited: dict[W, set[W]] = {worker: set() for worker in stuck}
        for rank, worker in worker_of.items():
            for wait in (waiter.wait for waiter in rank.waiters):
                peers = ranks if wait.is_vague else _message.awaited_by(wait, ranks)
                if wait.queued_at is not None and all(peer.is_stuck for peer in peers):
                    return None
                awaited[worker].update(worker_of[peer] for peer in peers)
        if not any(awaited.values()):
            return None  # All have come, and are only slow to notice.
        summary = _message.summary(ranks, now - self._started)
        return Deadlock(stuck, summary, _message.stacks_of(ranks), awaited)
