"""The tolerance rule: how far an array is from its reference, and how far it may be.

Rounding leaves in each element an error that follows the size of the terms that were added to make
it, and not the element's own size. So a leaf is judged whole, by the root mean square of its error.
That may be a few epsilons of the leaf's own size, or a few times its floor: how far it moves when
the reference runs with noise (see `_floors`). A second bound, on the largest error, keeps one wrong
element from hiding among millions.

docs/comparing.md states the rule for users.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from combinations._compare import _storage
from combinations._compare._joining import Sum
from combinations._compare._noise import MASK_FILL
from combinations._compare._storage import Array


class Precision(NamedTuple):
    """What a floating-point dtype can hold.

    Attributes:
        bits: The bits of its significand.
        epsilons: How many of its epsilons a leaf may be off by, whatever its floor.
        smallest: Its smallest normal number, below which errors stop shrinking.
    """

    bits: int
    epsilons: float
    smallest: float

    @property
    def epsilon(self) -> float:
        return 2.0 ** (1 - self.bits)

    @property
    def tolerance(self) -> float:
        return self.epsilons * self.epsilon


FLOAT64 = Precision(53, 4096, 2.0**-1022)
FLOAT32 = Precision(24, 64, 2.0**-126)
FLOAT16 = Precision(11, 4, 2.0**-14)
BFLOAT16 = Precision(8, 2, 2.0**-126)
_FLOAT8 = Precision(4, 1, 2.0**-6)
_PRECISIONS = {
    "float32": FLOAT32,
    "complex64": FLOAT32,
    "float16": FLOAT16,
    "bfloat16": BFLOAT16,
    # Most of Python's numbers in a test come from a float32 tensor's `item()`.
    "float": FLOAT32,
    "complex": FLOAT32,
}
# How many floors a leaf may be off by.
FLOORS = 4
# One element may be off by this many times the tolerance, relative to the largest.
_PEAK_FACTOR = 4
# Or by this many times the largest change that noise made, which varies more than a floor does.
_PEAK_FLOORS = 8
# With fewer distinct magnitudes, two arrays may be proportional by chance.
_MIN_MAGNITUDES = 4


def precision_of(array: Array) -> Precision | None:
    """Returns None for an array that rounding does not touch."""
    if array.kind not in "fc":
        return None
    return _FLOAT8 if array.dtype.startswith("float8") else _PRECISIONS.get(array.dtype, FLOAT64)


def _norm(magnitudes: Any) -> float:
    """Returns the Euclidean norm, even where the squares would overflow or vanish."""
    peak = float(magnitudes.max(initial=0))
    if not 0 < peak < math.inf:
        return peak
    scaled = magnitudes / peak
    return peak * math.sqrt(np.einsum("i,i", scaled, scaled))


def _in_double(chunk: Any) -> Any:
    return chunk.astype(complex if chunk.dtype.kind == "c" else float)


def _pairs(actual: Array, expected: Array) -> Iterator[tuple[int, Any, Any]]:
    for start, stop in _storage.spans(expected.size):
        yield start, actual.read(start, stop), expected.read(start, stop)


def are_equal(actual: Array, expected: Array) -> bool:
    """Returns whether two arrays hold the same elements in the same dtype."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    return actual is expected or all(
        a.dtype == b.dtype
        and (a.tolist() == b.tolist() if a.dtype.hasobject else a.tobytes() == b.tobytes())
        for _, a, b in _pairs(actual, expected)
    )


def is_numeric(array: Array) -> bool:
    return array.kind in "iufc" and not array.dtype.startswith("key<")


@dataclasses.dataclass
class Distance:
    """What one pass over an array and its reference finds.

    Attributes:
        differing: How many elements are not equal.
        non_finite: "NaN" or "infinity", if that is among the differences. NaN equals nothing.
        counted: How many elements the norms are over. Infinities and a mask's fill are left out.
        error_norm: The norm of the difference.
        norm: The norm of the reference.
        peak_error: The largest difference.
        peak: The largest magnitude in the reference.
        worst: Where the largest difference is, in row-major order.
    """

    differing: int = 0
    non_finite: str | None = None
    counted: int = 0
    error_norm: float = 0.0
    norm: float = 0.0
    peak_error: float = 0.0
    peak: float = 0.0
    worst: int = 0

    @property
    def error(self) -> float:
        return self.error_norm / math.sqrt(self.counted or 1)

    @property
    def size(self) -> float:
        return self.norm / math.sqrt(self.counted or 1)


@np.errstate(all="ignore")
def measure(actual: Array, expected: Array) -> Distance:
    """Compares two arrays of one shape."""
    found = Distance()
    has_floats = (
        is_numeric(actual) and is_numeric(expected) and {actual.kind, expected.kind} - {*"iu"}
    )
    for start, first, second in _pairs(actual, expected):
        if first.dtype != second.dtype and not has_floats:
            first, second = first.astype(object), second.astype(object)
        differs = first != second
        if not found.differing and differs.any():
            found.worst = start + int(differs.argmax())
        found.differing += int(np.count_nonzero(differs))
        if not has_floats:
            continue
        first, second = _in_double(first), _in_double(second)
        finite = np.isfinite(first) & np.isfinite(second)
        if (differs & ~finite).any() and found.non_finite != "NaN":
            is_nan = np.isnan(first) | np.isnan(second)
            found.non_finite = "NaN" if is_nan.any() else "infinity"
            found.worst = start + int((is_nan if is_nan.any() else differs & ~finite).argmax())
        counts = finite & (differs | (second.real > MASK_FILL))
        errors, magnitudes = np.abs(first - second), np.abs(second)
        if not counts.all():
            errors[~counts] = magnitudes[~counts] = 0
        found.counted += int(np.count_nonzero(counts))
        found.error_norm = math.hypot(found.error_norm, _norm(errors))
        found.norm = math.hypot(found.norm, _norm(magnitudes))
        found.peak = max(found.peak, float(magnitudes.max()))
        if errors.max() > found.peak_error and not found.non_finite:
            found.peak_error, found.worst = float(errors.max()), start + int(errors.argmax())
    return found


