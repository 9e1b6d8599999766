"""Tests with planted causes.

The named ones are models of real faults, from "Efficient and Guaranteed Detection of t-Way
Failure-Inducing Combinations" (Arcaini, Gargantini and Radavelli), whose method is MixTgTe.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from combinations import cover
from combinations._diagnose import _search
from combinations._diagnose._evidence import Trial
from combinations._matrix import _algebra
from combinations._matrix._space import ListedRow, Space


@dataclasses.dataclass(frozen=True)
class Model:
    """A test that fails if it has any of `causes`. Keys count from 1, and values from 0."""

    sizes: Sequence[int]
    strength: int
    causes: Sequence[Mapping[int, int]]

    def diagnose(self, seed=0):
        """Returns the size of the cover, the number of extra runs, and whether it was exact."""
        axes = {f"p{n}": list(map(str, range(size))) for n, size in enumerate(self.sizes, 1)}
        causes = {frozenset((f"p{n}", str(v)) for n, v in each.items()) for each in self.causes}

        def run(row):
            return Trial("failed" if any(c <= row.items() for c in causes) else "passed")

        rows = cover(axes, strength=self.strength, seed=seed)
        space = Space(ListedRow(row, _algebra.origins_of(row)) for row in rows)
        found = _search.diagnose(space, [(row, run(row)) for row in rows], run)
        stated = {frozenset(cause.values.items()) for cause in found.causes if cause.is_exact}
        return len(rows), found.extra_runs, stated == causes


REAL_FAULTS = {
    "Tomcat": Model([2, 2, 2, 4, 2, 2, 2, 2, 2, 3], 2, [{1: 1, 4: 2}, {1: 1, 4: 0}, {9: 0}]),
    "JFlex": Model([3, 4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2], 2, [{2: 0, 3: 1}]),
    "HSQLDB": Model(
        [3, 2, 2, 2, 2, 2, 2, 2, 4, 3, 2, 2], 3, [{6: 0, 9: 2, 10: 2}, {6: 0, 9: 2, 10: 1}, {3: 0}]
    ),
    "GCC": Model([6] + [2] * 9, 3, [{1: a, b: 1, 10: 0} for a in (1, 2) for b in (4, 6)]),
}


def random_model(chance, axes, strength, cause_sizes):
    """Returns a model whose causes share values, so that they overlap, and none implies another."""
    sizes = [chance.randint(2, 4) for _ in range(axes)]
    row = {n: chance.randrange(size) for n, size in enumerate(sizes, 1)}
    while True:
        causes = [dict(chance.sample(sorted(row.items()), size)) for size in cause_sizes]
        if not any(a is not b and a.items() <= b.items() for a in causes for b in causes):
            return Model(sizes, strength, causes)
