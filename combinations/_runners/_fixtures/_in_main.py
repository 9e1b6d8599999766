"""Notes what each fixture has done to the main process's environment.

An unmarked one runs there for a test that needs no workers, or for a `@once` fixture. Each rank
runs its own copy too, which must find the environment as this one did.
"""

import contextlib
from collections.abc import Generator, Iterator

import pytest

from combinations._run import _pytest_internals
from combinations._run._pytest_internals import FixtureDef
from combinations._runners._fixtures import _once, _surroundings

__tracebackhide__ = True


_Changes = dict[str, tuple[str | None, str | None]]


class MainFixtures:
    """The plugin."""

    def __init__(self) -> None:
        self._changes: dict[FixtureDef, _Changes] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: FixtureDef) -> Generator[None, object, object]:
        if _pytest_internals.is_xunit(fixturedef):
            return (yield)
        before = _surroundings.read()
        value = yield
        after = _surroundings.read()
        names = {name for name, _ in before.items() ^ after.items()}
        self._changes[fixturedef] = {name: (before.get(name), after.get(name)) for name in names}
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: FixtureDef) -> None:
        self._changes.pop(fixturedef, None)

    def changes_of(self, fixture: FixtureDef) -> _surroundings.Values:
        return {name: after for name, (_, after) in self._changes.get(fixture, {}).items()}

    @contextlib.contextmanager
    def undone(self, item: pytest.Function) -> Iterator[None]:
        """A context without the changes of the fixtures that this item's ranks will repeat."""
        repeated = set(_once.of_ranks(item).values()) if any(self._changes.values()) else ()
        with contextlib.ExitStack() as exits:
            for fixture in (each for each in reversed(self._changes) if each in repeated):
                for name, (before, after) in self._changes[fixture].items():
                    if _surroundings.read().get(name) == after:
                        exits.callback(_surroundings.apply, {name: after})
                        _surroundings.apply({name: before})
            yield
