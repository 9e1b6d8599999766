"""What the runs of one test have shown so far.

Each combination that has run has a number, and a set of them is the bits of an integer.
"""

import collections
import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

# A key and the label of its value.
Value = tuple[str, str]
# Some values, in the order of the test's keys. A row has one for every key.
Values = tuple[Value, ...]

_MAX_STEPS = 100_000
_MAX_SUSPECTS = 3_000


@dataclasses.dataclass(frozen=True, slots=True)
class Trial:
    """How one run ended.

    Attributes:
        status: "skipped" also stands for an expected failure: neither says anything of a cause.
        error: For a failure, a text that is the same whenever it fails in the same way.
    """

    status: Literal["passed", "failed", "skipped"]
    error: str = ""


def members(runs: int) -> Iterator[int]:
    """Yields the numbers in a set, lowest first."""
    while runs:
        lowest = runs & -runs
        yield lowest.bit_length() - 1
        runs ^= lowest


def union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


def contains(whole: Values, part: Values) -> bool:
    return all(value in whole for value in part)


class Evidence:
    """The combinations that have run, and how each ended.

    Attributes:
        rows: Each combination, by its number.
        trials: How each ended.
        tried: The same combinations, in the form that `Space.complete` takes.
        passed, failed, skipped: The runs that ended so.
        by_error: The runs that failed with each error.
    """

    def __init__(self) -> None:
        self.rows: list[Values] = []
        self.trials: dict[Values, Trial] = {}
        self.tried: set[frozenset[Value]] = set()
        self.passed = self.failed = self.skipped = 0
        self.by_error: dict[str, int] = collections.defaultdict(int)
        self._having: dict[Value, int] = collections.defaultdict(int)

    def add(self, row: Values, trial: Trial) -> None:
        """Records a combination that has not run before."""
        bit = 1 << len(self.rows)
        self.rows.append(row)
        self.trials[row] = trial
        self.tried.add(frozenset(row))
        for value in row:
            self._having[value] |= bit
        if trial.status == "passed":
            self.passed |= bit
        elif trial.status == "skipped":
            self.skipped |= bit
        else:
            self.failed |= bit
            self.by_error[trial.error] |= bit

    def having(self, values: Iterable[Value], among: int) -> int:
        """Returns the runs of `among` that have all these values."""
        for value in values:
            among &= self._having[value]
        return among

    def rows_of(self, runs: int) -> Iterator[Values]:
        return (self.rows[number] for number in members(runs))

    def shared(self, row: Values, runs: int) -> Values:
        """Returns the values of `row` that all these runs have."""
        return tuple(value for value in row if self._having[value] & runs == runs)

    def suspects(self, values: Values, cleared: int, size: int) -> list[Values]:
        """Returns the minimal subsets, of at most `size` values, that no run of `cleared` has.

        The work is bounded in steps, so the list may be only a part of a very long one.
        """
        steps = 0

        def extend(chosen: Values, left: int, free: Sequence[Value]) -> Iterator[Values]:
            """Adds values to `chosen` until they rule out the runs that are `left`."""
            nonlocal steps
            if not left:
                yield chosen
            elif len(chosen) < size and steps < _MAX_STEPS:
                steps += len(free)
                newest = 1 << left.bit_length() - 1  # It tends to differ least from `values`.
                differing = [value for value in free if not self._having[value] & newest]
                agreeing = [value for value in free if self._having[value] & newest]
                for index, value in enumerate(differing):
                    rest = left & self._having[value]
                    if not rest:
                        yield (*chosen, value)
                    elif len(chosen) + 1 < size:
                        yield from extend((*chosen, value), rest, agreeing + differing[index + 1 :])

        place = {value: index for index, value in enumerate(values)}
        minimal = (each for each in extend((), cleared, values) if self._is_minimal(each, cleared))
        found = itertools.islice(minimal, _MAX_SUSPECTS)
        return [tuple(sorted(each, key=place.__getitem__)) for each in found]

    def smallest_suspects(self, values: Values, cleared: int) -> list[Values]:
        """Returns the smallest of `suspects`, whatever their size. No run of `cleared` has all."""
        one = values
        for value in values:
            fewer = tuple(each for each in one if each != value)
            if not self.having(fewer, cleared):
                one = fewer
        for size in range(len(one) + 1):
            if found := self.suspects(values, cleared, size):
                return found
        return [one]

    def _is_minimal(self, values: Values, cleared: int) -> bool:
        return all(
            self.having(values[:index] + values[index + 1 :], cleared)
            for index in range(len(values))
        )
