"""Chooses the next combination to run: an allowed one, not yet tried, that will teach the most.

It climbs from a few starting rows, one key at a time, towards a better score, and then has the
matrix's solver repair whatever breaks a constraint.
"""

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

from combinations._diagnose._evidence import Evidence, Value, Values, union
from combinations._matrix._covering._chance import Chance
from combinations._matrix._space import Space

_STARTS = 8
_SWEEPS = 3
_MAX_CHOICES = 12  # How many values of one key a sweep tries.

# From the patterns that a row matches, as bits, to how good that row is.
Score = Callable[[int], float]


class _Patterns:
    """Sets of values. A row matches one of `wanted` by having it all, or of `shunned` none."""

    def __init__(self, wanted: Sequence[Values], shunned: Sequence[Values] = ()) -> None:
        self.all = (1 << len(wanted) + len(shunned)) - 1
        self._naming: dict[str, int] = collections.defaultdict(int)
        self._holding: dict[Value, int] = collections.defaultdict(int)
        for index, pattern in enumerate([*wanted, *shunned]):
            for value in pattern:
                self._holding[value] |= 1 << index
                if index < len(wanted):
                    self._naming[value[0]] |= 1 << index

    def ruled_out(self, value: Value) -> int:
        """Returns the patterns that no row with this value matches."""
        return self._naming[value[0]] ^ self._holding[value]

    def matched(self, row: Sequence[Value]) -> int:
        return self.all & ~union(map(self.ruled_out, row))


class Planner:
    """Plans the runs of one test. The same evidence always gives the same plan.

    Attributes:
        choices: For each key, its values.
    """

    def __init__(self, space: Space, evidence: Evidence) -> None:
        self._space, self._evidence = space, evidence
        self._chance = Chance()
        self.choices = {
            key: [(key, label) for label in labels] for key, labels in space.values.items()
        }

    def find(
        self, required: Values, avoid: Sequence[Values], near: Sequence[Value] = ()
    ) -> Values | None:
        """Returns a new row that has `required` and none of `avoid`, or None if there is none."""
        tried = self._evidence.tried
        row = self._space.complete(dict(required), dict(near), map(dict, avoid), tried)
        return None if row is None else tuple((key, row[key]) for key in self.choices)

    def most(
        self,
        required: Values,
        avoid: Sequence[Values],
        wanted: Sequence[Values] = (),
        shunned: Sequence[Values] = (),
        starts: Sequence[Values] = (),
    ) -> Values | None:
        """Returns a new row that matches many patterns, or None if none can match any.

        Args:
            required: Values that it must have.
            avoid: Sets of values that it must not have whole.
            wanted: It matches each of these that it has whole.
            shunned: It matches each of these of which it has no value.
            starts: Rows that are likely to be near a good one.
        """
        if not (wanted or shunned) or self.find(required, avoid) is None:
            return None
        if row := self._best(required, avoid, wanted, shunned, int.bit_count, starts):
            return row
        attempts = itertools.chain(
            (self.find(required + each, avoid) for each in wanted),
            (self.find(required, [*avoid, *((value,) for value in each)]) for each in shunned),
        )
        return next(filter(None, attempts), None)

    def half(
        self, weights: Mapping[Values, float], avoid: Sequence[Values], starts: Sequence[Values]
    ) -> Values | None:
        """Returns a new row whose sets of values weigh about half of the total, if it finds one."""
        total = sum(weights.values())
        by_share: dict[float, int] = collections.defaultdict(int)
        for index, weight in enumerate(weights.values()):
            by_share[weight / total] |= 1 << index

        def score(matched: int) -> float:
            share = sum(each * (matched & bits).bit_count() for each, bits in by_share.items())
            return round(share * (1 - share), 9)

        if self.find((), avoid) is None:
            return None
        return self._best((), avoid, list(weights), (), score, starts)

    def _best(
        self,
        required: Values,
        avoid: Sequence[Values],
        wanted: Sequence[Values],
        shunned: Sequence[Values],
        score: Score,
        starts: Sequence[Values],
    ) -> Values | None:
        """Returns the best new row that it finds, unless that scores nothing."""
        patterns = _Patterns([*avoid, *wanted], shunned)
        avoided = (1 << len(avoid)) - 1

        def rating(matched: int) -> tuple[int, float]:
            return -(matched & avoided).bit_count(), score(matched >> len(avoid))

        fixed = dict(required)
        climbed = [self._climb(row, fixed, patterns, rating) for row in self._starts(starts)]
        climbed.sort(key=lambda row: rating(patterns.matched(row)), reverse=True)
        best, best_rating = None, (0, 0.0)
        for near in climbed:
            if rating(patterns.matched(near))[1] <= best_rating[1]:
                continue  # A repair seldom improves a row.
            row = self.find(required, avoid, near)
            if row is not None and rating(patterns.matched(row)) > best_rating:
                best, best_rating = row, rating(patterns.matched(row))
        return best

    def _starts(self, given: Sequence[Values]) -> Iterator[Sequence[Value]]:
        yield from self._chance.shuffled(given)[:_STARTS]
        for _ in range(max(2, _STARTS - len(given))):
            yield [values[self._chance.below(len(values))] for values in self.choices.values()]

    def _climb(
        self,
        start: Sequence[Value],
        fixed: Mapping[str, str],
        patterns: _Patterns,
        rating: Callable[[int], tuple[int, float]],
    ) -> list[Value]:
        row = [(key, fixed.get(key, label)) for key, label in start]
        for _ in range(_SWEEPS):
            before = list(row)
            places = self._chance.shuffled(range(len(row)))
            backwards = (patterns.ruled_out(row[place]) for place in reversed(places[1:]))
            by_later = list(itertools.accumulate(backwards, operator.or_, initial=0))
            by_earlier = 0
            for place in places:
                possible = patterns.all & ~(by_earlier | by_later.pop())
                key = row[place][0]
                if key not in fixed:
                    others = self._chance.shuffled(self.choices[key])[:_MAX_CHOICES]
                    rate = functools.partial(_rate, possible, patterns, rating)
                    row[place] = max([row[place], *others], key=rate)
                by_earlier |= patterns.ruled_out(row[place])
            if row == before:
                break
        return row


def _rate(
    possible: int, patterns: _Patterns, rating: Callable[[int], tuple[int, float]], value: Value
) -> tuple[int, float]:
    return rating(possible & ~patterns.ruled_out(value))