@np.errstate(all="ignore")
def size_of_terms(array: Array) -> float:
    """Returns the root mean square of the largest part of a sum, since its parts may cancel."""
    parts = array.parts if isinstance(array, Sum) and len(array.parts) > 1 else ()
    return max((measure(part, part).size for part in parts), default=0.0)


@np.errstate(all="ignore")
def factor(actual: Array, expected: Array, distance: Distance, tolerance: float) -> float | None:
    """Returns the number that `expected` was multiplied by to give `actual`, if one explains it."""
    if not distance.norm or distance.non_finite:
        return None

    def scaled() -> Iterator[tuple[Any, Any]]:
        for _, first, second in _pairs(actual, expected):
            counts = (first != second) | (np.isfinite(second) & (second.real > MASK_FILL))
            yield (
                _in_double(first[counts]) / distance.norm,
                _in_double(second[counts]) / distance.norm,
            )

    number = sum(float((first * second.conj()).real.sum()) for first, second in scaled())
    residual = math.hypot(*(_norm(np.abs(first - number * second)) for first, second in scaled()))
    most = min(tolerance * abs(number), abs(number) / 4, abs(number - 1) / 4)
    return number if residual <= most else None


def is_varied(array: Array) -> bool:
    """Returns whether an array has so many magnitudes that no pattern fits it by chance."""
    seen: set[float] = set()
    for chunk in array.chunks():
        seen.update(np.unique(np.abs(chunk[chunk != 0]))[:_MIN_MAGNITUDES].tolist())
        if len(seen) >= _MIN_MAGNITUDES:
            return True
    return False


@np.errstate(all="ignore")
def fits_in(array: Array, precision: Precision) -> bool:
    """Returns whether every element has so few bits that the given precision can hold it."""
    return array.kind == "f" and all(
        (_significant_bits(chunk) <= precision.bits).all() for chunk in array.chunks()
    )


def _significant_bits(chunk: Any) -> Any:
    """Returns the bits from the highest to the lowest that is set, of each number but zero."""
    fractions, _ = np.frexp(np.abs(chunk[np.isfinite(chunk) & (chunk != 0)]).astype(float))
    whole = (fractions * 2.0**53).astype(np.int64)
    return 53 - np.log2(whole & -whole)


class Floor(NamedTuple):
    """How far noise moved a leaf: the root mean square of the change, and the largest change."""

    whole: float = 0.0
    peak: float = 0.0


class Measurement(NamedTuple):
    """How far a leaf is, against how far it may be.

    Attributes:
        error: Infinite if there is no measure of it.
        tolerance: The largest error that passes.
        measure: What `error` is.
        worst: The element to show, in row-major order.
        floor: The error that rounding alone gives, if that was measured.
    """

    error: float
    tolerance: float
    measure: Literal["relative", "peak", "absolute", "count", "other"]
    worst: int = 0
    floor: float | None = None

    @property
    def passes(self) -> bool:
        return self.error <= self.tolerance

    @property
    def badness(self) -> float:
        if not self.tolerance:
            return math.inf if self.error else -1.0
        return self.error / self.tolerance


def by_default_rule(
    distance: Distance, precision: Precision, floor: Floor | None, size_of_terms: float = 0.0
) -> Measurement:
    """Judges a floating-point leaf that has no NaN and no stray infinity."""
    moved = floor or Floor()

    def relative(error: float, size: float, moved: float, least: float, floors: int) -> Measurement:
        size = max(size, size_of_terms, precision.smallest)
        unit = max(size, moved)
        allowed = max(least * (size / unit), floors * (moved / unit))
        own_floor = max(moved / unit, precision.epsilon / 2 * (size / unit)) if floor else None
        return Measurement(error / unit, allowed, "relative", distance.worst, own_floor)

    whole = relative(distance.error, distance.size, moved.whole, precision.tolerance, FLOORS)
    least = precision.tolerance * _PEAK_FACTOR
    peak = relative(distance.peak_error, distance.peak, moved.peak, least, _PEAK_FLOORS)
    return whole if peak.passes or not whole.passes else peak._replace(measure="peak")


@np.errstate(all="ignore")
def by_element(actual: Array, expected: Array, rtol: float, atol: float) -> Measurement:
    """Judges each element of a leaf that has no NaN and no stray infinity."""
    worst = Measurement(0.0, atol, "absolute")
    for start, first, second in _pairs(actual, expected):
        errors = np.where(first == second, 0, np.abs(_in_double(first) - _in_double(second)))
        if first.dtype.kind in "iu" and second.dtype.kind in "iu":  # Large ones have been rounded.
            errors = np.maximum(errors, first.astype(object) != second.astype(object))
        allowed = atol + rtol * np.abs(np.nan_to_num(_in_double(second), posinf=0, neginf=0))
        index = int(np.where(errors > 0, errors / allowed, 0).argmax())
        found = Measurement(float(errors[index]), float(allowed[index]), "absolute", start + index)
        worst = max(worst, found, key=lambda each: each.badness)
    return worst
