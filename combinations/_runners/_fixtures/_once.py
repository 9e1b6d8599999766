"""Sets up `@once` fixtures in the main process, and has them give the same values in the ranks."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import pytest

from combinations._run import _enter, _fixture_marks, _pytest_internals
from combinations._run._case import CaseRun
from combinations._run._pytest_internals import FixtureDef
from combinations._workers._processes import _payload
from combinations._workers._processes._payload import Payload

__tracebackhide__ = True

# What a test asks for to get one folder for all its ranks.
FOLDERS = {"tmp_path", "tmpdir"}

_serials = itertools.count()
# In the main process: a number for each set-up of a wide fixture that has been sent.
_serial_of: dict[FixtureDef, int] = {}
# In a rank: the values of those, and the fixtures that gave them.
_kept: dict[int, tuple[FixtureDef, object]] = {}


class FixtureId(NamedTuple):
    """One of an item's fixtures. `depth` is 1, or more for one that another overrides."""

    name: str
    depth: int = 1

    def of(self, item: pytest.Function) -> FixtureDef | None:
        found = _pytest_internals.definitions(item, self.name)
        return found[-self.depth] if len(found) >= self.depth else None


def _walk(
    item: pytest.Function, first: Iterable[FixtureId], stops_at: Callable[[FixtureDef], bool]
) -> dict[FixtureId, FixtureDef]:
    """Returns some fixtures and all that they need, each after those that it needs."""
    found: dict[FixtureId, FixtureDef] = {}
    seen = set()

    def visit(which: FixtureId) -> None:
        if which not in seen and (fixture := which.of(item)):
            seen.add(which)
            for name in () if stops_at(fixture) else fixture.argnames:
                visit(FixtureId(name, which.depth + 1 if name == which.name else 1))
            found[which] = fixture

    for each in first:
        visit(each)
    return found


def is_marked(fixture: FixtureDef) -> bool:
    return _fixture_marks.place_of(fixture.func) == "once"


def of_ranks(item: pytest.Function) -> dict[FixtureId, FixtureDef]:
    """Returns an item's fixtures, less those that only a `@once` fixture needs."""
    return _walk(item, map(FixtureId, _pytest_internals.roots_of(item)), is_marked)


def _of_main_process(item: pytest.Function) -> dict[FixtureId, FixtureDef]:
    return {
        which: fixture
        for which, fixture in of_ranks(item).items()
        if is_marked(fixture) or (is_tmp_path(fixture) and shares_tmp_path(item))
    }


def shares_tmp_path(item: pytest.Function) -> bool:
    return not FOLDERS.isdisjoint(_pytest_internals.arguments_of(item))


def is_tmp_path(fixture: FixtureDef) -> bool:
    return fixture.argname == "tmp_path" and _pytest_internals.is_built_in(fixture)


def set_up(item: pytest.Function, run: CaseRun, name: str) -> None:
    """Sets up the fixtures of this name that are marked `@once`, with what they need."""
    for which, fixture in _of_main_process(item).items():
        if which.name == name:
            _check_needs(item, run, which)
            _pytest_internals.set_up_definition(item, fixture)


def _check_needs(item: pytest.Function, run: CaseRun, which: FixtureId) -> None:
    for name, fixture in _walk(item, [which], lambda _: False).items():
        key = getattr(fixture.func, _fixture_marks.KEY_FIXTURE, None)
        is_built = key is not None and _enter.is_built(run.case.row.values.get(key))
        if is_built or _fixture_marks.place_of(fixture.func) == "per_worker":
            raise TypeError(
                f"The fixture {which.name!r} is marked @once, so it runs in the main process. It "
                f"needs {name.name!r}, which only the ranks have. Remove @once, or move what "
                f"needs {name.name!r} to another fixture."
            )


class Values(NamedTuple):
    """What an item's `@once` fixtures gave.

    Attributes:
        own: Those of function scope, together, so that one may still refer to another.
        wide: Each other's serial, and its value unless these ranks have been sent it.
    """

    own: Payload
    wide: dict[FixtureId, tuple[int, Payload | None]]

    @contextlib.contextmanager
    def given_to(self, item: pytest.Function) -> Iterator[None]:
        """In a rank: has each fixture give its value, and need nothing."""
        values = _opened(self.own)
        for which, (serial, packed) in self.wide.items():
            if packed:
                _kept[serial] = _found(item, which), _opened(packed)[which]
            values[which] = _kept[serial][1]
        with contextlib.ExitStack() as exits:
            for which, value in values.items():
                fixture = _found(item, which)
                # On a machine that cannot see the main process's folder, each has its own.
                if is_marked(fixture) or os.path.isdir(str(value)):
                    exits.enter_context(_pytest_internals.giving(fixture, value))
            yield


def _found(item: pytest.Function, which: FixtureId) -> FixtureDef:
    if (fixture := which.of(item)) is None:
        raise LookupError(f"This rank has no fixture {which.name!r}, which the main process has.")
    return fixture


def _opened(packed: Payload) -> dict[FixtureId, object]:
    try:
        return packed.open()  # type: ignore[no-any-return]
    except Exception as error:
        raise TypeError(_cannot_send("A @once fixture", error)) from error


def _cannot_send(subject: str, error: Exception) -> str:
    return (
        f"{subject} gave a value that cannot be sent to the ranks: {error}. Have it give plain "
        "data, such as an address or a path, or remove @once."
    )


def _packed(fixtures: dict[FixtureId, FixtureDef]) -> Payload:
    try:
        return _payload.pack({k: _pytest_internals.value_of(v) for k, v in fixtures.items()})
    except Exception as error:
        for which in fixtures if len(fixtures) > 1 else ():
            _packed({which: fixtures[which]})  # To name the one at fault.
        subject = f"The @once fixture {next(iter(fixtures)).name!r}"
        raise TypeError(_cannot_send(subject, error)) from None


def values(
    item: pytest.Function, received: set[Hashable], before_teardown: Callable[[int], None]
) -> Values:
    """Returns what to send to some ranks.

    Args:
        item: The item, after `set_up`.
        received: What those ranks have kept.
        before_teardown: Is called with a wide fixture's serial when that is about to end.
    """
    own: dict[FixtureId, FixtureDef] = {}
    wide = {}
    for which, fixture in _of_main_process(item).items():
        if fixture.scope == "function":
            own[which] = fixture
            continue
        if fixture not in _serial_of:
            _serial_of[fixture] = next(_serials)
            fixture.addfinalizer(functools.partial(_end, fixture, before_teardown))
        serial = _serial_of[fixture]
        wide[which] = serial, None if serial in received else _packed({which: fixture})
        received.add(serial)
    return Values(_packed(own), wide)


def _end(fixture: FixtureDef, before_teardown: Callable[[int], None]) -> None:
    before_teardown(_serial_of.pop(fixture))


def forget(serial: int) -> FixtureDef | None:
    """In a rank: drops a wide fixture's value, and returns the fixture."""
    return _kept.pop(serial, (None, None))[0]
