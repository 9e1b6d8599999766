"""Finds what differs between the values of two runs, or between the ranks of one, and says so."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from combinations._compare import _distance, _joining, _patterns
from combinations._compare._distance import Distance, Measurement, Precision
from combinations._compare._joining import Holder, Key, Value, listed, on, times
from combinations._compare._storage import Array
from combinations._matrix import _words
from combinations._report._record import Compared

_MAX_LINES = 10
_UNMEASURED = Measurement(math.inf, 0.0, "other")


@dataclasses.dataclass
class _Copy:
    """One leaf, as some holders have it."""

    array: Array
    holders: list[Holder]
    distance: Distance | None = None
    measurement: Measurement = _UNMEASURED


def _distinct(copies: Mapping[Holder, Array]) -> list[_Copy]:
    """Groups the holders of equal copies. Most runs have one group, which is measured once."""
    groups: list[_Copy] = []
    for holder, array in copies.items():
        equal = next((each for each in groups if _distance.are_equal(array, each.array)), None)
        if equal:
            equal.holders.append(holder)
        else:
            groups.append(_Copy(array, [holder]))
    return groups


class ValueCheck:
    """One recorded value against its reference.

    Args:
        value: The case's.
        reference: The reference's. Its first copy of each leaf stands for all.
        may_change_dtype: False if the runs differ only in strategy, which is no reason to lose
            precision.
    """

    def __init__(self, value: Value, reference: Value, may_change_dtype: bool) -> None:
        self.value = value
        self._may_change_dtype = may_change_dtype
        self._expected = {path: next(iter(c.values())) for path, c in reference.leaves.items()}
        self._copies = {p: _distinct(c) for p, c in value.leaves.items() if p in self._expected}
        self._size_in_test = 0.0
        self._disagreements: dict[str, tuple[_Copy, Measurement]] = {}
        for path, copies in self._copies.items():
            for copy in copies:
                if copy.array.shape == self._expected[path].shape:
                    copy.distance = _distance.measure(copy.array, self._expected[path])
        self.size = _distance.pooled_size(
            c[0].distance for c in self._copies.values() if c[0].distance
        )

    def judge(self, size_in_test: float) -> None:
        """Measures each copy, now that the size of the test's largest value is known."""
        self._size_in_test = size_in_test
        for path, (first, *others) in self._copies.items():
            for copy in (first, *others):
                copy.measurement = self._measurement(
                    copy.array, self._expected[path], copy.distance
                )
            for copy in others:
                measurement = self._measurement(copy.array, first.array, between_ranks=True)
                if not measurement.passes:
                    self._disagreements.setdefault(path, (copy, measurement))

    def _precision(self, actual: Array, expected: Array) -> Precision | None:
        own, theirs = _distance.precision_of(actual), _distance.precision_of(expected)
        if own and theirs and not self._may_change_dtype:
            own = max(own, _distance.FLOAT32, key=lambda each: each.bits)
        return min(filter(None, [own, theirs]), key=lambda each: each.bits, default=None)

    def _measurement(
        self,
        actual: Array,
        expected: Array,
        distance: Distance | None = None,
        between_ranks: bool = False,
    ) -> Measurement:
        if actual.shape != expected.shape:
            return _UNMEASURED
        distance = distance or _distance.measure(actual, expected)
        is_numeric = _distance.is_numeric(actual) and _distance.is_numeric(expected)
        precision = self._precision(actual, expected) if is_numeric else None
        if distance.non_finite:
            return Measurement(
                math.inf, precision.tolerance if precision else 0.0, "other", distance.worst
            )
        rtol, atol = self.value.rtol, self.value.atol
        if is_numeric and (rtol, atol) != (None, None):
            rounding = precision.tolerance if precision else 0.0
            rtol = rounding if rtol is None else rtol
            atol = min(rtol, rounding) * max(distance.size, self.size) if atol is None else atol
            return _distance.by_element(actual, expected, rtol, atol)
        if precision is None:
            return Measurement(distance.differing, 0.0, "count", distance.worst)
        if not distance.differing:
            return Measurement(0.0, precision.tolerance, "relative")
        if precision is _distance.FLOAT64 and _holds_float32(actual, expected):
            precision = _distance.FLOAT32
        beside = max(self.size, *map(_distance.size_of_terms, (actual, expected)))
        if between_ranks:
            # Copies are mostly equal to the bit, so half precision earns a small leaf no slack.
            beside *= min(1.0, _distance.FLOAT32.tolerance / precision.tolerance)
        return _distance.by_default_rule(
            actual, expected, distance, precision, beside, self._size_in_test
        )

    @property
    def _measurements(self) -> list[Measurement]:
        measurements = [copy.measurement for copies in self._copies.values() for copy in copies]
        measurements += [measurement for _, measurement in self._disagreements.values()]
        if self._expected.keys() != self.value.leaves.keys():
            measurements.append(_UNMEASURED)
        return measurements

    @property
    def passes(self) -> bool:
        return all(measurement.passes for measurement in self._measurements)

    def compared(self) -> Compared:
        """Returns its worst leaf, for the report."""
        worst = max(self._measurements, key=lambda measurement: measurement.badness)
        error = float(worst.error) if math.isfinite(worst.error) else None
        return Compared(self.value.label, error, min(worst.tolerance, np.finfo(float).max))

    def explanation(self, replicas: int, with_patterns: bool = True) -> str:
        """Returns the patterns that all its wrong leaves share, then a line for each of them."""
        own, expected = self.value.leaves, self._expected
        lines = [
            f"{path or 'A lone array'} is only in the case." for path in own if path not in expected
        ]
        lines += [
            f"{p or 'A lone array'} is only in the reference." for p in expected if p not in own
        ]
        wrong = [
            path
            for path, copies in self._copies.items()
            if path in self._disagreements or not all(copy.measurement.passes for copy in copies)
        ]
        shown = wrong[:_MAX_LINES]
        patterns = {path: self._pattern(path, replicas, with_patterns) for path in shown}
        headline = []
        if len(set(patterns.values())) == 1 and patterns[shown[0]]:
            # The leaves that are not shown must bear it out too.
            rest = (self._pattern(path, replicas, with_patterns) for path in wrong[_MAX_LINES:])
            if all(each == patterns[shown[0]] for each in rest):
                headline, patterns = [patterns[shown[0]]], {}
        lines += [f"{self._line(path)} {patterns.get(path, '')}".rstrip() for path in shown]
        if more := len(lines) + len(wrong) - len(shown) - len(lines[:_MAX_LINES]):
            lines[_MAX_LINES:] = [f"... and {more:,} more leaves."]
        return "\n".join([*headline, *(f"  {line}" for line in lines), *self._advice(wrong)])

    def _pattern(self, path: str, replicas: int, with_reference: bool) -> str:
        copies, expected = self._copies[path], self._expected[path]

        def matches(array: Array) -> bool:
            return self._measurement(array, expected).passes

        for word, is_bad in (("NaN", np.isnan), ("infinity", np.isinf)):
            suspects = [c for c in copies if c.distance and c.distance.non_finite == word]
            guilty = [c for c in suspects if any(is_bad(x).any() for x in c.array.chunks())]
            if guilty:
                return f"It has {word}{on([holder for c in guilty for holder in c.holders])}."
        parts = list(self.value.leaves[path].values())
        if path in self._disagreements:
            who = "replicas" if copies[0].holders[0].rank is None else "ranks"
            cause = with_reference and _patterns.of_parts(parts, expected, matches)
            return f"The {who} disagree with each other{f': {cause}' if cause else ''}."
        first = copies[0]
        if not with_reference or first.measurement.passes:
            return ""
        if first.distance is None or first.distance.non_finite:
            return ""
        precision = self._precision(first.array, expected)
        found = _patterns.of_leaf(
            first.array, expected, first.distance, precision, replicas, matches
        )
        return f"It is {found}." if found else ""

    def _line(self, path: str) -> str:
        copies, expected = self._copies[path], self._expected[path]
        name = f"{self.value.label}{path}"
        if wrong := [copy for copy in copies if not copy.measurement.passes]:
            worst = max(wrong, key=lambda copy: copy.measurement.badness)
            holders = (
                sorted(holder for copy in wrong for holder in copy.holders)
                if len(wrong) > 1
                else wrong[0].holders
            )
            return f"{name}{on(holders)}: {_describe(worst.array, expected, worst.measurement)}"
        copy, measurement = self._disagreements[path]
        sides = f"{on(copy.holders)}, against that{on(copies[0].holders)}"
        return f"{name}{sides}: {_describe(copy.array, copies[0].array, measurement)}"

    def _advice(self, wrong: Sequence[str]) -> list[str]:
        measurements = [copy.measurement for path in wrong for copy in self._copies[path]]
        is_small = all(
            measurement.measure in ("relative", "peak")
            and measurement.tolerance < _distance.FLOAT16.tolerance
            and measurement.error < 2.0 ** (1 - _distance.BFLOAT16.bits)
            for measurement in measurements
        )
        if not measurements or not is_small or self._disagreements:
            return []
        return [
            "The error is small. If a step is meant to lose precision, as under autocast, give "
            "record an rtol and an atol."
        ]


