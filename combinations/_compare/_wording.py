"""Puts the differences between two runs into words."""

import collections
import math
import re
from collections.abc import Sequence

import numpy as np

from combinations._compare import _differences, _distance, _joining, _patterns
from combinations._compare._differences import LeafCheck, ValueCheck, at
from combinations._compare._distance import Measurement
from combinations._compare._joining import listed, on
from combinations._compare._storage import Array
from combinations._matrix import _words

_MAX_LEAVES = 8
_MAX_LATER_LEAVES = 3
# With no floor to go by, rounding is not taken to explain more than this many times the tolerance.
_MAX_ROUNDING = 16


def of_case(checks: Sequence[ValueCheck], reference: str, replicas: int, cause: str = "") -> str:
    """Returns the message of a case that differs from its reference.

    Args:
        checks: All its values, in order.
        reference: The reference's name.
        replicas: How many the case has.
        cause: What running it again has shown.
    """
    first, *later = (each for each in checks if not each.passes)
    lines = [
        f"{first.value.label!r} differs from its reference, {reference}.",
        cause,
        of_value(first, replicas),
    ]
    if place := checks.index(first):
        lines.append(f"All before it matched, up to {checks[place - 1].value.label!r}.")
    if later:
        lines.append(f"Later values that differ too: {listed(repr(x.value.label) for x in later)}.")
        # A loss that is a little off says less than the gradients that follow it.
        others = (each for each in later if each.key[0] != first.key[0])
        badness = first.measurement.badness
        if worse := next((each for each in others if each.measurement.badness > badness), None):
            lines.append(f"{worse.value.label!r} is further off.")
            lines.append(of_value(worse, replicas, _MAX_LATER_LEAVES))
    return "\n".join(filter(None, [*lines, _advice([first, *later], replicas)]))


def of_value(check: ValueCheck, replicas: int | None, most: int = _MAX_LEAVES) -> str:
    """Returns the pattern that all wrong leaves share, then the worst of them, by module."""
    wrong = sorted(_differences.wrong_leaves([check]), key=lambda x: -x.measurement.badness)
    shown = wrong[:most]
    patterns = {leaf: _patterns.of(leaf, replicas) for leaf in shown}
    lines, shared = [], set(patterns.values())
    # The leaves that are not shown must bear it out too.
    if len(shared) == 1 and all(_patterns.of(leaf, replicas) in shared for leaf in wrong[most:]):
        lines, patterns = [*filter(None, shared)], {}
    count = len(check.leaves) + len(check.unmatched)
    matched = f": {len(check.leaves) - len(wrong):,} of {count:,} leaves match" if count > 1 else ""
    if check.value.place or matched:
        lines.append(f"Recorded{at(check.value.place).removeprefix(',')}{matched}.")
    for path, side in list(check.unmatched.items())[:most]:
        lines.append(f"  {path or 'A lone array'} is only in the {side}.")
    modules = collections.defaultdict(list)
    for leaf in shown:
        modules[module_of(leaf.path)].append(f"{_line(leaf)} {patterns.get(leaf, '')}".rstrip())
    for module, own in modules.items():
        is_headed = module and len(wrong) > 1
        lines += [f"  In {module}:"] if is_headed else []
        lines += [f"{'    ' if is_headed else '  '}{line}" for line in own]
    if more := len(wrong[most:]) + max(0, len(check.unmatched) - most):
        lines.append(f"  ... and {more:,} more {'leaves' if more > 1 else 'leaf'}.")
    return "\n".join(lines)


def module_of(path: str) -> str:
    """Returns "layers.0" for "['layers.0.bias']", and for "['layers'][0]['bias'].value"."""
    return ".".join(re.findall(r"[^][./'\"]+", path.removesuffix(".value"))[:-1])


def _line(leaf: LeafCheck) -> str:
    name, worst = f"{leaf.value.label}{leaf.path}", leaf.worst
    if leaf.disagreement and worst.measurement.passes:
        (copy, measurement), first = leaf.disagreement, leaf.copies[0]
        index = _index(copy.array, measurement)
        sides = f"{on(copy.holders, index)}, against that{on(first.holders, index)}"
        return f"{name}{sides}: {_describe(copy.array, first.array, measurement)}"
    holders = [each for copy in leaf.copies if not copy.measurement.passes for each in copy.holders]
    where = on(sorted(holders), _index(worst.array, worst.measurement))
    return f"{name}{where}: {_describe(worst.array, leaf.expected, worst.measurement)}"


def _index(array: Array, measurement: Measurement) -> list[int]:
    return [int(i) for i in np.unravel_index(measurement.worst, array.shape)] if array.size else []


def _describe(actual: Array, expected: Array, measurement: Measurement) -> str:
    if actual.shape != expected.shape:
        first, second = (
            "None" if _joining.is_none(a) else f"of shape {a.shape}" for a in (actual, expected)
        )
        return f"it is {first}, not {second}."
    first, second = (_element(array, measurement.worst) for array in (actual, expected))
    if actual.dtype != expected.dtype and "object" not in (actual.dtype, expected.dtype):
        first, second = f"{first} ({actual.dtype})", f"{second} ({expected.dtype})"
    index = _index(actual, measurement)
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


def _atol(leaves: Sequence[LeafCheck]) -> str:
    """Returns a round number with which these leaves would pass, with some room."""
    most = 2 * max(leaf.worst.distance.peak_error for leaf in leaves if leaf.worst.distance)
    unit = 10.0 ** math.floor(math.log10(most))
    return f"atol={math.ceil(most / unit) * unit:.0e}"


def _may_be_rounding(leaf: LeafCheck, replicas: int) -> bool:
    error = leaf.relative_error
    if error is None or leaf.precision is None or leaf.floor or _patterns.of(leaf, replicas):
        return False
    tolerance = leaf.precision.tolerance
    if _distance.fits_in(leaf.expected, _distance.FLOAT32):  # As an array of `loss.item()` does.
        tolerance = max(tolerance, _distance.FLOAT32.tolerance)
    most = min(_MAX_ROUNDING * tolerance, 2 * _distance.BFLOAT16.tolerance)
    return error <= most or _patterns.is_residue(leaf)


def _advice(wrong: Sequence[ValueCheck], replicas: int) -> str:
    """Offers a tolerance only if rounding was not measured, and could explain every difference."""
    if any(each.unmatched for each in wrong):
        return ""
    if not all(_may_be_rounding(leaf, replicas) for leaf in _differences.wrong_leaves(wrong)):
        return ""
    first = wrong[0]
    return (
        f"This may be rounding, which could not be measured. If it is, record {first.key[0]!r} "
        f"with {_atol([x for each in wrong if each.key[0] == first.key[0] for x in each.leaves])}."
    )


def of_loose_value(check: ValueCheck) -> str:
    return (
        f"{check.value.label!r}{at(check.value.place)}{',' if check.value.place else ''} checks "
        "nothing: rounding alone moves it so far that zeros would pass. Record it at an earlier "
        "step or in a finer dtype. If it is meant to be near zero, say how near, as with "
        f"{_atol(check.leaves)}."
    )
