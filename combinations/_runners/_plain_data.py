"""Plain data: what can be copied to a worker, and mean the same there."""

import dataclasses
import datetime
import enum
import numbers
import os
from collections.abc import Mapping
from typing import Any

_ATOMS = (type(None), str, bytes, range, numbers.Number, enum.Enum, os.PathLike)
_TIMES = (datetime.date, datetime.time, datetime.timedelta)


def is_plain(value: object) -> bool:
    try:
        return _is_plain(value)
    except RecursionError:
        return False


def _is_plain(value: Any) -> bool:
    kind = type(value)  # `isinstance` would believe a mock's spec.
    if issubclass(kind, (*_ATOMS, *_TIMES, bytearray)):
        return kind.__module__ not in ("unittest.mock", "mock.mock")
    if (fields := _fields(value)) is not None:
        return _is_plain(list(fields.items()))
    if issubclass(kind, list | tuple | set | frozenset):
        return all(map(_is_plain, value))
    return hasattr(kind, "__array__")


def _fields(value: Any) -> Mapping[object, object] | None:
    """Returns a mapping's items or a dataclass's fields."""
    if dataclasses.is_dataclass(type(value)):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return value if issubclass(type(value), Mapping) else None


def are_equal(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    ours, theirs = _fields(first), _fields(second)
    if ours is not None and theirs is not None:
        return ours.keys() == theirs.keys() and all(are_equal(ours[k], theirs[k]) for k in ours)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(are_equal, first, second))
    try:
        if hasattr(first, "shape") and first.shape != second.shape:
            return False
        same = (first == second) | ((first != first) & (second != second))  # NaN is NaN.
        return bool(same.all() if hasattr(same, "all") else same)
    except Exception:
        return False
