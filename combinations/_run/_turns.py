"""Has the ranks of a case take turns between the calls in which they wait for each other.

A rank that comes back from such a call goes on only when each rank ahead of it in the order is in
its next one, or has finished. So a missing barrier shows whenever the order is against it. A turn
is only a delay, which makes every schedule one that a cluster could have.

The ranks see each other on a board in shared memory. They poll it, so no wait for a turn is ever
taken for a deadlock.
"""

import contextlib
import mmap
import os
import random
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from combinations._run._clock import Clock

# How long a rank waits for one that sleeps, polls or computes. It halves each time that it runs
# out, so a rank loses at most twice this in a case.
_PATIENCE_SECONDS = 1.5
_POLL_SECONDS = 0.001
_FINISHED = float("inf")


class Schedule(NamedTuple):
    """Number 0 is in order and 1 in reverse. A later one draws an order after each collective.

    Attributes:
        number: Which it is.
        seed: The case's.
        is_explored: Whether it holds from the start, and not only once a folder is shared.
    """

    number: int
    seed: int
    is_explored: bool = False

    def order(self, count: int, step: int) -> Sequence[int]:
        if self.number < 2:
            return range(count)[:: -1 if self.number else 1]
        return random.Random(f"{self.seed} {self.number} {step}").sample(range(count), count)

    def describe(self, count: int) -> str:
        """Returns words to follow "when"."""
        if self.number > 1:
            return f"the ranks take turns in random order {self.number - 1}"
        first, *_, last = self.order(count, 0)
        return f"rank {first} runs before rank {last}"


class Board:
    """Whether turns are on, and for each rank, whether it waits and when it last came back."""

    def __init__(self, folder: str, count: int) -> None:
        self.count, size = count, 8 * (1 + 2 * count)
        with open(os.path.join(folder, "turns"), "a+b") as file:
            file.truncate(size)
            self._memory = mmap.mmap(file.fileno(), size)
        self._cells = memoryview(self._memory).cast("d")

    def clear(self) -> None:
        self._memory[:] = bytes(len(self._memory))

    def close(self) -> None:
        self._cells.release()
        self._memory.close()

    def turn_on(self) -> None:
        self._cells[0] = 1.0

    @property
    def is_on(self) -> bool:
        return bool(self._cells[0])

    def mark_waiting(self, rank: int) -> None:
        self._cells[1 + 2 * rank] = 1.0

    def mark_back(self, rank: int, when: float) -> None:
        # In this order, so that no peer sees it wait in a call that it has left.
        self._cells[1 + 2 * rank] = float(when == _FINISHED)
        self._cells[2 + 2 * rank] = when

    def has_had_turn(self, rank: int, since: float) -> bool:
        return self._cells[2 + 2 * rank] >= since and bool(self._cells[1 + 2 * rank])


class _Rank:
    def __init__(self, board: Board, rank: int, schedule: Schedule) -> None:
        self.board, self._rank, self._schedule = board, rank, schedule
        self._patience, self._step = _PATIENCE_SECONDS, 0
        self._call: tuple[float, Collection[int] | None] | None = None

    def pause(self, peers: Collection[int] | None) -> None:
        if peers != () or self._call is None:
            self._call = Clock.monotonic(), peers
        self.board.mark_waiting(self._rank)

    def resume(self, even_without_call: bool) -> None:
        call, self._call = self._call, None
        if call is None and not even_without_call:
            return
        entered, peers = call or (0.0, ())
        self.board.mark_back(self._rank, Clock.monotonic())
        self._step += peers is None or len(peers) == self.board.count - 1
        if not self.board.is_on:
            return
        order = self._schedule.order(self.board.count, self._step)
        deadline = Clock.monotonic() + self._patience
        for other in order[: order.index(self._rank)]:
            # One that was in the same call is about to come back, though it still seems to wait.
            since = entered if peers is None or other in peers else 0.0
            while not self.board.has_had_turn(other, since):
                if Clock.monotonic() > deadline:
                    self._patience /= 2
                    return
                Clock.sleep(_POLL_SECONDS)


_own: _Rank | None = None


@contextlib.contextmanager
def in_case(board: Board, rank: int, schedule: Schedule) -> Iterator[None]:
    global _own
    _own = _Rank(board, rank, schedule)
    try:
        _own.resume(even_without_call=True)
        yield
    finally:
        _own = None
        board.mark_back(rank, _FINISHED)


def turn_on() -> None:
    """Says that this rank is about to use a shared folder, and waits for its turn."""
    if own := _own:
        own.board.turn_on()
        own.resume(even_without_call=True)


def pause(peers: Collection[int] | None = None) -> None:
    """Ends this rank's turn, since it is about to wait for other ranks.

    Args:
        peers: Those that will come back from the same call. None means all. An empty tuple
            is for a wait on a call that was made earlier.
    """
    if own := _own:
        own.pause(peers)


def resume() -> None:
    """Waits for this rank's next turn, if it has paused since its last."""
    if own := _own:
        own.resume(even_without_call=False)


@contextlib.contextmanager
def waiting(peers: Collection[int] | None = None) -> Iterator[None]:
    """A context for a call that waits for other ranks: `pause`, and afterwards `resume`.

    Args:
        peers: As in `pause`.
    """
    pause(peers)
    yield
    resume()
