"""Shows a value as text that is the same in every process."""

import dataclasses
import re
import sys
import zlib
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

from combinations._matrix import _values, _words

if TYPE_CHECKING:
    import numpy.typing

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|, |[^'",:(){}<>\[\]]+|.""", re.DOTALL)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_ADDRESS = re.compile(r"(?: at)? ?\b0[xX][0-9a-fA-F]{6,}")
_MOCK_ID = re.compile(r" id='\d+'(?=>)")
_MAX_HASHED = 1_000_000


@dataclasses.dataclass(eq=False, repr=False)
class _Brackets:
    """An open bracket, and the comma-separated items read since."""

    opener: str
    items: list[list[str]] = dataclasses.field(default_factory=lambda: [[]])

    def text(self, closer: str) -> str:
        items = ["".join(tokens) for tokens in self.items]
        if closer == "}" and not any(":" in tokens for tokens in self.items):
            items.sort(key=_set_order)
        return self.opener + ", ".join(items) + closer


def _set_order(item: str) -> tuple[int, str]:
    return (int(item) if item.isdecimal() and len(item) < 20 else -1, without_addresses(item))


def _sort_sets(text: str) -> str:
    """Sorts the members of each set in a repr.

    It works on the text, not the value, so that it also reaches a set that some object's own
    `__repr__` prints. A set is a pair of braces with no colon directly inside.
    """
    stack = [_Brackets("")]

    def close(closer: str) -> None:
        finished = stack.pop().text(closer)
        stack[-1].items[-1].append(finished)

    for token in _TOKEN.findall(text):
        while token in ")]}" and stack[-1].opener == "<":  # It was a less-than sign.
            close("")
        if token in _CLOSERS:
            stack.append(_Brackets(token))
        elif token == _CLOSERS.get(stack[-1].opener):
            close(token)
        elif token == ", ":
            stack[-1].items.append([])
        else:
            stack[-1].items[-1].append(token)
    while len(stack) > 1:
        close("")
    return stack[0].text("")


def is_ndarray(value: object) -> TypeGuard["numpy.typing.NDArray[numpy.generic]"]:
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def stable(value: object) -> str:
    """Returns `str(value)` with its sets sorted, or the type's name if `str` raises."""
    try:
        text = str(value)
    except Exception:
        return type(value).__name__
    if issubclass(type(value), str | bytes | bytearray | _values.NamedObject):
        return text
    text = _MOCK_ID.sub("", text)
    return _sort_sets(text) if "{" in text else text


class Look(NamedTuple):
    """What tells a value from others: its type, its text, and what an array's text leaves out."""

    kind: type
    text: str
    unshown: tuple[object, ...]


# By id, each with its value, which keeps that id from being reused.
_remembered: dict[int, tuple[object, Look]] = {}


def remember(value: object) -> None:
    """Keeps the present look of a list, an array or the like, which a test may later change."""
    if type(value).__hash__ is None:
        _remembered[id(value)] = (value, _present_look(value))


def look(value: object) -> Look:
    """Returns the value's look as it was remembered, or else as it is now."""
    return _remembered[id(value)][1] if id(value) in _remembered else _present_look(value)


def _present_look(value: object) -> Look:
    unshown: tuple[object, ...] = ()
    if hasattr(type(value), "dtype"):
        unshown = (stable(getattr(value, "dtype", "")),)
    if is_ndarray(value) and not value.dtype.hasobject:
        unshown += (value.shape, zlib.crc32(value.flat[:_MAX_HASHED].tobytes()))
    return Look(type(value), stable(value), unshown)


def brief(value: object) -> str:
    """Returns one short line that shows `value` to a reader."""
    text = stable(value)
    line = repr(text) if type(value) is str else " ".join(without_addresses(text).split())
    return _words.cut(line)
