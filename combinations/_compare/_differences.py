"""Finds what differs between the values of two runs, or between the ranks of one."""

import collections
import dataclasses
import math
import sys
from collections.abc import Iterable, Mapping

from combinations._compare import _distance
from combinations._compare._distance import Distance, Floor, Measurement, Precision
from combinations._compare._joining import Holder, Key, Value, listed, on, times
from combinations._compare._storage import Array
from combinations._report._record import Compared

# A value's key, and a leaf's path in it.
LeafKey = tuple[Key, str]
Floors = dict[LeafKey, Floor]

_UNMEASURED = Measurement(math.inf, 0.0, "other")


@dataclasses.dataclass
class Copy:
    """One leaf, as some holders have it."""

    array: Array
    holders: list[Holder]
    distance: Distance | None = None
    measurement: Measurement = _UNMEASURED


def _grouped(copies: Mapping[Holder, Array]) -> list[Copy]:
    """Groups the holders of equal copies. Most runs have one group, which is measured once."""
    groups: list[Copy] = []
    for holder, array in copies.items():
        equal = next((each for each in groups if _distance.are_equal(array, each.array)), None)
        if equal:
            equal.holders.append(holder)
        else:
            groups.append(Copy(array, [holder]))
    return groups


class LeafCheck:
    """The copies of one leaf, against the reference's and against each other.

    Attributes:
        value: The value that it is in.
        path: Its path there.
        copies: Each that is unlike the others.
        expected: The reference's.
        precision: The one that it is judged in. None if it must be equal.
        floor: How far noise moves it, if that is known.
        disagreement: A copy that is too far from the first, and how far.
    """

    def __init__(self, value: Value, path: str, expected: Array, may_change_dtype: bool) -> None:
        self.value, self.path, self.expected = value, path, expected
        self.copies = first, *others = _grouped(value.leaves[path])
        self.floor: Floor | None = None
        own, theirs = _distance.precision_of(first.array), _distance.precision_of(expected)
        # Ranks do the same sums in the same order, so half precision earns their copies no slack.
        fine = own and max(own, _distance.FLOAT32, key=lambda each: each.bits)
        if theirs and not may_change_dtype:
            own = fine
        self.precision = min(filter(None, [own, theirs]), key=lambda x: x.bits, default=None)
        apart = ((x, self._measure(x.array, first.array, fine, None)) for x in others)
        self.disagreement = next((each for each in apart if not each[1].passes), None)
        for copy in self.copies:
            if copy.array.shape == expected.shape:
                copy.distance = _distance.measure(copy.array, expected)
        self.judge(None)

    def judge(self, floor: Floor | None) -> None:
        self.floor = floor
        for copy in self.copies:
            copy.measurement = self.measure(copy.array, copy.distance)

    def measure(self, actual: Array, distance: Distance | None = None) -> Measurement:
        return self._measure(actual, self.expected, self.precision, self.floor, distance)

    def _measure(
        self,
        actual: Array,
        expected: Array,
        precision: Precision | None,
        floor: Floor | None,
        distance: Distance | None = None,
    ) -> Measurement:
        if actual.shape != expected.shape:
            return _UNMEASURED
        distance = distance or _distance.measure(actual, expected)
        is_numeric = _distance.is_numeric(actual) and _distance.is_numeric(expected)
        rounding = precision.tolerance if precision and is_numeric else 0.0
        if distance.non_finite:
            return Measurement(math.inf, rounding, "other", distance.worst)
        rtol, atol = self.value.rtol, self.value.atol
        if is_numeric and (rtol, atol) != (None, None):
            rtol = rounding if rtol is None else rtol
            atol = min(rtol, rounding) * distance.size if atol is None else atol
            return _distance.by_element(actual, expected, rtol, atol)
        if precision is None or not is_numeric:
            return Measurement(distance.differing, 0.0, "count", distance.worst)
        terms = max(map(_distance.size_of_terms, (actual, expected))) if distance.differing else 0
        return _distance.by_default_rule(distance, precision, floor, terms)

    @property
    def worst(self) -> Copy:
        return max(self.copies, key=lambda copy: copy.measurement.badness)

    @property
    def measurement(self) -> Measurement:
        """The worst, against the reference or else between the copies."""
        own = self.worst.measurement
        return self.disagreement[1] if self.disagreement and own.passes else own

    @property
    def passes(self) -> bool:
        return self.measurement.passes

    @property
    def relative_error(self) -> float | None:
        """Its error as a share of its size, if a floor could excuse that."""
        measurement = self.worst.measurement
        return measurement.error if measurement.measure in ("relative", "peak") else None

    @property
    def checks_nothing(self) -> bool:
        """Whether its floor is so loose that zeros would pass."""
        distance, floor = self.worst.distance, self.floor
        if floor is None or distance is None or self.relative_error is None:
            return False
        return _distance.FLOORS * floor.whole >= distance.size


