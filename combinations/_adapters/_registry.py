"""Finds a backend by name. The core imports none until a case needs it."""

import functools
import pkgutil
import re
import traceback

from combinations._adapters import _shadowing
from combinations._adapters._protocol import Backend, UnsupportedError

ENTRY_POINT_GROUP = "combinations.backends"

_locations: dict[str, str] = {}
reader_locations: dict[str, str] = {}
frontend_location: str | None = None


def register(
    name: str, backend: str | None = None, *, reader: str | None = None, frontend: str | None = None
) -> None:
    """Does what an entry point would, for a build that has none, such as Bazel's.

    Args:
        name: The backend's name. For a reader, the import name of its framework.
        backend: "module:attribute" of a `Backend`, which is imported when a case needs it.
        reader: The same of an `arrays.Reader`, which is not imported before its framework is.
        frontend: The same of a `Frontend`, which replaces any other.
    """
    global frontend_location
    frontend_location = frontend or frontend_location
    if not (backend or reader or frontend):
        raise TypeError(f"register({name!r}) names nothing. Give a backend, a reader or both.")
    if backend:
        if backend.startswith("strategies."):
            _shadowing.check("device")  # Those adapters import it.
        _locations[name] = backend
    if reader:
        reader_locations[name] = reader


def is_registered(name: str) -> bool:
    return name in _locations


def location_of(name: str) -> str:
    if name not in _locations:
        import importlib.metadata  # Slow, and importing `strategies` makes it needless.

        for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
            _locations.setdefault(entry.name, entry.value)
    if name not in _locations:
        raise ValueError(
            f"There is no backend called {name!r}. "
            + (
                f"Set the backend option to one of: {', '.join(sorted(_locations))}."
                if _locations
                else "Import `strategies`, which registers them."
            )
        )
    return _locations[name]


def _package(module_name: str) -> str:
    return re.split("[.:]", module_name)[0]


def _is_missing_framework(error: ModuleNotFoundError, location: str) -> bool:
    """Returns whether the adapter itself asked for the package, and not a broken installation."""
    *_, (importer, _) = traceback.walk_tb(error.__traceback__)
    is_adapter = _package(importer.f_globals.get("__name__", "")) == _package(location)
    return is_adapter and "." not in (error.name or ".")


@functools.cache
def load(name: str) -> Backend:
    """Returns a backend.

    Args:
        name: The name that it is registered under.

    Raises:
        UnsupportedError: If its framework is not installed, or is too old.
    """
    location = location_of(name)
    _shadowing.check(_package(location))
    try:
        backend = pkgutil.resolve_name(location)
    except ModuleNotFoundError as error:
        if not _is_missing_framework(error, location):
            raise
        remedy = f"Install the package that has the module {error.name}."
        if _package(location) == "strategies":
            remedy = f"Install the '{name}' extra of strategy-combinations."
        raise UnsupportedError(f"The {name} backend is not installed. {remedy}") from None
    if not isinstance(backend, Backend) or getattr(backend, "name", None) != name:
        raise TypeError(
            f"{location} is registered as the {name} backend, but is {backend!r}. Give an "
            f"instance of combinations.backend.Backend whose `name` is {name!r}."
        )
    return backend
