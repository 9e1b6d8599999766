"""Says who waits for whom."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from combinations._adapters._task import Task
from combinations._matrix import _words
from combinations._run import _stacks
from combinations._workers._deadlock._snapshot import Snapshot, Waiter
from combinations._workers._deadlock._waits import PeerWait


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Participant:
    """One worker of a deadlock. It has no snapshot if its process has ended."""

    task: Task
    snapshot: Snapshot | None
    is_stuck: bool

    @property
    def number(self) -> int | None:
        """None for a task that has no rank, such as a parameter server."""
        return self.task.rank if self.task.task_type in ("chief", "worker") else None

    @property
    def waiters(self) -> Sequence[Waiter]:
        return self.snapshot.waiters if self.snapshot and self.is_stuck else ()


def _names(ranks: Iterable[Participant]) -> str:
    """Returns text such as "ranks 0, 2 and 3"."""
    ranks = list(ranks)
    numbers = _words.numbered("rank", [each.number for each in ranks if each.number is not None])
    return _words.listed(numbers + [each.task.label for each in ranks if each.number is None])


def _sentence(ranks: Sequence[Participant], singular: str, plural: str) -> str:
    return f"{_names(ranks)} {singular if len(ranks) == 1 else plural}"


def awaited_by(wait: PeerWait, ranks: Sequence[Participant]) -> list[Participant]:
    """Returns the ranks that a wait needs, other than those that have joined it."""

    def has_joined(rank: Participant) -> bool:
        return wait.is_collective and any(each.wait.call == wait.call for each in rank.waiters)

    needed = [each for each in ranks if wait.peers is None or each.number in wait.peers]
    return [each for each in needed if not has_joined(each)]


def _shortest_cycle(awaited: Mapping[Participant, Sequence[Participant]]) -> list[Participant]:
    """Returns ranks that each wait for the next, and the last for the first, if there are any."""
    paths = collections.deque([rank] for rank in awaited)
    reached = set()
    while paths:
        path = paths.popleft()
        for peer in awaited[path[-1]]:
            if peer is path[0]:
                return path
            if (path[0], peer) not in reached:
                reached.add((path[0], peer))
                paths.append([*path, peer])
    return []


def summary(ranks: Sequence[Participant], seconds: float) -> str:
    waiting: dict[tuple[str, str], list[Participant]] = collections.defaultdict(list)
    left_out: dict[str, set[Participant]] = collections.defaultdict(set)
    awaited: dict[Participant, list[Participant]] = {rank: [] for rank in ranks}
    for rank in ranks:
        for waiter in rank.waiters:
            alike = waiting[waiter.wait.call, waiter.place]
            if rank not in alike:
                alike.append(rank)
            peers = awaited_by(waiter.wait, ranks)
            awaited[rank] += peers
            if waiter.wait.is_collective and peers:
                left_out[waiter.wait.call].update(peers)

    lines = [
        f"{_sentence(alike, 'waits', 'wait')} in {call}" + (f" at {place}" if place else "")
        for (call, place), alike in waiting.items()
    ]
    if finished := [each for each in ranks if each.snapshot and not each.is_stuck]:
        lines.append(_sentence(finished, "has finished", "have finished"))
    if ended := [each for each in ranks if not each.snapshot]:
        lines.append(_sentence(ended, "has exited", "have exited"))
    for call, absent in left_out.items():
        lines.append(f"{_names(each for each in ranks if each in absent)} left out {call}")
    if cycle := _shortest_cycle(awaited):
        first, *rest = (_names([each]) for each in (*cycle, cycle[0]))
        lines.append(f"a cycle: {first} waits for {', which waits for '.join(rest)}")
    return "\n  ".join([f"Deadlock after {seconds:.1f} s:", *lines])


def stacks_of(ranks: Sequence[Participant]) -> str:
    """Returns each thread's stack, the stuck ranks first. Equal stacks are shown once."""
    alike: dict[tuple[str, str], list[Participant]] = collections.defaultdict(list)
    for rank in sorted(ranks, key=lambda each: not each.is_stuck):
        for thread, frames in rank.snapshot.stacks if rank.snapshot else ():
            alike[thread, _stacks.format_stack(frames)].append(rank)
    return "\n".join(
        f"Stack of {_names(owners)}, {thread} (most recent call last):\n{text}"
        for (thread, text), owners in alike.items()
    )
