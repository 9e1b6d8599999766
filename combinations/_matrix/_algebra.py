"""Builds matrices. A combination is an ordered mapping, and a matrix is a list of them."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Combination = collections.OrderedDict[str, Any]
Matrix = Iterable[Mapping[str, Any]]
Decorator = Callable[[Any], Any]

MAX_CASES = 5_000_000


class Rule(NamedTuple):
    """A constraint. `test` takes one value for each of `axes`."""

    name: str
    axes: tuple[int, ...]
    test: Callable[[tuple[int, ...]], bool]


@dataclasses.dataclass(frozen=True, eq=False)
class Product:
    """What one call of `cover` or `sample` chose its rows from.

    Attributes:
        keys: For each axis that has a choice to make, the keys that it sets.
        sizes: How many values each of those axes has.
        marks: For each value of each of those axes, the decorators that `mark` gave to it.
        rules: The constraints on them.
        strength: The strength of the `cover`, or 0 for a `sample`.
        row_count: How many rows the call chose.
    """

    keys: Sequence[frozenset[str]]
    sizes: Sequence[int]
    marks: Sequence[Sequence[tuple[Decorator, ...]]]
    rules: Sequence[Rule]
    strength: int
    row_count: int


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Origin:
    """Leads from a row of `cover` or `sample` to the product that it was chosen from.

    Attributes:
        product: The axes and constraints.
        row: The number of the row's value on each axis of the product.
    """

    product: Product
    row: tuple[int, ...]

    def __deepcopy__(self, memo: object) -> "Origin":
        return self

    def __reduce__(self) -> tuple[object, ...]:
        # A predicate may be a lambda, which cannot be pickled. `origins_of` drops this empty tuple.
        return tuple, ()


class MarkedCombination(collections.OrderedDict[str, Any]):
    """A combination that carries decorators for its own case."""

    def __init__(self, row: Any = (), marks: tuple[Decorator, ...] = ()) -> None:
        super().__init__(row)
        # `|` passes the original as `row`, so it keeps the marks.
        self.marks: tuple[Decorator, ...] = marks_of(row) + marks
        self._origins = origins_of(row)

    def copy(self) -> "MarkedCombination":
        return MarkedCombination(self)


def marks_of(row: object) -> tuple[Decorator, ...]:
    return row.marks if isinstance(row, MarkedCombination) else ()


def origins_of(row: object) -> tuple[Origin, ...]:
    """Returns an origin for each `cover` or `sample` that gave a part of the row."""
    # Other kinds of mapping may answer for any attribute.
    if type(row) in (collections.OrderedDict, MarkedCombination) and hasattr(row, "_origins"):
        return tuple(filter(None, row._origins))
    return ()


def set_origins(row: Any, origins: tuple[Origin, ...]) -> None:
    """Keeps them in an attribute, so that the row's type, text and equality do not change."""
    row._origins = origins


def choices(value: object) -> list[object]:
    """Returns the values of an axis. Only a list is a set of choices."""
    return value if isinstance(value, list) else [value]


def merge(rows: Iterable[Mapping[str, object]]) -> Combination:
    """Joins combinations in order, with their marks."""
    merged: Combination = collections.OrderedDict()
    marks: tuple[Decorator, ...] = ()
    for row in rows:
        merged.update(row)
        marks += marks_of(row)
    return MarkedCombination(merged, marks) if marks else merged


def check_matrix(matrix: object, caller: str) -> list[Any]:
    """Returns `matrix` as a new list, or raises TypeError if it is no matrix."""
    if isinstance(matrix, Mapping | str | bytes) or not isinstance(matrix, Iterable):
        raise TypeError(
            f"{caller}() takes a list of combinations, not a {type(matrix).__name__}. "
            "Build one with combine(key=[value, ...])"
            + (", or if this builds one, call it." if callable(matrix) else ".")
        )
    rows = list(matrix)
    for kind in set(map(type, rows)):
        if not issubclass(kind, Mapping):
            raise TypeError(
                f"{caller}() takes a list of combinations, but this one holds a {kind.__name__}. "
                "Build it with combine(key=[value, ...]), and join matrices with + or concat()."
            )
    return rows


