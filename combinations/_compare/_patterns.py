"""Says how a leaf differs from its reference, where that is certain."""

import math

import numpy as np

from combinations._compare import _distance, _joining, _storage
from combinations._compare._differences import LeafCheck
from combinations._compare._joining import on

# Larger arrays are not searched for rows in another order, which takes memory.
_MAX_SORTED = 4_000_000
# Sorted, any two long lists of random numbers are near each other. So are rows that are shorter.
_MIN_ROW = 8


def of(leaf: LeafCheck, replicas: int | None) -> str:
    """Returns a sentence, or "". `replicas` is None if there is no reference to speak of."""
    for word, is_bad in (("NaN", np.isnan), ("infinity", np.isinf)):
        suspects = [c for c in leaf.copies if c.distance and c.distance.non_finite == word]
        guilty = [c for c in suspects if any(is_bad(x).any() for x in c.array.chunks())]
        if guilty:
            return f"It has {word}{on([holder for c in guilty for holder in c.holders])}."
    if leaf.disagreement:
        who = "replicas" if leaf.copies[0].holders[0].rank is None else "ranks"
        cause = replicas and _of_parts(leaf)
        return f"The {who} disagree with each other{f': {cause}' if cause else ''}."
    found = replicas and not is_residue(leaf) and _of_whole(leaf, replicas)
    return f"It is {found}." if found else ""


def is_residue(leaf: LeafCheck) -> bool:
    """Returns whether a leaf may be nothing but what rounding left of larger numbers."""
    distance = leaf.worst.distance
    if leaf.floor or distance is None or leaf.precision is None or distance.non_finite:
        return leaf.checks_nothing
    most = min(leaf.precision.tolerance, _distance.FLOAT32.tolerance)
    return distance.peak + distance.peak_error <= most


def _of_parts(leaf: LeafCheck) -> str | None:
    """Says which way of joining the ranks' copies would give the reference."""
    parts = list(leaf.value.leaves[leaf.path].values())
    if leaf.checks_nothing or any(copy.measurement.passes for copy in leaf.copies):
        return None
    for ranks, noun in (("sum", "sum"), ("mean", "mean"), ("concat", "concatenation")):
        whole = _joining.joined(parts, ranks)
        if whole is not None and leaf.measure(whole).passes:
            return (
                f"their {noun} matches the reference, so a collective is missing, or else record "
                f'needs ranks="{ranks}"'
            )
    return None


def _of_whole(leaf: LeafCheck, replicas: int) -> str | None:
    """Returns what follows "It is" in a sentence about the leaf."""
    actual, expected, distance = leaf.worst.array, leaf.expected, leaf.worst.distance
    if distance is None or distance.non_finite:
        return None
    if _distance.is_numeric(actual) and _distance.is_numeric(expected):
        if not any(chunk.any() for chunk in actual.chunks()):
            return "all zeros" if actual.size > 1 else None
        if multiple := _multiple(leaf, distance, replicas):
            return multiple
    if _has_same_rows(leaf):
        return "the same rows in another order"
    is_fine = leaf.precision and leaf.precision.bits > _distance.FLOAT16.bits
    if is_fine and actual.kind == "f" and _distance.is_varied(actual):
        for name, half in (("bfloat16", _distance.BFLOAT16), ("float16", _distance.FLOAT16)):
            if distance.error <= half.tolerance * distance.size and _distance.fits_in(actual, half):
                return f"near the reference, but rounded to {name}"
    return None


def _multiple(leaf: LeafCheck, distance: _distance.Distance, replicas: int) -> str | None:
    actual, expected = leaf.worst.array, leaf.expected
    if leaf.precision is None:
        distance = _distance.measure(_joining.Sum([actual], True), _joining.Sum([expected], True))
    precision = leaf.precision or _distance.FLOAT64
    tolerance = _distance.by_default_rule(distance, precision, leaf.floor).tolerance
    number = _distance.factor(actual, expected, distance, tolerance)
    return multiple(number, tolerance, replicas, _distance.is_varied(expected)) if number else None


def multiple(number: float, tolerance: float, replicas: int, is_varied: bool) -> str | None:
    """Returns "2.00 times the reference" or the like, unless that could be so by chance."""
    near = min(tolerance, 0.02)
    for whole, name in ((replicas, ""), (1 / replicas, "one over ")):
        if replicas > 1 and math.isclose(number, whole, rel_tol=near):
            return f"{whole:.2f} times the reference, which is {name}the number of replicas"
    if not is_varied or math.isclose(number, 1, rel_tol=near):
        return None  # Any one number is a multiple of any other.
    if math.isclose(number, -1, rel_tol=near):
        return "-1 times the reference"
    # Enough digits to show that it is neither 0 nor 1.
    digits = max(2, math.ceil(-math.log10(min(abs(number), abs(number - 1)))))
    return f"{number:.{digits}f} times the reference"


def _has_same_rows(leaf: LeafCheck) -> bool:
    actual, expected = leaf.worst.array, leaf.expected
    if not expected.shape or expected.shape[0] < 2 or not 0 < expected.size <= _MAX_SORTED:
        return False
    if not {actual.kind, expected.kind} <= {*"biuf"}:
        return False
    first, second = (a.read(0, a.size).reshape(a.shape[0], -1) for a in (actual, expected))
    # Near rows have near projections, so sorting by one pairs them up.
    direction = np.random.default_rng(0).uniform(1, 2, first.shape[1])
    reordered = np.empty_like(first)
    with np.errstate(all="ignore"):
        reordered[np.argsort(second @ direction)] = first[np.argsort(first @ direction)]
    left = leaf.measure(_storage.InMemory(reordered.reshape(actual.shape), actual.dtype))
    if first.shape[1] < _MIN_ROW:
        return left.passes and left.error <= _distance.FLOAT32.tolerance
    return left.passes and left.error <= leaf.worst.measurement.error / 8
