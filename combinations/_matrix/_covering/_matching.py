"""Finds the values of a row that the user gave among those of the axes."""

import collections
import contextlib
import difflib
import reprlib
from collections.abc import Iterable, Mapping, Sequence

from combinations._matrix import _ids, _text

# The values of one axis. Each is a piece of a combination: one key, or several that go together.
Axis = Sequence[Mapping[str, object]]


class Matcher:
    """Matches the rows of `include` to the axes. `owners` gives the axis that sets each key."""

    def __init__(self, axes: Sequence[Axis], owners: Mapping[str, int]) -> None:
        self._axes = axes
        self._owners = owners
        self._values = {key: _Values(key, axes[number]) for key, number in owners.items()}

    def positions(self, name: str, row: Mapping[str, object]) -> dict[int, list[int]]:
        """Returns, for each axis that the row speaks of, the positions of the values that it means.

        Raises:
            ValueError: If the axes lack a key or a value. `name` stands for the row in the message.
        """
        given: dict[int, dict[str, object]] = collections.defaultdict(dict)
        for key, value in row.items():
            if key not in self._owners:
                raise ValueError(
                    f"{name} has the key {key!r}, which no axis sets. Remove it from the included "
                    f"rows, or add its axis. {advice_on_key(str(key), self._owners)}"
                )
            given[self._owners[key]][key] = value
        found = {number: self._on_axis(name, number, piece) for number, piece in given.items()}
        for number, axis in enumerate(self._axes):
            if number not in found and not all(axis):  # One of its values is to set no key.
                found[number] = [position for position, piece in enumerate(axis) if not piece]
        return found

    def _on_axis(self, name: str, number: int, piece: Mapping[str, object]) -> list[int]:
        axis = self._axes[number]
        having = set.intersection(*(self._values[k].positions(v) for k, v in piece.items()))
        if not having:
            raise ValueError(
                f"{name} has {brief(piece)}, which is not on its axis: {brief(list(axis))}. "
                "Leave that row out of include, or add the value to the axis."
            )
        whole = [position for position in having if len(axis[position]) == len(piece)]
        return sorted(whole or having)


class _Values:
    """The values that one key has on its axis."""

    def __init__(self, key: str, axis: Axis) -> None:
        self._values = {
            position: _ids.value_of(piece[key])
            for position, piece in enumerate(axis)
            if key in piece
        }
        self._index: dict[object, set[int]] = collections.defaultdict(set)
        for position, value in self._values.items():
            self._index[_index_key(value)].add(position)

    def positions(self, wanted: object) -> set[int]:
        """Returns the positions of the values most like `wanted`, so 1 prefers 1 to 1.0 or True."""
        wanted = _ids.value_of(wanted)
        if same := self._index.get(_index_key(wanted)):
            return same
        equal = {n for n, value in self._values.items() if _is_equal(value, wanted)}
        alike = {n for n, value in self._values.items() if _looks_same(value, wanted)}
        return equal & alike or equal or alike


def _index_key(value: object) -> object:
    # Only these are safe to hash: other values may be unhashable, or compare element by element.
    return (type(value), value) if type(value) in (str, int, float, bool) else id(value)


def _is_equal(first: object, second: object) -> bool:
    """A tuple equals the list that JSON makes of it."""
    if type(first) is tuple and type(second) is list:
        return len(first) == len(second) and all(map(_is_equal, first, second))
    with contextlib.suppress(Exception):  # An array has no one answer. Its text will tell.
        return bool(first == second)
    return False


def _looks_same(first: object, second: object) -> bool:
    return type(first) is type(second) and _text.look(first) == _text.look(second)


def advice_on_key(key: str, keys: Iterable[str]) -> str:
    """Returns a sentence for a user who gave a key that is not among `keys`."""
    known = sorted(keys)
    close = difflib.get_close_matches(key.lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The keys are {brief(known)}."


def brief(value: object) -> str:
    shortener = reprlib.Repr()
    shortener.maxlist = shortener.maxdict = 20
    return shortener.repr(value)
