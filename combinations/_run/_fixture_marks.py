"""Marks that say where a pytest fixture runs, when its test runs in workers."""

import inspect
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TypeVar

from combinations._run import _stacks

_Fixture = TypeVar("_Fixture", bound=Callable[..., object])

# Set on a fixture that gives a value of the combination.
KEY_FIXTURE = "_combinations_key"
_PLACE = "_combinations_place"
_per_worker_code: set[CodeType | None] = set()


def per_worker(fixture: _Fixture) -> _Fixture:
    """Says that each rank is meant to do what a pytest fixture, a `setUp` or its kin does.

        @pytest.fixture
        @combinations.per_worker
        def marker():
            pathlib.Path("ready.txt").write_text("ready")

    Every fixture runs in every rank. With this mark, they may all overwrite the same file.

    Args:
        fixture: The fixture's function, above or below `pytest.fixture`.
    """
    return _mark(fixture, "per_worker")


def once(fixture: _Fixture) -> _Fixture:
    """Has a pytest fixture run in the main process. Its value and environment go to the ranks.

        @pytest.fixture
        @combinations.once
        def port():
            with start_server() as server:
                yield server.port

    Args:
        fixture: The fixture's function, above or below `pytest.fixture`.
    """
    return _mark(fixture, "once")


def _mark(fixture: _Fixture, place: str) -> _Fixture:
    if isinstance(fixture, classmethod):
        _mark(fixture.__func__, place)
        return fixture
    if not callable(fixture) or isinstance(fixture, type):
        raise TypeError(f"{place} decorates a fixture's function. Write @{place}, with no call.")
    if place_of(fixture) not in (None, place):
        raise ValueError(f"{fixture.__name__} is marked both per_worker and once. Keep one.")
    setattr(function := inspect.unwrap(fixture), _PLACE, place)
    if place == "per_worker":
        _per_worker_code.add(getattr(function, "__code__", None))
    return fixture


def place_of(function: Callable[..., object]) -> str | None:
    """Returns "per_worker" or "once", if a fixture's function has that mark."""
    return getattr(inspect.unwrap(function), _PLACE, None)


def is_inside_per_worker(frame: FrameType) -> bool:
    """A runner calls `setUp` by name, and a subclass's may call one that has the mark."""
    return any(each.f_code in _per_worker_code for each in _stacks.walk(frame))
