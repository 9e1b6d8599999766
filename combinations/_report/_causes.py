"""Finds the fewest values that separate a test's failures from its passes, with no further runs.

A *cause* is a set of values that some failures have and no pass has. An *explanation* is a set of
causes that covers every failure, and its cost is the number of values that it names. The search
tries each cost in turn: it takes the first failure not yet covered, and branches on the minimal
causes among that failure's own values. So it finds every cheapest explanation, and knows when
the cases cannot tell two apart. Sets of cases are bits of an integer. The work is bounded in
steps, not seconds, so the answer is the same on every machine.
"""

import collections
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence

# A key and a label. The label is None for the cases that lack the key.
Value = tuple[str, str | None]
Cause = frozenset[Value]
Explanation = frozenset[Cause]

MAX_EXPLANATIONS = 20
_MAX_COST = 200
_MAX_STEPS = 200_000
_MAX_BOXES = 2_000


class TooHardError(Exception):
    """The search ran out of steps."""


def _lowest(cases: int) -> int:
    return (cases & -cases).bit_length() - 1


class Search:
    """The failures and the passes of one test, each as its labels by key. Neither is empty."""

    def __init__(
        self, failures: Sequence[Mapping[str, str]], passes: Sequence[Mapping[str, str]]
    ) -> None:
        self._rows = [*failures, *passes]
        self.failures = (1 << len(failures)) - 1
        self._all = (1 << len(self._rows)) - 1
        self._passes = self._all ^ self.failures
        self._positions: dict[Value, list[int]] = collections.defaultdict(list)
        keys = dict.fromkeys(key for row in self._rows for key in row)
        for key in keys:
            for position, row in enumerate(self._rows):
                self._positions[key, row.get(key)].append(position)
        self.keys = [
            key for key in keys if len(self._positions[key, failures[0].get(key)]) < len(self._rows)
        ]
        self.order = {value: rank for rank, value in enumerate(self._positions)}
        self._having = functools.lru_cache(maxsize=4096)(self._find_having)
        self._causes = functools.cache(self._find_causes)
        only_fails = (positions[-1] < len(failures) for positions in self._positions.values())
        self._least_size = 1 if any(only_fails) else 2
        self._steps = 0
        # An operation on a set of cases takes longer as the matrix grows.
        self._step = 1 + len(self._rows) // 10_000

    def having(self, values: Iterable[Value]) -> int:
        """Returns the cases that have all these values."""
        return functools.reduce(operator.and_, map(self._having, values), self._all)

    def cheapest(self) -> list[Explanation]:
        """Returns the cheapest explanations, up to MAX_EXPLANATIONS, or none if all are long.

        Raises:
            TooHardError: If it cannot tell.
        """
        for cost in range(1, _MAX_COST + 1):
            found: dict[Explanation, None] = {}
            for explanation in self._covers(self.failures, cost):
                found[explanation] = None
                if len(found) == MAX_EXPLANATIONS:
                    break
            if found:
                return list(found)
        return []

    def boxes(self) -> list[dict[str, list[str | None]]]:
        """Returns the smallest choices of values, on up to three keys, that hold only failures.

        This finds what is too long as causes, such as "any of these 50 sizes, when fused".
        """
        failures = self._rows[: self.failures.bit_length()]
        labels = {key: list(dict.fromkeys(row.get(key) for row in failures)) for key in self.keys}
        inside = {
            key: functools.reduce(operator.or_, (self._having((key, each)) for each in own))
            for key, own in labels.items()
            if 2 * len(own) <= len(failures)  # Otherwise it would only list the failures.
        }
        choices = (keys for size in (1, 2, 3) for keys in itertools.combinations(inside, size))
        costs = {
            keys: sum(len(labels[key]) for key in keys)
            for keys in itertools.islice(choices, _MAX_BOXES)
            if not functools.reduce(operator.and_, (inside[key] for key in keys), self._passes)
        }
        least = min(costs.values(), default=0)
        return [{key: labels[key] for key in keys} for keys in costs if costs[keys] == least]

    def dominant(self) -> Cause | None:
        """Returns the one cause of one or two values that covers most failures, if one does."""
        total = self.failures.bit_count()
        counts = {
            value: count
            for value, positions in self._positions.items()
            if 2 * (count := sum(each < total for each in positions)) > max(total, 6)
        }
        for size in (1, 2):
            covered = {
                frozenset(values): cases.bit_count()
                for values in itertools.islice(itertools.combinations(counts, size), _MAX_BOXES)
                if not (cases := self.having(values)) & self._passes
            }
            most = [cause for cause, count in covered.items() if 2 * count > max(total, 6)]
            if most:
                return most[0] if len(most) == 1 else None
        return None

    def _find_having(self, value: Value) -> int:
        bits = bytearray(len(self._rows) // 8 + 1)
        for position in self._positions[value]:
            bits[position >> 3] |= 1 << (position & 7)
        return int.from_bytes(bits, "little")

    def _spend(self, operations: int) -> None:
        self._steps += operations * self._step
        if self._steps > _MAX_STEPS:
            raise TooHardError

    def _covers(self, uncovered: int, cost: int) -> Iterator[Explanation]:
        """Yields the explanations of exactly this cost, given that none is cheaper."""
        row = self._rows[_lowest(uncovered)]
        values = tuple((key, row.get(key)) for key in self.keys)
        if cost <= len(values):  # One last cause can only be made of what all the rest share.
            self._spend(len(values))
            shared = tuple(each for each in values if self._having(each) & uncovered == uncovered)
            yield from (frozenset([cause]) for cause, _ in self._causes(shared, cost))
        for size in range(1, min(cost - self._least_size, len(values)) + 1):
            for cause, cases in self._causes(values, size):
                self._spend(1)
                for rest in self._covers(uncovered & ~cases, cost - size):
                    yield rest | {cause}

    def _find_causes(self, values: Sequence[Value], size: int) -> list[tuple[Cause, int]]:
        """Returns the minimal causes of this size among these values, with their cases."""
        needed = self._needed(values)
        if len(needed) > size or self.having(values) & self._passes:
            return []
        free = [value for value in values if value not in needed]
        return [
            (frozenset(cause), self.having(cause))
            for cause in self._extend(needed, self.having(needed) & self._passes, free, size)
            if len(self._needed(cause)) == size
        ]

    def _needed(self, values: Sequence[Value]) -> list[Value]:
        """Returns each value without which the rest would all be in some pass."""
        self._spend(len(values))
        sets = [self._having(value) for value in values]
        before = itertools.accumulate(sets, operator.and_, initial=self._passes)
        after = [*itertools.accumulate(sets[::-1], operator.and_, initial=self._passes)][-2::-1]
        return [value for value, a, b in zip(values, before, after, strict=False) if a & b]

    def _extend(
        self, chosen: list[Value], passes: int, free: list[Value], size: int
    ) -> Iterator[list[Value]]:
        """Yields each way to extend `chosen` to `size` values, so that none of `passes` has all."""
        if not passes or len(chosen) == size:
            if not passes and len(chosen) == size:
                yield chosen
            return
        self._spend(len(free))
        row = self._rows[_lowest(passes)]
        differing = [value for value in free if row.get(value[0]) != value[1]]
        agreeing = [value for value in free if row.get(value[0]) == value[1]]
        for index, value in enumerate(differing):
            rest = agreeing + differing[index + 1 :]
            yield from self._extend([*chosen, value], passes & self._having(value), rest, size)
