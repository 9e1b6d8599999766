"""Finds the readers of the frameworks that this process has imported. It imports no framework."""

import functools
import pkgutil
import sys
from collections.abc import Iterator, Sequence

from combinations._adapters import _registry
from combinations._adapters._protocol import UnsupportedError
from combinations._compare._tree import Reader

ENTRY_POINT_GROUP = "combinations.readers"

# Those of the latest case that records, as a plain list, which a compiler can trace through.
recording: list[Reader] = []


@functools.cache
def _installed() -> dict[str, str]:
    import importlib.metadata  # Slow, and plain data needs no reader.

    return {e.name: e.value for e in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)}


@functools.cache
def _load(location: str) -> Reader | str:
    """Returns a reader, or why it does not support the installed release of its framework."""
    try:
        reader: Reader = pkgutil.resolve_name(location)
    except UnsupportedError as error:
        return str(error)
    return reader


def in_use(first: str = "") -> Iterator[Reader]:
    """Yields each imported framework's reader, starting with that of the module `first`."""
    locations = {**_installed(), **_registry.reader_locations}
    for module in sorted(locations, key=lambda module: not first.startswith(module)):
        if module not in sys.modules:
            continue
        reader = _load(locations[module])
        if not isinstance(reader, str):
            yield reader
        elif first.startswith(module):
            # Only its own values are refused, since TensorFlow imports any JAX that is installed.
            raise UnsupportedError(reader)


def of(frameworks: Sequence[str]) -> list[Reader]:
    """Returns the readers of those of these frameworks that have one."""
    locations = {**_installed(), **_registry.reader_locations}
    readers = (_load(locations[x]) for x in frameworks if x in locations and x in sys.modules)
    return [each for each in readers if not isinstance(each, str)]
