"""Puts together what the ranks and replicas of one run recorded."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from combinations._compare._recording import Entry, Recording
from combinations._compare._storage import Array
from combinations._compare._tree import Leaf, Shard
from combinations._matrix import _words

__tracebackhide__ = True

# A name, and how many times it had been recorded before.
Key = tuple[str, int]

_MAX_LISTED = 8


class RecordingError(AssertionError):
    """What was recorded cannot be compared."""


class NothingRecordedError(RecordingError):
    """The test never called `record`."""


class Holder(NamedTuple):
    """Who held a copy. The rank and the replica are each None where there is only one."""

    rank: int | None
    replica: int | None
    shards: tuple[Shard, ...] = ()


@dataclasses.dataclass(frozen=True)
class Value:
    """One recorded value, from all ranks.

    Attributes:
        label: Its name, and its number if the name was recorded several times.
        leaves: Each holder's copy, by path. A leaf whose parts were joined has one.
        ranks: As given to `record`.
        rtol: As given.
        atol: As given.
        place: The file and line of that call.
    """

    label: str
    leaves: dict[str, dict[Holder, Array]]
    ranks: str | dict[str, str]
    rtol: float | None
    atol: float | None
    place: str


def listed(items: Iterable[object]) -> str:
    return _words.listed(items, _MAX_LISTED)


def on(holders: Sequence[Holder], index: Sequence[int] = ()) -> str:
    """Returns " on ranks 0 and 2" or the like, for the element at `index` or for all of them."""
    if devices := {
        shard.device
        for holder in holders
        for shard in holder.shards
        if all(start <= i < stop for i, (start, stop) in zip(index, shard.bounds, strict=False))
    }:
        return " on " + listed(_words.numbered("device", sorted(devices)))
    pairs = [(holder.rank, holder.replica) for holder in holders]
    ranks, replicas = ([*dict.fromkeys(each)] for each in zip(*pairs, strict=True))
    if ranks == replicas == [None]:
        return ""
    if None not in ranks and replicas != [None]:
        return " on " + listed(f"rank {rank} (replica {each or 0})" for rank, each in pairs)
    word, numbers = ("replica", replicas) if None in ranks else ("rank", ranks)
    return " on " + listed(_words.numbered(word, numbers))


def times(count: int) -> str:
    return {0: "never", 1: "once", 2: "twice"}.get(count, f"{count:,} times")


class Sum(Array):
    """The sum of some arrays, or their mean. It is computed in double precision as it is read."""

    def __init__(self, parts: Sequence[Array], mean: bool) -> None:
        first = max(parts, key=lambda part: part.kind in "fc")
        super().__init__(first.shape, first.dtype, first.kind)
        if first.kind not in "fc":
            self.dtype, self.kind = ("float", "f") if mean else ("int", "i")
        self.parts = parts
        self._mean = mean

    def read(self, start: int, stop: int) -> Any:
        total: Any = np.zeros(stop - start, {"i": np.int64, "f": float, "c": complex}[self.kind])
        with np.errstate(all="ignore"):
            for part in self.parts:
                total += part.read(start, stop).astype(total.dtype)
        return total / len(self.parts) if self._mean else total


class Concatenation(Array):
    """Some arrays, one after another along their first axis."""

    def __init__(self, parts: Sequence[Array]) -> None:
        # An empty list has no say in the dtype, or in the shape of a row.
        self._parts = [part for part in parts if part.size] or [parts[0]]
        first = max(self._parts, key=lambda part: part.kind in "fc")
        rows = sum(part.shape[0] for part in self._parts)
        super().__init__((rows, *first.shape[1:]), first.dtype, first.kind)

    def read(self, start: int, stop: int) -> Any:
        pieces = []
        for part in self._parts:
            if start < part.size and stop > 0:
                pieces.append(part.read(max(start, 0), min(stop, part.size)))
            start, stop = start - part.size, stop - part.size
        return np.concatenate(pieces)


def joined(parts: Sequence[Array], ranks: str) -> Array | None:
    """Returns the parts joined as `ranks` says, or None if their shapes or dtypes forbid it."""
    if ranks == "concat":
        row_shapes = {part.shape[1:] for part in parts if part.size}
        fits = len(row_shapes) <= 1 and all(part.shape for part in parts)
        return Concatenation(parts) if fits else None
    fits = len({part.shape for part in parts}) == 1 and all(p.kind in "biufc" for p in parts)
    return Sum(parts, mean=ranks == "mean") if fits else None


def is_none(array: Array) -> bool:
    return array.kind == "O" and array.size == 1 and array.read(0, 1)[0] is None


def _holds_nothing(array: Array) -> bool:
    return not array.size or is_none(array)


def join(recordings: Sequence[Recording], axes: Mapping[str, int] = {}) -> dict[Key, Value]:
    """Returns the values of a run, in the order of recording.

    Args:
        recordings: Those of its ranks.
        axes: The size of each axis of its mesh.

    Raises:
        RecordingError: If there are none, or the ranks did not record alike.
    """
    entries: dict[Key, dict[Holder, Entry]] = collections.defaultdict(dict)
    counts: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    optional = set()
    for rank, recording in enumerate(recordings):
        for entry in recording.entries:
            holder = Holder(rank if len(recordings) > 1 else None, entry.replica)
            entries[entry.call.name, entry.occurrence][holder] = entry
            counts[entry.call.name][rank] += 1
            if entry.call.ranks == "merge" or entry.is_traced:
                optional.add(entry.call.name)
    if not entries:
        raise NothingRecordedError(
            "Nothing was recorded, so nothing was compared. Call combinations.record(name, value) "
            "in the test, or remove compare_with."
        )
    for name, count in counts.items():
        first, *others = count if name in optional else range(len(recordings))
        for rank in (each for each in others if count[each] != count[first]):
            raise RecordingError(
                f"{name!r} was recorded {times(count[first])} on rank {first}, and "
                f"{times(count[rank])} on rank {rank}. Record it equally often on each rank, or "
                'with ranks="merge" on each rank that has it.'
            )
    return {
        (name, i): _value(f"{name} #{i + 1}" if (name, 1) in entries else name, by_holder, axes)
        for (name, i), by_holder in entries.items()
    }


def _value(label: str, by_holder: dict[Holder, Entry], axes: Mapping[str, int]) -> Value:
    by_holder = dict(sorted(by_holder.items(), key=lambda x: (x[0].rank or 0, x[0].replica or 0)))
    (first_holder, first), *others = by_holder.items()
    for holder, entry in others:
        if entry.call._replace(place="") != first.call._replace(place=""):
            raise RecordingError(
                f"{label!r} was recorded with other arguments{on([holder])} than"
                f"{on([first_holder])}. Give each the same ranks, rtol and atol."
            )
        if first.call.ranks != "merge" and (
            odd := sorted(entry.leaves.keys() ^ first.leaves.keys())
        ):
            has, lacks = (
                (holder, first_holder) if odd[0] in entry.leaves else (first_holder, holder)
            )
            raise RecordingError(
                f"The ranks disagree with each other about the leaves of {label!r}: "
                f"{odd[0] or 'a lone array'} is{on([has])}, and not{on([lacks])}. If each holds "
                'only some, give ranks="merge".'
            )
    by_path: dict[str, dict[Holder, Leaf]] = collections.defaultdict(dict)
    for holder, entry in by_holder.items():
        for path, leaf in entry.leaves.items():
            by_path[path][holder] = leaf
    leaves = {
        path: _copies(f"{label!r}{path}", each, first.call.ranks, axes)
        for path, each in by_path.items()
    }
    leaves = {path: copies for path, copies in leaves.items() if copies}
    if all(_holds_nothing(array) for copies in leaves.values() for array in copies.values()):
        raise RecordingError(
            f"{label!r} is empty, or holds only None, so there is nothing to compare. Record it "
            "once it has been computed, or record its length."
        )
    return Value(label, leaves, *first.call[1:])


def _copies(
    name: str, leaves: Mapping[Holder, Leaf], ranks: str | dict[str, str], axes: Mapping[str, int]
) -> dict[Holder, Array]:
    """Returns the copies of one leaf, once its parts are joined as `ranks` says."""
    copies = {}
    for holder, leaf in leaves.items():
        if len(leaf.arrays) > 1 and holder.replica is not None:
            raise RecordingError(
                f"{name} spans several replicas, but one replica recorded it. Record it outside "
                "strategy.run."
            )
        for index, array in enumerate(leaf.arrays):
            replica = index if len(leaf.arrays) > 1 else holder.replica
            copies[Holder(holder.rank, replica, leaf.shards[index] if leaf.shards else ())] = array
    if ranks in ("merge", "distinct"):
        copies = {holder: array for holder, array in copies.items() if not _holds_nothing(array)}
    if ranks == "distinct" and leaf.layout == "gathered":
        raise RecordingError(
            f'ranks="distinct" compares the ranks\' own parts, and {name} is one array over all '
            "of them. Record its local part, or record it inside strategy.run."
        )
    is_whole = leaf.layout == "gathered" or all(map(is_none, copies.values()))
    if is_whole or ranks in ("same", "merge", "distinct"):
        return copies
    if isinstance(ranks, str):
        return {Holder(None, None): _whole(name, list(copies.values()), ranks)}
    return _over_mesh(name, copies, ranks, axes) if len(copies) > 1 else copies


def _whole(name: str, parts: Sequence[Array], how: str) -> Array:
    if (whole := joined(parts, how)) is None:
        needs = "a first axis, and rows" if how == "concat" else "numbers"
        raise RecordingError(
            f'ranks="{how}" cannot join {name}, whose parts are '
            f"{listed(f'{part.dtype}{list(part.shape)}' for part in parts)}. It needs {needs} of "
            "one shape."
        )
    return whole


def _over_mesh(
    name: str, copies: Mapping[Holder, Array], ranks: Mapping[str, str], axes: Mapping[str, int]
) -> dict[Holder, Array]:
    """Joins along each axis, from the last. Each copy that is left goes by its first holder."""
    axes = {axis: size for axis, size in axes.items() if size > 1}
    if not axes.keys() <= ranks.keys():
        raise RecordingError(
            f"{name} is joined over {listed(map(repr, ranks))}, and the mesh is {axes}. Give ranks "
            "each of its axes. A fixture names them, as in topology(4, mesh={'dp': 2, 'tp': 2})."
        )
    if len(copies) != math.prod(axes.values()):
        raise RecordingError(
            f"{name} has {len(copies)} parts, and the mesh {axes} needs one on each device. Record "
            "it inside strategy.run, or record an array that is sharded over the mesh."
        )
    grid = dict(zip(itertools.product(*map(range, axes.values())), copies.items(), strict=True))
    for position, axis in reversed(list(enumerate(axes))):
        if ranks[axis] == "same":
            continue
        lines = collections.defaultdict(list)
        for place, copy in grid.items():
            lines[(*place[:position], 0, *place[position + 1 :])].append(copy)
        grid = {
            place: (line[0][0], _whole(name, [array for _, array in line], ranks[axis]))
            for place, line in lines.items()
        }
    return dict(grid.values()) if len(grid) > 1 else {Holder(None, None): grid.popitem()[1][1]}
