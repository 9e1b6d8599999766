"""Puts what workers made of a fixture's list or dict into the main process's, for its teardown.

The teardown sees what all of them added. Where they set one item to different values it can see
only one, so it gets that of a worker which it would find fault with.
"""

import copy
from collections.abc import Mapping
from typing import Any

import pytest

from combinations._run import _fixture_marks, _pytest_internals
from combinations._run._pytest_internals import FixtureDef
from combinations._run._state import STATE
from combinations._runners import _plain_data
from combinations._runners._fixtures import _checks, _fixture_plan, _records, _rehearsal
from combinations._runners._fixtures._fixture_plan import FixtureId

__tracebackhide__ = True

Values = dict[FixtureDef, Any]


def take_back(item: pytest.Function, by_rank: Mapping[int, Mapping[FixtureId, Any]]) -> None:
    """Takes the values that each worker has changed, in the order of their ranks."""
    whole: Values = {}
    copies: dict[int, Values] = {rank: {} for rank in by_rank}
    for fixture in _pytest_internals.active_fixtures(item):
        key, original = _fixture_plan.id_of(fixture), _pytest_internals.value_of(fixture)
        changed = [each[key] for each in by_rank.values() if key in each]
        if not changed:
            continue
        own = {rank: each.get(key, original) for rank, each in by_rank.items()}
        are_alike = all(_plain_data.are_equal(each, changed[0]) for each in own.values())
        if not are_alike and _checkers(item, fixture):
            changed = copy.deepcopy(changed)
            for rank, value in own.items():
                copies[rank][fixture] = value
        whole[fixture] = _plain_data.merged(original, changed)
    _put(_choose(item, whole, copies) if any(copies.values()) else whole)


def _checkers(item: pytest.Function, fixture: FixtureDef) -> list[FixtureDef]:
    """Returns the fixtures that have this one's value, and a teardown that counts here."""
    return [
        each
        for each in _pytest_internals.active_fixtures(item)
        if _records.record_of(each).served_here or _records.record_of(each).gave_its_value
        if _fixture_plan.has_teardown(each)
        if each is fixture or fixture in _records.closure(item, each.argnames)
    ]


def _choose(item: pytest.Function, whole: Values, copies: Mapping[int, Values]) -> Values:
    """Returns values on which the teardown fails, if some worker has left such."""
    views = {rank: {**whole, **_view(item, whole, own)} for rank, own in copies.items()}
    for fixture in next(iter(copies.values())):
        passes, name = _Rehearsals(item, fixture), fixture.argname
        results = {rank: passes(view) for rank, view in views.items()}
        is_one_view = len(passes.tried) == 1
        failing = next((rank for rank, result in results.items() if result is False), None)
        if failing is not None:
            if not is_one_view:
                print(f"Ranks left different values in {name}. Its teardown gets rank {failing}'s.")
            return views[failing]
        if None in results.values() and not is_one_view:
            STATE.note(
                f"Workers left different values in one place of the fixture {name}, and its "
                "teardown saw only one. To check each, mark it @combinations.per_worker."
            )
        elif _fixture_marks.place_of(fixture.func) != "once":
            alone = (rank for rank, own in copies.items() if passes({**whole, **own}) is False)
            if (rank := next(alone, None)) is not None:
                STATE.note(
                    f"The teardown of the fixture {name} saw what all workers did, and would fail "
                    f"on what rank {rank} did alone. {_fixture_plan.MARKS_HINT}"
                )
    return next(iter(views.values()))


class _Rehearsals:
    """Says whether a fixture's teardown would pass, and tries equal values only once."""

    def __init__(self, item: pytest.Function, fixture: FixtureDef) -> None:
        self._item, self._fixture = item, fixture
        self.tried: list[tuple[Values, bool | None]] = []

    def __call__(self, values: Values) -> bool | None:
        for earlier, result in self.tried:
            if _plain_data.are_equal(earlier, values):
                return result
        self.tried.append((values, self._try(values)))
        return self.tried[-1][1]

    def _try(self, values: Values) -> bool | None:
        item, fixture = self._item, self._fixture
        generator = _pytest_internals.generator_of(fixture)
        if generator and _checkers(item, fixture) == [fixture]:
            given = _pytest_internals.value_of(fixture)
            result = _rehearsal.passes_here(generator, given, values[fixture])
            if result is not None:
                return result
        if any(result is None for _, result in self.tried):  # It may have taken seconds.
            return None

        def tear_down() -> None:
            _put(values)
            _pytest_internals.finish_fixture(fixture, item)

        return _rehearsal.passes_in_fork(tear_down)


def _view(item: pytest.Function, whole: Values, own: Values) -> Values:
    return {
        fixture: _plain_data.favouring(
            whole[fixture],
            _pytest_internals.value_of(fixture),
            value,
            _checks.keys_always_set(item.function, fixture.argname),
        )
        for fixture, value in own.items()
    }


def _put(values: Values) -> None:
    for fixture, wanted in values.items():
        _plain_data.overwritten(_pytest_internals.value_of(fixture), wanted)