def check_size(sizes: Iterable[int], caller: str) -> None:
    """Refuses a product that is too large, before it is built."""
    size = math.prod(sizes)
    if size > MAX_CASES:
        count = f"{size:,}" if size < 10**30 else f"about 10^{math.log10(size):.0f}"
        raise ValueError(
            f"{caller}() would make {count} combinations; the limit is {MAX_CASES:,}. "
            "Use cover() or sample(), which choose from a product without building it."
        )


def check_disjoint(matrices: Iterable[Sequence[Mapping[str, object]]], caller: str) -> None:
    """Refuses a product in which two factors set one key."""
    seen: set[str] = set()
    for matrix in matrices:
        keys: set[str] = set().union(*matrix)
        if shared := seen & keys:
            raise ValueError(
                f"Keys need to not overlap, but {caller} gets {sorted(shared)} from two matrices. "
                "Keep each key in one of them."
            )
        seen |= keys


def combine(**kwargs: object) -> list[Combination]:
    """Returns every combination of the given values.

    Keys are sorted, and the last one varies fastest:

        combine(mode=["graph", "eager"], size=3)
        == [{"mode": "graph", "size": 3}, {"mode": "eager", "size": 3}]

    Args:
        **kwargs: For each key, a list of choices or a single value. A tuple is one value.

    Raises:
        ValueError: If there would be over 5 million combinations.
    """
    axes = [[(key, value) for value in choices(kwargs[key])] for key in sorted(kwargs)]
    check_size(map(len, axes), "combine")
    return list(map(collections.OrderedDict, itertools.product(*axes)))


def times(*combined: Matrix) -> list[Combination]:
    """Returns the product of matrices. Keys keep their order, and the last varies fastest.

        times(combine(a=[1, 2]), combine(b=[3, 4])) == combine(a=[1, 2], b=[3, 4])

    Args:
        *combined: The matrices, each a list of combinations.

    Raises:
        ValueError: If two matrices share a key, or the product is over 5 million.
    """
    if not combined:
        raise ValueError("times() needs at least one matrix, such as combine(x=[1, 2]).")
    matrices = [check_matrix(matrix, "times") for matrix in combined]
    check_size(map(len, matrices), "times")
    if all(matrices):
        check_disjoint(matrices, "times()")
    rows = list(map(merge, itertools.product(*matrices)))
    origins = [list(map(origins_of, matrix)) for matrix in matrices]
    if any(map(any, origins)):
        for row, of_factors in zip(rows, itertools.product(*origins), strict=True):
            set_origins(row, sum(of_factors, ()))
    return rows


def concat(*combined: Matrix) -> list[Combination]:
    """Returns the matrices one after another, as `+` does.

        concat(combine(a=1), combine(a=2, b=3)) == [{"a": 1}, {"a": 2, "b": 3}]

    Args:
        *combined: The matrices, each a list of combinations.
    """
    return [row for matrix in combined for row in check_matrix(matrix, "concat")]


def mark(matrix: Matrix, *decorators: Decorator) -> list[Combination]:
    """Returns a copy of `matrix` whose cases, and only those, get the decorators.

        combine(size=[1, 2]) + mark(combine(size=0), unittest.expectedFailure)

    Marks survive `+`, `concat` and `times`.

    Args:
        matrix: A list of combinations.
        *decorators: Test decorators, such as `unittest.skip("why")` or `pytest.mark.slow`.
    """
    for decorator in decorators:
        if not callable(decorator):
            raise TypeError(
                f"mark() takes decorators, not {decorator!r}. "
                'Pass one such as unittest.skip("why") or pytest.mark.slow.'
            )
    return [MarkedCombination(row, decorators) for row in check_matrix(matrix, "mark")]
