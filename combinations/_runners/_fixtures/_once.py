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
from combinations._runners._fixtures import _surroundings
from combinations._workers._processes import _payload
from combinations._workers._processes._payload import Payload

__tracebackhide__ = True

# What a test asks for to get one folder for all its ranks.
FOLDERS = {"tmp_path", "tmpdir"}

_serials = itertools.count()
# In the main process: the item that is in `set_up`.
_filling: list[pytest.Function] = []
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
    return _walk(item, map(FixtureId, roots_of(item)), is_marked)


def roots_of(item: pytest.Function) -> list[str]:
    """Returns the fixtures that a test gets directly, with any that a plugin has added since."""
    first = _pytest_internals.roots_of(item)
    reached = {which.name for which in _walk(item, map(FixtureId, first), lambda _: False)}
    return [*first, *(name for name in item.fixturenames if name not in reached)]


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
    """Sets up the fixtures of this name that run in the main process, with what they need."""
    fixture = FixtureId(name).of(item)
    _filling.append(item)
    try:
        if fixture and _pytest_internals.is_xunit(fixture) and fixture.scope != "function":
            # `setUpClass` and `setUpModule` run here too, as they do under unittest.
            if not name.startswith("_unittest_") or _has_own_class_fixture(item.cls):
                _set_up_implied(item, run, name)
            _pytest_internals.fill_fixture(item, name)
        elif fixture:
            _set_up_marked(item, run, name)
    finally:
        _filling.pop()


def _has_own_class_fixture(owner: type | None) -> bool:
    homes = (getattr(owner, name).__module__ for name in ("setUpClass", "tearDownClass"))
    return not all(each.startswith(("unittest.", "absl.", "strategies.")) for each in homes)


def left_out_before(fixture: FixtureDef) -> list[str]:
    """During `set_up`: names the fixtures that one process would have set up before this one."""
    for item in _filling[-1:]:
        order = list(_walk(item, map(FixtureId, item.fixturenames), lambda _: False).values())
        earlier = order[: order.index(fixture)] if fixture in order else []
        return [each.argname for each in earlier if _may_be_sandbox(each)]
    return []


def _may_be_sandbox(fixture: FixtureDef) -> bool:
    """Of pytest's own fixtures, only `pytester` changes anything by being set up."""
    is_inert = hasattr(fixture.func, _fixture_marks.KEY_FIXTURE) or (
        _pytest_internals.is_built_in(fixture) and fixture.argname != "pytester"
    )
    return not (is_inert or _pytest_internals.is_set_up(fixture))


def _set_up_marked(item: pytest.Function, run: CaseRun, name: str) -> None:
    for which, fixture in _of_main_process(item).items():
        if which.name == name:
            if lacking := _needs_of_ranks(item, run, which):
                raise TypeError(
                    f"The fixture {name!r} is marked @once, so it runs in the main process. It "
                    f"needs {lacking!r}, which only the ranks have. Remove @once, or move what "
                    f"needs {lacking!r} to another fixture."
                )
            if is_marked(fixture):
                _set_up_implied(item, run, name)
            _pytest_internals.set_up_definition(item, fixture)


def _set_up_implied(item: pytest.Function, run: CaseRun, name: str) -> None:
    """Sets up the autouse and `usefixtures` fixtures that pytest puts before another.

    It needs them without saying so: one may keep it from the user's files, by changing the folder.
    """
    implied = set(roots_of(item)).difference(_pytest_internals.arguments_of(item))
    for earlier in itertools.takewhile(name.__ne__, item.fixturenames):
        fixture = FixtureId(earlier).of(item)
        if fixture and earlier in implied and not _pytest_internals.is_xunit(fixture):
            with _explaining(earlier, name):
                if not _needs_of_ranks(item, run, FixtureId(earlier)):
                    _pytest_internals.fill_fixture(item, earlier)


@contextlib.contextmanager
def _explaining(earlier: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RuntimeError(
            f"The fixture {earlier!r} failed in the main process, where it runs because it comes "
            f"before {name!r}. If it is for the ranks alone, mark it with @combinations.per_worker."
        ) from error


def _needs_of_ranks(item: pytest.Function, run: CaseRun, which: FixtureId) -> str | None:
    """Returns the name of something that a fixture needs, and that only the ranks have."""
    for needed, fixture in _walk(item, [which], lambda _: False).items():
        key = getattr(fixture.func, _fixture_marks.KEY_FIXTURE, None)
        is_built = key is not None and _enter.is_built(run.case.row.values.get(key))
        if is_built or _fixture_marks.place_of(fixture.func) == "per_worker":
            return needed.name
    return None


class Values(NamedTuple):
    """What an item's `@once` fixtures gave.

    Attributes:
        own: Those of function scope, together, so that one may still refer to another.
        wide: Each other's serial, and its value unless these ranks have been sent it.
        changes: What each has set in the environment, which a rank's fixture may have set too.
    """

    own: Payload
    wide: dict[FixtureId, tuple[int, Payload | None]]
    changes: dict[FixtureId, _surroundings.Values]

    @contextlib.contextmanager
    def given_to(self, item: pytest.Function) -> Iterator[None]:
        """In a rank: has each fixture give its value, and need nothing that only it would."""
        values = _opened(self.own)
        for which, (serial, packed) in self.wide.items():
            if packed:
                _kept[serial] = _found(item, which), _opened(packed)[which]
            values[which] = _kept[serial][1]
        kept = {which.name for which in of_ranks(item)}
        with contextlib.ExitStack() as exits:
            for which, value in values.items():
                fixture = _found(item, which)
                # On a machine that cannot see the main process's folder, each has its own.
                if is_marked(fixture) or os.path.isdir(str(value)):
                    give = functools.partial(_give, value, self.changes[which])
                    needs = tuple(kept.intersection(fixture.argnames) - {which.name})
                    exits.enter_context(_pytest_internals.calling(fixture, give, needs))
            yield


def _give(value: object, changes: _surroundings.Values) -> object:
    _surroundings.apply(changes)
    return value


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
    item: pytest.Function,
    received: set[Hashable],
    before_teardown: Callable[[int], None],
    changes_of: Callable[[FixtureDef], _surroundings.Values],
) -> Values:
    """Returns what to send to some ranks.

    Args:
        item: The item, after `set_up`.
        received: What those ranks have kept.
        before_teardown: Is called with a wide fixture's serial when that is about to end.
        changes_of: Returns what a fixture has set.
    """
    own: dict[FixtureId, FixtureDef] = {}
    wide, changes = {}, {}
    for which, fixture in _of_main_process(item).items():
        changes[which] = changes_of(fixture)
        if fixture.scope == "function":
            own[which] = fixture
            continue
        if fixture not in _serial_of:
            _serial_of[fixture] = next(_serials)
            fixture.addfinalizer(functools.partial(_end, fixture, before_teardown))
        serial = _serial_of[fixture]
        wide[which] = serial, None if serial in received else _packed({which: fixture})
        received.add(serial)
    return Values(_packed(own), wide, changes)


def _end(fixture: FixtureDef, before_teardown: Callable[[int], None]) -> None:
    before_teardown(_serial_of.pop(fixture))


def forget(serial: int) -> FixtureDef | None:
    """In a rank: drops a wide fixture's value, and returns the fixture."""
    return _kept.pop(serial, (None, None))[0]
