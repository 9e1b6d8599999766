"""Marks that say where a pytest fixture runs, when its test runs in workers."""

import inspect
from collections.abc import Callable
from typing import TypeVar

_Fixture = TypeVar("_Fixture", bound=Callable[..., object])

# Set on a fixture that gives a value of the combination.
KEY_FIXTURE = "_combinations_key"
_PLACE = "_combinations_place"


def per_worker(fixture: _Fixture) -> _Fixture:
    """Says that each rank is meant to do what a pytest fixture does.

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
    setattr(inspect.unwrap(fixture), _PLACE, place)
    return fixture


def place_of(function: Callable[..., object]) -> str | None:
    """Returns "per_worker" or "once", if a fixture's function has that mark."""
    return getattr(inspect.unwrap(function), _PLACE, None)
