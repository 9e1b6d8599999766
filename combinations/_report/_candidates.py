"""Lists every small set of values that could be the cause of a test's failures."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from combinations._report._causes import Search, Value
from combinations._report._explanation import failures_of
from combinations._report._record import CaseRecord

_MAX_SIZE = 4
_MAX_STEPS = 300_000


class Candidate(NamedTuple):
    """Values that some failures have and no pass has, of which none can be left out."""

    values: tuple[Value, ...]
    failures: int


def find(cases: Sequence[CaseRecord]) -> tuple[list[Candidate], bool]:
    """Returns the candidates, those with most failures first, and whether the search finished.

    It tries single values, then pairs, and goes on only while some failure has no candidate.
    """
    failures = [case.values for case in failures_of(cases)]
    passes = [case.values for case in cases if case.outcome == "passed"]
    if not failures or not passes:
        return [], True
    search = Search(failures, passes)  # It gives sets of cases as bits, with the failures lowest.
    all_failures = search.failures
    values = [*dict.fromkeys((key, row.get(key)) for key in search.keys for row in failures)]
    having = [search.having([value]) for value in values]

    found: list[Candidate] = []
    unexplained = all_failures
    steps = itertools.count(step=1 + len(cases) // 5_000)
    # The sets of one size that some failure and some pass have.
    mixed: dict[tuple[int, ...], int] = {(): search.having([])}
    for size in range(1, _MAX_SIZE + 1):
        smaller, mixed = mixed, {}
        for numbers, held in _extended(smaller, having):
            if next(steps) > _MAX_STEPS:
                return _ranked(found), False
            if held & all_failures and all(
                part in smaller for part in itertools.combinations(numbers, size - 1)
            ):
                if held > all_failures:
                    mixed[numbers] = held
                else:
                    found.append(Candidate(tuple(values[n] for n in numbers), held.bit_count()))
                    unexplained &= ~held
        if size >= 2 and not unexplained:
            break
    return _ranked(found), True


def _extended(
    sets: dict[tuple[int, ...], int], having: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], int]]:
    """Yields each set with one later value added, and the cases that have them all."""
    for numbers, held in sets.items():
        for number in range(numbers[-1] + 1 if numbers else 0, len(having)):
            yield (*numbers, number), held & having[number]


def _ranked(found: list[Candidate]) -> list[Candidate]:
    return sorted(found, key=lambda candidate: -candidate.failures)
