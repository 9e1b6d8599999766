"""Makes a case of any combination of a test's values, whether or not its matrix lists it.

A runner can only call the cases that the matrix lists. So another combination travels on a listed
case, its carrier: it has the carrier's name and decorators, and values of its own.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from combinations._matrix._algebra import Decorator
from combinations._matrix._labels import Labels
from combinations._run._case import CASE, CASES, Case

__tracebackhide__ = True


def _tests_of(owner: type) -> dict[str, list[Case]]:
    """Returns the cases of each generated test of a class, inherited ones too, by its name."""
    attributes = {name: each for base in owner.__mro__[::-1] for name, each in vars(base).items()}
    tests: dict[str, list[Case]] = {}
    for attribute in attributes.values():
        if isinstance(case := getattr(attribute, "__dict__", {}).get(CASE), Case):
            tests.setdefault(case.test.name, []).append(case)
    return tests


def listed_on(owner: type, test_name: str) -> list[Case]:
    return _tests_of(owner).get(test_name, [])


def labels_of_class(owner: type) -> dict[str, Labels]:
    return {name: Labels(cases) for name, cases in _tests_of(owner).items()}


def named(owner: type, name: str) -> Case | None:
    """Returns the case of a method, even under a wrapper that lacks `functools.wraps`."""
    found: Case | None = getattr(getattr(owner, name, None), CASE, None)
    for base in owner.__mro__:
        found = found or vars(base).get(CASES, {}).get(name)
    return found


def carrier_of(case: Case) -> Case:
    return case if case.is_listed or case.inner is None else case.inner


def with_values(carrier: Case, values: Mapping[str, object]) -> Case:
    test = dataclasses.replace(carrier.test, plain=False)
    row = carrier.row._replace(values=dict(values))
    return Case(test, row, carrier.entry, carrier, carrier.name, is_listed=False)


def _marks(case: Case) -> list[Decorator]:
    return [*(_marks(case.inner) if case.inner else ()), *case.row.marks]


def _is_same(first: object, second: object) -> bool:
    is_simple = type(first) is type(second) and type(first) in (int, float, str, bytes)
    return first is second or (is_simple and first == second)


def case_for(
    values: Mapping[str, Any], marks: Sequence[Decorator], listed: Sequence[Case], near: Case
) -> Case:
    """Returns the listed case that has these values, or else one on a carrier with these marks."""
    for case in listed:
        own = case.row.values
        if own.keys() == values.keys() and all(_is_same(own[key], values[key]) for key in own):
            return case
    wanted = set(map(id, marks))

    def distance(case: Case) -> tuple[int, int]:
        own = set(map(id, _marks(case)))
        return len(own - wanted), len(wanted - own)

    return with_values(min([carrier_of(near), *listed], key=distance), values)
