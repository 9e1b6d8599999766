"""The tolerance rule: how far an array is from its reference, and how far it may be.

Rounding leaves in each element an error that follows the size of the terms that were added to make
it, and not the element's own size. So a leaf is judged whole. The root mean square of its error
may be a few epsilons of its own root mean square, or of that of the whole recorded value if that
is larger, which is what lets a gradient that is zero but for rounding pass. A second bound, on the
largest error, keeps one wrong element from hiding among millions.

docs/comparing.md states the rule for users.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from combinations._compare import _storage
from combinations._compare._joining import Sum
from combinations._compare._storage import Array


class Precision(NamedTuple):
    """What a floating-point dtype can hold.

    Attributes:
        bits: The bits of its significand.
        epsilons: How many of its epsilons rounding may add up to.
        smallest: Its smallest normal number, below which errors stop shrinking.
    """

    bits: int
    epsilons: float
    smallest: float

    @property
    def tolerance(self) -> float:
        return self.epsilons * 2.0 ** (1 - self.bits)


FLOAT64 = Precision(53, 4096, 2.0**-1022)
FLOAT32 = Precision(24, 64, 2.0**-126)
FLOAT16 = Precision(11, 16, 2.0**-14)
BFLOAT16 = Precision(8, 8, 2.0**-126)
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
# One element may be off by this many times the tolerance, relative to the largest.
_PEAK_FACTOR = 4
# Attention masks are filled with -1e4 or less, which bfloat16 rounds to -9984.
_MASK_FILL = -9000.0
# With fewer distinct magnitudes, two arrays may be proportional by chance.
_MIN_MAGNITUDES = 4
# A small leaf counts as scaled only if the factor leaves no more than this share of its error.
_MAX_UNEXPLAINED = 0.05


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
        counts = finite & (differs | (second.real > _MASK_FILL))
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


def pooled_size(distances: Iterable[Distance]) -> float:
    """Returns the root mean square of several leaves, less any count that is kept as a float."""
    kept = [d for d in distances if d.counted > 1 or d.differing or not d.peak.is_integer()]
    return math.hypot(*(d.norm for d in kept)) / math.sqrt(sum(d.counted for d in kept) or 1)


@np.errstate(all="ignore")
def size_of_terms(array: Array) -> float:
    """Returns the root mean square of the largest part of a sum, since its parts may cancel."""
    parts = array.parts if isinstance(array, Sum) and len(array.parts) > 1 else ()
    return max((measure(part, part).size for part in parts), default=0.0)


@np.errstate(all="ignore")
def factor(actual: Array, expected: Array, distance: Distance, tolerance: float) -> float | None:
    """Returns the number that `expected` was multiplied by to give `actual`, if there is one."""
    if not distance.norm or distance.non_finite:
        return None

    def scaled() -> Iterator[tuple[Any, Any]]:
        for _, first, second in _pairs(actual, expected):
            counts = (first != second) | (np.isfinite(second) & (second.real > _MASK_FILL))
            yield (
                _in_double(first[counts]) / distance.norm,
                _in_double(second[counts]) / distance.norm,
            )

    number = sum(float((first * second.conj()).real.sum()) for first, second in scaled())
    residual = math.hypot(*(_norm(np.abs(first - number * second)) for first, second in scaled()))
    return number if residual <= tolerance * abs(number) else None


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
        (significant_bits(chunk) <= precision.bits).all() for chunk in array.chunks()
    )


def significant_bits(chunk: Any) -> Any:
    """Returns the bits from the highest to the lowest that is set, of each number but zero."""
    fractions, _ = np.frexp(np.abs(chunk[np.isfinite(chunk) & (chunk != 0)]).astype(float))
    whole = (fractions * 2.0**53).astype(np.int64)
    return 53 - np.log2(whole & -whole)


def _is_left_by_cancelling(array: Array, precision: Precision) -> bool:
    """Returns whether an array has lost half its bits, as the difference of near numbers does."""
    bits = significant_bits(next(array.chunks()).real)
    return bool(bits.size) and np.median(bits) <= precision.bits / 2


class Measurement(NamedTuple):
    """How far a leaf is, against how far it may be.

    Attributes:
        error: Infinite if there is no measure of it.
        tolerance: The largest error that passes.
        measure: What `error` is: "relative", "peak", "absolute", "count" or "other".
        worst: The element to show, in row-major order.
    """

    error: float
    tolerance: float
    measure: str
    worst: int = 0

    @property
    def passes(self) -> bool:
        return self.error <= self.tolerance

    @property
    def badness(self) -> float:
        if not self.tolerance:
            return math.inf if self.error else -1.0
        return self.error / self.tolerance


def by_default_rule(
    actual: Array,
    expected: Array,
    distance: Distance,
    precision: Precision,
    size_beside: float,
    size_in_test: float,
) -> Measurement:
    """Judges a floating-point leaf that has no NaN and no stray infinity.

    Args:
        actual: The leaf.
        expected: Its reference.
        distance: What `measure` found.
        precision: That of its dtype.
        size_beside: The size of what it was recorded with, or was summed from.
        size_in_test: The size of the largest value that the test recorded.
    """
    tolerance = precision.tolerance

    def relative_to(least: float) -> Measurement:
        whole = distance.error / max(distance.size, least, precision.smallest)
        peak = distance.peak_error / max(distance.peak, least, precision.smallest)
        if whole > tolerance or whole >= peak / _PEAK_FACTOR:
            return Measurement(whole, tolerance, "relative", distance.worst)
        return Measurement(peak, tolerance * _PEAK_FACTOR, "peak", distance.worst)

    alone = relative_to(0.0)
    if alone.passes:
        return alone
    lenient = relative_to(size_beside)
    if not lenient.passes and precision.bits >= FLOAT32.bits:
        # A leaf that is zero but for rounding may have been recorded by itself.
        unit = min(size_in_test, 1.0)
        is_tiny = distance.peak + distance.peak_error <= tolerance * unit
        if is_tiny and _is_left_by_cancelling(expected if distance.norm else actual, precision):
            lenient = relative_to(unit)
    if not lenient.passes:
        return alone
    # Rounding does not scale a whole leaf, so one that is scaled is no noise, however small.
    residual = min(tolerance, _MAX_UNEXPLAINED * distance.error / (distance.size or 1))
    is_scaled = is_varied(expected) and factor(actual, expected, distance, residual)
    return alone if is_scaled else lenient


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