def _holds_float32(*arrays: Array) -> bool:
    """Returns whether float64 arrays only hold float32 results, as one of `loss.item()` does."""
    has_fractions = any((chunk != np.floor(chunk.real)).any() for chunk in arrays[0].chunks())
    return has_fractions and all(_distance.fits_in(each, _distance.FLOAT32) for each in arrays)


def _describe(actual: Array, expected: Array, measurement: Measurement) -> str:
    if actual.shape != expected.shape:
        first, second = (
            "None" if _joining.is_none(a) else f"of shape {a.shape}" for a in (actual, expected)
        )
        return f"it is {first}, not {second}."
    first, second = (_element(array, measurement.worst) for array in (actual, expected))
    if actual.dtype != expected.dtype and "object" not in (actual.dtype, expected.dtype):
        first, second = f"{first} ({actual.dtype})", f"{second} ({expected.dtype})"
    index = [int(each) for each in np.unravel_index(measurement.worst, actual.shape)]
    element = f"{f'element {index}' if index else 'it'} is {first}, not {second}"
    limit = f"{measurement.error:.2g}, where {measurement.tolerance:.2g} is allowed"
    if measurement.measure == "relative":
        return f"{element}. The relative error is {limit}."
    if measurement.measure == "peak":
        return f"{element}. Relative to the largest element, that is {limit}."
    if measurement.measure == "absolute":
        return f"{element}. The error is {limit}."
    if measurement.measure == "count" and index:
        return f"{element}. Of {actual.size:,} elements, {measurement.error:,} differ."
    return f"{element}."


def _element(array: Array, index: int) -> str:
    item = array.read(index, index + 1)[0]
    text = repr(item.decode(errors="backslashreplace")) if isinstance(item, bytes) else str(item)
    return _words.cut(text)


def check(
    values: Mapping[Key, Value], reference: Mapping[Key, Value], may_change_dtype: bool = True
) -> list[ValueCheck]:
    """Judges each value that both runs have, in the order of recording."""
    checks = [
        ValueCheck(value, reference[key], may_change_dtype)
        for key, value in values.items()
        if key in reference
    ]
    size_in_test = max((each.size for each in checks), default=0.0)
    for each in checks:
        each.judge(size_in_test)
    return checks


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
