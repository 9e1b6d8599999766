"""Makes a covering array smaller by tabu search.

Drop the row that is missed least. That leaves a few tuples uncovered. Pick one at random, and look
at the rows that differ from it in a single cell. Change the cell that uncovers least and covers
most, even if that is a loss, and leave that cell alone for the next few steps, so that the search
does not undo itself. When nothing is uncovered, drop another row.
"""

import functools
import operator
from collections.abc import Sequence

from combinations._matrix._covering._budget import Budget
from combinations._matrix._covering._chance import Chance
from combinations._matrix._covering._solver import Row, Solver, bits
from combinations._matrix._covering._tuples import Points, TupleSpace

_MAX_TABU_STEPS = 3
_ROWS_TO_COMPARE = 24
_FORCE_ONE_STEP_IN = 500


def shrink(
    space: TupleSpace, solver: Solver, rows: list[Row], fewest: int, budget: Budget
) -> list[Row]:
    """Returns the smallest covering array found from `rows`. It stops early at `fewest` rows."""
    if len(rows) <= fewest or not budget.afford(4 * len(rows) * len(rows[0])):
        return rows
    repair = _Repair(space, solver, rows)
    while len(rows) > fewest and budget.left > 0:
        repair.drop_a_row()
        while budget.spend(repair.take_work()) and repair.uncovered:
            repair.step()
        if not repair.uncovered:
            rows = [list(repair.rows[number]) for number in repair.live]
            budget.spend(4 * len(rows))
    return rows


class _Repair:
    """An array under repair. Its rows obey the constraints after every step."""

    def __init__(self, space: TupleSpace, solver: Solver, rows: Sequence[Row]) -> None:
        self.rows = [list(row) for row in rows]
        self.live = list(range(len(rows)))
        self.uncovered: dict[Points, None] = {}  # A dict, since a set's order is not promised.
        self._space = space
        self._solver = solver
        self._chance = Chance(len(rows))
        self._stems = [space.stems_of(space.points(row)) for row in rows]
        self._rows_with: list[set[int]] = [set() for _ in space.axis_of]
        for number, row in enumerate(rows):
            for point in space.points(row):
                self._rows_with[point].add(number)
        self._changed_at = [[-_MAX_TABU_STEPS] * len(row) for row in rows]
        self._now = 0
        self._mask_cost = 1 + len(space.stems) // 1000
        self._work = 0
        self._solver_steps = solver.steps

    def take_work(self) -> int:
        """Returns the work done since the last call."""
        work = self._work + 20 * (self._solver.steps - self._solver_steps)
        self._work, self._solver_steps = 0, self._solver.steps
        return work

    def drop_a_row(self) -> None:
        def loss(number: int) -> int:
            points = self._space.points(self.rows[number])
            return sum(self._only_here(number, point).bit_count() for point in points)

        # A greedy array's last rows hold least.
        last, earlier = self.live[-_ROWS_TO_COMPARE // 2 :], self.live[: -_ROWS_TO_COMPARE // 2]
        number = min(last + self._chance.shuffled(earlier)[: _ROWS_TO_COMPARE // 2], key=loss)
        self._work += 5 * len(earlier)
        points = self._space.points(self.rows[number])
        for point in points:
            self.uncovered.update(self._tuples(point, self._only_here(number, point)))
        for point in points:
            self._rows_with[point].remove(number)
        self.live.remove(number)

    def step(self) -> None:
        """Covers one uncovered tuple, unless every way to do so is tabu."""
        self._now += 1
        self._work += 150 + len(self.uncovered) // 4
        target = list(self.uncovered)[self._chance.below(len(self.uncovered))]
        moves = sorted(self._moves(target))
        if self._chance.below(_FORCE_ONE_STEP_IN):
            for _, _, number, axis, value, lost, gained in moves:
                row = self.rows[number]
                is_free = not self._solver.rules_on[axis]
                if is_free or self._solver.obeys([*row[:axis], value, *row[axis + 1 :]], (axis,)):
                    self._apply(number, axis, value, lost, gained)
                    return
            if not moves and self._chance.below(10):
                return
        self._force(target)

    def _moves(self, target: Points) -> list[tuple[int, int, int, int, int, int, int]]:
        """Returns the one-cell changes that cover `target`. The best sorts first."""
        moves = []
        tabu_after = self._now - 2 - self._chance.below(_MAX_TABU_STEPS)
        for point in target:
            axis = self._space.axis_of[point]
            first = self._space.first[axis]
            missing = self._missing(point)
            others = [self._rows_with[other] for other in target if other != point]
            for number in set.intersection(*others) if others else self.live:
                changed_at = self._changed_at[number][axis]
                if changed_at <= tabu_after:
                    lost = self._only_here(number, first + self.rows[number][axis])
                    gained = missing & self._stems[number]
                    cost = lost.bit_count() - gained.bit_count()
                    moves.append((cost, changed_at, number, axis, point - first, lost, gained))
        return moves

    def _force(self, target: Points) -> None:
        """Writes `target` into some row, with whatever other changes the constraints demand."""
        number = self.live[self._chance.below(len(self.live))]
        row = self.rows[number]
        wanted = self._solver.change(row, self._space.values(target))
        assert wanted is not None, "An uncovered tuple is feasible."
        for axis, (first, value) in enumerate(zip(self._space.first, wanted, strict=True)):
            if row[axis] != value:
                lost = self._only_here(number, first + row[axis])
                gained = self._missing(first + value) & self._stems[number]
                self._apply(number, axis, value, lost, gained)

    def _apply(self, number: int, axis: int, value: int, lost: int, gained: int) -> None:
        space, row = self._space, self.rows[number]
        old, new = space.first[axis] + row[axis], space.first[axis] + value
        self.uncovered.update(self._tuples(old, lost))
        for points in self._tuples(new, gained):
            del self.uncovered[points]
        row[axis] = value
        self._rows_with[old].remove(number)
        self._rows_with[new].add(number)
        self._changed_at[number][axis] = self._now
        if space.strength == 2:  # A stem is one point, and has that point's bit.
            self._stems[number] ^= 1 << old | 1 << new
        else:
            self._stems[number] = space.stems_of(space.points(row))
            self._work += len(row) * (1 + self._mask_cost)

    def _missing(self, point: int) -> int:
        """Returns the stems with which `point` makes an uncovered tuple."""
        holders = self._rows_with[point]
        self._work += 32 + (len(holders) + 6) * self._mask_cost
        covered: int = functools.reduce(operator.or_, map(self._stems.__getitem__, holders), 0)
        return self._space.needed[point] & ~covered

    def _only_here(self, number: int, point: int) -> int:
        """Returns the stems with which `point` makes a tuple that only row `number` covers."""
        stems = self._stems[number]
        self._stems[number] = 0
        missing_without = self._missing(point)
        self._stems[number] = stems
        return stems & missing_without

    def _tuples(self, point: int, mask: int) -> dict[Points, None]:
        stems = self._space.stems
        tuples = {tuple(sorted((point, *stems[bit]))): None for bit in bits(mask)}
        self._work += len(tuples) * (14 + 2 * self._mask_cost)
        return tuples
