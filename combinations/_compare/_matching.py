"""Finds a tensor of the reference among the parts that a case's ranks hold of it.

Nothing declares how an activation is split, so each way of joining along each axis of the mesh is
tried, and the best counts. A row may be on any rank and in any call, since data is shuffled and
cut into microbatches. So each row of the reference is paired with the nearest of the case's.
"""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from combinations._compare import _distance, _storage
from combinations._compare._distance import Distance
from combinations._compare._noise import MASK_FILL, Floats

# The rows of each rank, by its place in the mesh.
Grid = Mapping[tuple[int, ...], Floats]

# Pairing takes memory for so many pairs of rows.
_MAX_PAIRS = 20_000_000


class Match(NamedTuple):
    """How near the ranks' parts come to a tensor.

    Attributes:
        distance: That of the worst copy.
        summed: The axes of the mesh that the parts were added up along.
        unequal: The axes along which the ranks' parts are not equal.
        is_reordered: Whether it is much nearer with the numbers of each row in another order.
    """

    distance: Distance
    summed: tuple[int, ...]
    unequal: set[int]
    is_reordered: bool


def best(grid: Grid, expected: Floats, rows: int, scale: float, allowed: float) -> Match | None:
    """Returns the best match, or None if no joining has the right shape.

    Args:
        grid: The case's parts.
        expected: What one call of the reference had.
        rows: How many rows all its calls had.
        scale: What the parts are divided by.
        allowed: An error that ends the search.
    """
    found: Match | None = None
    unequal = set()
    for (place, part), (other, others) in itertools.combinations(grid.items(), 2):
        axes = {axis for axis, (a, b) in enumerate(zip(place, other, strict=True)) if a != b}
        if len(axes) == 1 and not np.array_equal(part, others):
            unequal |= axes
    for copies, summed in _joinings(grid, expected.shape, rows):
        paired = [_nearest_rows(each / scale, expected) for each in copies]
        distances = [_measure(each, expected) for each in paired]
        worst = max(range(len(paired)), key=lambda index: error_of(distances[index]))
        if found is None or error_of(distances[worst]) < error_of(found.distance):
            as_sets = _measure(*(np.sort(x.reshape(len(x), -1)) for x in (paired[worst], expected)))
            found = Match(
                distances[worst],
                summed,
                unequal,
                error_of(as_sets) <= min(allowed, distances[worst].error / 16),
            )
        if error_of(found.distance) <= allowed:
            break
    return found


def error_of(distance: Distance) -> float:
    return math.inf if distance.non_finite else distance.error


def _measure(actual: Floats, expected: Floats) -> Distance:
    return _distance.measure(*(_storage.InMemory(x, "float64") for x in (actual, expected)))


def _joinings(
    grid: Grid, shape: tuple[int, ...], rows: int
) -> Iterator[tuple[list[Floats], tuple[int, ...]]]:
    """Yields the copies that each joining leaves, and which axes it adds up along."""
    part = next(iter(grid.values()))
    if part.ndim != len(shape) or any(x.shape[1:] != part.shape[1:] for x in grid.values()):
        return
    # A number stands for concatenation along that dimension. Ranks with all rows hold copies.
    split = [d for d in range(1, part.ndim) if part.shape[d] != shape[d]]
    ways: list[int | str] = ["same", *([0] if len(part) < rows else []), *split, "sum"]
    axes = [axis for axis, places in enumerate(zip(*grid, strict=True)) if len({*places}) > 1]
    for chosen in itertools.product(ways, repeat=len(axes)):
        joined = grid
        try:
            for axis, way in zip(axes, chosen, strict=True):
                joined = joined if way == "same" else _along(joined, axis, way)
        except ValueError:  # The ranks have unequal numbers of rows.
            continue
        copies = list(joined.values())
        if all(x.shape[1:] == shape[1:] and len(x) * shape[0] <= _MAX_PAIRS for x in copies):
            yield copies, tuple(a for a, way in zip(axes, chosen, strict=True) if way == "sum")


def _along(grid: Grid, axis: int, way: int | str) -> Grid:
    lines = collections.defaultdict(list)
    for place, part in sorted(grid.items()):
        lines[(*place[:axis], 0, *place[axis + 1 :])].append(part)
    return {
        place: np.concatenate(line, way) if isinstance(way, int) else np.stack(line).sum(0)
        for place, line in lines.items()
    }


def _nearest_rows(pool: Floats, expected: Floats) -> Floats:
    ours, theirs = (
        np.nan_to_num(x.reshape(len(x), -1), posinf=0).clip(MASK_FILL) for x in (pool, expected)
    )
    nearest: Floats = pool[(np.square(ours).sum(1) - 2 * theirs @ ours.T).argmin(1)]
    return nearest
