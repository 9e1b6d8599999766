"""Keeps from the ranks what an unmarked fixture has done to the main process.

One runs there for a test that needs no workers, or for a `@once` fixture. Each rank runs its own
copy too, which must find the environment as this one did.
"""

import contextlib
import os
from collections.abc import Generator, Iterator, Mapping

import pytest

from combinations._run import _pytest_internals
from combinations._run._pytest_internals import FixtureDef
from combinations._runners._fixtures import _once

__tracebackhide__ = True

# Stands for the working folder among the variables, none of which can have this name.
_FOLDER = "="

_Changes = dict[str, tuple[str | None, str | None]]


def _state() -> dict[str, str]:
    state = {k: v for k, v in os.environ.items() if not k.startswith("COMBINATIONS_")}
    with contextlib.suppress(FileNotFoundError):  # A test may have removed it.
        state[_FOLDER] = os.getcwd()
    return state


def _set(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if name == _FOLDER:
            os.chdir(value if value and os.path.isdir(value) else os.curdir)
        elif value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class MainFixtures:
    """The plugin."""

    def __init__(self) -> None:
        self._changes: dict[FixtureDef, _Changes] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: FixtureDef) -> Generator[None, object, object]:
        if _once.is_marked(fixturedef) or _pytest_internals.is_xunit(fixturedef):
            return (yield)
        before = _state()
        value = yield
        after = _state()
        names = {name for name, _ in before.items() ^ after.items()}
        self._changes[fixturedef] = {name: (before.get(name), after.get(name)) for name in names}
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: FixtureDef) -> None:
        self._changes.pop(fixturedef, None)

    @contextlib.contextmanager
    def undone(self, item: pytest.Function) -> Iterator[None]:
        """A context without the changes of the fixtures that this item's ranks will run."""
        repeated = set(_once.of_ranks(item).values()) if any(self._changes.values()) else ()
        with contextlib.ExitStack() as exits:
            for fixture in (each for each in reversed(self._changes) if each in repeated):
                for name, (before, after) in self._changes[fixture].items():
                    if _state().get(name) == after:
                        exits.callback(_set, {name: after})
                        _set({name: before})
            yield
