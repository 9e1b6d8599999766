"""Frees a rank that waits inside a framework for something that will not come.

Workers that are stuck are killed. A launcher's ranks cannot be replaced, so a thread in each has
the backend make its collectives fail instead.
"""

import contextlib
import math
import threading
from collections.abc import Hashable, Sequence
from time import monotonic
from typing import Any, cast

from combinations._adapters._protocol import Launchers
from combinations._adapters._task import Task
from combinations._launched._job import LaunchedJob
from combinations._matrix import _words
from combinations._run._stacks import OWN_THREAD
from combinations._workers._deadlock import _message, _snapshot
from combinations._workers._deadlock._snapshot import Snapshot
from combinations._workers._processes import _supervisor

_TICK_SECONDS = 0.1
_SECONDS_BETWEEN_LOOKS = 0.5
# Longer than for workers, since a network between machines may have to send a packet again.
_STILL_SECONDS = 3.0
_STILL = "still"


class Monitor:
    """Watches one case in this rank, a step at a time.

    Args:
        job: The ranks.
        backend: What the case runs on.
        tasks: Each rank's task.
        deadline: When the case times out, by `time.monotonic`.

    Attributes:
        has_interrupted: Whether it has made the collectives fail.
        reason: Why.
    """

    def __init__(
        self, job: LaunchedJob, backend: Launchers, tasks: Sequence[Task], deadline: float
    ):
        self.has_interrupted = False
        self.reason: Exception | None = None
        self._job, self._link = job, job.link
        self._backend, self._tasks, self._deadline = backend, tasks, deadline
        self._started = monotonic()
        self._meeting: Hashable = None
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=OWN_THREAD, daemon=True)
        self._thread.start()

    def begin_step(self, meeting: Hashable) -> None:
        """Watches until this rank comes to a meeting, where each rank posts whether it failed."""
        with self._lock:
            self._meeting = meeting
            self._peer_failed_at = math.inf
            self._next_look = monotonic() + _SECONDS_BETWEEN_LOOKS
            self._progress: Hashable = None
            self._still_since = math.inf
            self._has_said_still = False

    def end_step(self) -> None:
        with self._lock:
            self._link.discard((_STILL, self._meeting))
            self._meeting = None

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping.wait(_TICK_SECONDS):
            with self._lock:
                if self._meeting is None:
                    continue
                # The threads change while they are read, and a store goes when its host does.
                with contextlib.suppress(Exception):
                    self._tick()

    def _tick(self) -> None:
        reason = self._lost_rank() or self._backend.hopeless_wait() or self._stuck()
        if not reason and monotonic() > self._deadline:
            reason = AssertionError("The case was still running at its timeout.")
        if reason:
            if not self.has_interrupted:
                self.has_interrupted, self.reason = True, reason
            self._backend.interrupt()  # At each tick, since the test may connect anew.

    def _lost_rank(self) -> Exception | None:
        if gone := self._job.gone():
            return RuntimeError(f"This rank was stopped, as {_words.ranks(gone)} went away.")
        return None

    def _stuck(self) -> Exception | None:
        arrived, now = self._link.posted(self._meeting), monotonic()
        if failed := [rank for rank, arrival in arrived.items() if arrival.has_failed]:
            self._peer_failed_at = min(self._peer_failed_at, now)
            if now - self._peer_failed_at > _supervisor.TEAR_DOWN_SECONDS:
                return RuntimeError(f"This rank was stopped, as {_words.ranks(failed)} failed.")
        if now < self._next_look:
            return None
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        self._look(now)
        still = {r: s for r, s in self._link.posted((_STILL, self._meeting)).items() if s}
        if self._link.rank not in still or len(still.keys() | arrived.keys()) < self._link.count:
            return None
        finished = Snapshot((), None, ())
        ranks = [
            _message.Participant(
                task, finished if rank in arrived else still[rank], rank not in arrived
            )
            for rank, task in enumerate(self._tasks)
        ]
        found = [waiter.wait for rank in ranks for waiter in rank.waiters]
        if not any(wait.is_vague or _message.awaited_by(wait, ranks) for wait in found):
            return None
        summary = _message.summary(ranks, now - self._started)
        return AssertionError(f"{summary}\n\n{_message.stacks_of(ranks)}")

    def _look(self, now: float) -> None:
        """Tells the other ranks when this one has long been still, and when it moves again."""
        taken = _snapshot.take(False, self._deadline - now)
        progress = None
        if taken:
            *of_threads, bytes_received = cast(tuple[Any, ...], taken.progress)
            progress = (*of_threads, bytes_received - self._link.bytes_received)
        if progress is None or progress != self._progress:
            self._progress, self._still_since = progress, now
        is_still = now - self._still_since >= _STILL_SECONDS
        if is_still != self._has_said_still:
            self._has_said_still = is_still
            self._link.post((_STILL, self._meeting), taken if is_still else None)
