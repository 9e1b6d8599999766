"""Small matrices that test much of a large product.

`_model` numbers the axes and wraps the predicates, and `_solver` answers for the constraints.
`_arrays` picks the shortest array from several builders: `_formulas`, `_hash_families` and
`_rotations` for regular models, and `_greedy` then `_shrink` for any model. `_sampling` draws rows.
For `include`, `_matching` finds the given values on the axes, and `_extension` adds rows to them.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import SupportsIndex

from combinations._matrix._algebra import Combination, Decorator, Matrix, check_matrix, marks_of

__all__ = ["cover", "sample"]

Part = Mapping[str, object] | Matrix
Predicates = Callable[..., object] | Iterable[Callable[..., object]]


def cover(
    *parts: Part, strength: int = 2, where: Predicates = (), seed: int = 0, include: Matrix = ()
) -> list[Combination]:
    """Returns a few combinations in which every feasible tuple of `strength` values appears.

    Four axes of three values have 81 combinations, and 9 of them hold every pair:

        cover({"a": [1, 2, 3], "b": [1, 2, 3], "c": [1, 2, 3], "d": [1, 2, 3]})

    The product is never built. The result is the same in every process and on every machine.

    Args:
        *parts: Each is a mapping of axes, as `combine` takes them, or a list of combinations,
            which is one axis whose keys vary together.
        strength: How many axes a tuple spans: 2 for pairs, 3 for triples.
        where: A predicate, or a list of them, that every row must pass. Its parameters are named
            for the keys that it reads, as in `lambda mode, dtype: ...`.
        seed: Another seed gives other rows that cover the same tuples.
        include: Combinations that the result must have, such as those of an earlier call, so that
            their cases keep their names. Keys that one leaves out are filled in.

    Raises:
        ValueError: If two parts share a key, a predicate reads an unknown key, nothing satisfies
            the predicates, an included combination is outside the axes or breaks a predicate, or
            the request is too large to finish.
    """
    # Most test files never call this, and `import combinations` should not pay for it.
    from combinations._matrix._covering import _arrays, _chance, _extension, _limits, _model

    strength = _whole_number("strength", strength, least=1)
    chance = _chance.Chance(_whole_number("seed", seed))
    model = _model.Model("cover", parts, where, chance)
    included = _included_rows(include)
    if model.is_empty and included:
        raise ValueError("cover() has an axis with no values, so it cannot include any row.")
    if model.is_empty:
        return []
    strength = min(strength, len(model.sizes))
    _limits.check_size(model.sizes, strength)
    solver = model.solver()
    if included:
        kept, added = _extension.extend(solver, strength, model.numbered(included, solver))
        marks: dict[tuple[int, ...], list[Decorator]] = {}
        for row, given in zip(kept, included, strict=True):
            for mark in marks_of(given):
                if mark not in marks.setdefault(tuple(row), []):
                    marks[tuple(row)].append(mark)
        return model.matrix(set(map(tuple, [*kept, *added])), solver.rules, strength, marks)
    if strength == len(model.sizes):
        return model.matrix(solver.all_rows(), solver.rules, strength)
    return model.matrix(_arrays.covering_rows(solver, strength), solver.rules, strength)


def sample(*parts: Part, count: int, where: Predicates = (), seed: int = 0) -> list[Combination]:
    """Returns `count` distinct combinations, drawn from a product that is never built.

    Every value appears if `count` allows. If fewer combinations exist, all are returned.

        sample({"rows": list(range(1000)), "columns": list(range(1000))}, count=20)

    Args:
        *parts: As for `cover`.
        count: How many combinations to return.
        where: As for `cover`.
        seed: The same seed gives the same rows in every process and on every machine.

    Raises:
        ValueError: As for `cover`.
    """
    from combinations._matrix._covering import _chance, _limits, _model, _sampling

    count = _whole_number("count", count, least=0)
    chance = _chance.Chance(_whole_number("seed", seed))
    model = _model.Model("sample", parts, where, chance)
    if model.is_empty:
        return []
    count = min(count, math.prod(model.sizes))
    _limits.check_count(count, len(model.sizes))
    solver = model.solver()
    return model.matrix(_sampling.sampled_rows(solver, count, chance), solver.rules, strength=0)


def _included_rows(include: object) -> list[Mapping[str, object]]:
    if isinstance(include, Mapping):
        raise TypeError(
            "cover() takes a list of combinations as `include`, not one mapping. "
            "Write include=[{...}], or include=combine(key=[value, ...])."
        )
    return [] if include is None else check_matrix(include, "cover")


def _whole_number(name: str, value: object, least: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if least is not None and operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return operator.index(value)