class ValueCheck:
    """One recorded value against its reference.

    Args:
        key: Its key.
        value: The case's.
        reference: The reference's. Its first copy of each leaf stands for all.
        may_change_dtype: False if the runs differ only in strategy, which is no reason to lose
            precision.

    Attributes:
        leaves: Those that both have.
        unmatched: The path of each other leaf, and which of the two has it.
        is_tight: Whether it passes with no floors.
    """

    def __init__(self, key: Key, value: Value, reference: Value, may_change_dtype: bool) -> None:
        self.key, self.value = key, value
        own, theirs = value.leaves, reference.leaves
        self.leaves = [
            LeafCheck(value, path, next(iter(theirs[path].values())), may_change_dtype)
            for path in own
            if path in theirs
        ]
        self.unmatched = {path: "case" for path in own if path not in theirs}
        self.unmatched |= {path: "reference" for path in theirs if path not in own}
        self.is_tight = self.passes

    def judge(self, floors: Floors) -> None:
        for leaf in self.leaves:
            leaf.judge(floors.get((self.key, leaf.path)))

    @property
    def passes(self) -> bool:
        return not self.unmatched and all(leaf.passes for leaf in self.leaves)

    @property
    def checks_nothing(self) -> bool:
        return not self.is_tight and all(leaf.checks_nothing for leaf in self.leaves)

    @property
    def measurement(self) -> Measurement:
        """That of its worst leaf."""
        measurements = [_UNMEASURED] if self.unmatched else [x.measurement for x in self.leaves]
        return max(measurements, key=lambda measurement: measurement.badness)

    def compared(self) -> Compared:
        error, tolerance, _, _, floor = self.measurement
        finite = float(error) if math.isfinite(error) else None
        return Compared(self.value.label, finite, min(tolerance, sys.float_info.max), floor)


def check(
    values: Mapping[Key, Value], reference: Mapping[Key, Value], may_change_dtype: bool = True
) -> list[ValueCheck]:
    """Judges each value that both runs have, with no floors, in the order of recording."""
    is_merged = any(value.ranks == "merge" for value in values.values())  # No rank has the order.
    return [
        ValueCheck(key, values[key], reference[key], may_change_dtype)
        for key in (reference if is_merged else values)
        if key in values and key in reference and values[key].ranks != "distinct"
    ]


def are_alike(first: Mapping[Key, Value], second: Mapping[Key, Value]) -> bool:
    """Returns whether two runs of one combination gave each holder the same, but for rounding."""

    def by_holder(values: Mapping[Key, Value]) -> dict[Key, Value]:
        return {
            (f"{key}{path}{holder}", 0): dataclasses.replace(
                value, leaves={"": {holder: array}}, rtol=None, atol=None
            )
            for key, value in values.items()
            for path, copies in value.leaves.items()
            for holder, array in copies.items()
        }

    own, theirs = by_holder(first), by_holder(second)
    return own.keys() == theirs.keys() and all(each.passes for each in check(own, theirs))


def wrong_leaves(checks: Iterable[ValueCheck]) -> list[LeafCheck]:
    return [leaf for each in checks for leaf in each.leaves if not leaf.passes]


def not_distinct(values: Mapping[Key, Value]) -> str | None:
    """Returns a sentence about the first leaf that is to differ between ranks, and does not."""
    for value in (each for each in values.values() if each.ranks == "distinct"):
        for path, copies in value.leaves.items():
            for copy in (each for each in _grouped(copies) if len(each.holders) > 1):
                return (
                    f"{value.label!r}{path} is the same{on(copy.holders)}, though it is recorded "
                    f'with ranks="distinct"{at(value.place)}. If it is random, each rank needs a '
                    "seed of its own."
                )
    return None


def at(place: str) -> str:
    return f", at {place}" if place else ""


def unmatched_name(
    values: Mapping[Key, Value], reference: Mapping[Key, Value], sides: tuple[str, str]
) -> str | None:
    """Returns a sentence about the first name that two runs did not record equally often."""
    own, theirs = (collections.Counter(name for name, _ in each) for each in (values, reference))
    for name in [*own, *theirs]:
        if own[name] != theirs[name]:
            others = [
                other for other in (theirs if own[name] else own) if own[other] != theirs[other]
            ]
            hint = (
                f" See also {listed(map(repr, others))}." if others and name not in others else ""
            )
            return (
                f"{name!r} was recorded {times(own[name])} by {sides[0]}, and "
                f"{times(theirs[name])} by {sides[1]}.{hint}"
            )
    return None
