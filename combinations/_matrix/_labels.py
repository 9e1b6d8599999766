"""Labels the values of a test's cases: what the summary prints, and what `select` takes."""

import collections
import contextlib
import re
from collections.abc import Iterable
from typing import Any

from combinations._matrix import _order, _select_syntax, _text, _words
from combinations._matrix._values import NamedObject

_MAX_LENGTH = 80
# A string that needs no quotes: it holds no separator, and reads as no other kind of value.
_BARE = re.compile(r"(?!(True|False|None|nan|inf|[-+.\d][-+.\dej]*)\Z)[\w/.+-][\w/.:+-]*")
# How classes, functions and dtypes print. The one group that matches is the name that people use.
WORDY_NAME = re.compile(
    r"<class '(?:[\w.<>]*\.)?(\w+)'>"
    r"|<dtype: '(\w+)'>|\bdtype\('(\w+)'\)"
    r"|<(?:built-in )?function (?:[\w.<>]*\.)?(\w+)>"
    r"|\btorch\.(bool|(?:b?float|q?u?int|complex)\d\w*)"
)


def printable(text: str) -> str:
    """Escapes what would break a line, or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _line(value: object, text: str) -> str:
    if isinstance(value, str):
        return text if _BARE.fullmatch(text) else repr(text)
    return printable(" ".join(_text.without_addresses(text).split())) or type(value).__name__


def _readable(value: object, line: str) -> str:
    """Returns `bfloat16` for `<class 'jax.numpy.bfloat16'>`, and the like."""
    if isinstance(value, str | bytes | NamedObject):
        return line
    if line.startswith("<"):
        with contextlib.suppress(Exception):
            if (name := getattr(value, "__name__", "")).isidentifier():
                return str(name)
    return WORDY_NAME.sub(lambda match: match[match.lastindex or 0], line)


def _ends(line: str) -> str:
    return _words.cut_middle(line, _MAX_LENGTH)  # Paths tend to differ at the end.


def _start(line: str) -> str:
    """Returns the start of a long line, with its brackets closed."""
    if len(line) <= _MAX_LENGTH:
        return line
    start = line[: _MAX_LENGTH - 3].rstrip("\\")
    return f"{start}...{_select_syntax.closers(start)}"


def _selectable(line: str) -> str:
    """Returns a short label that `select` reads as one value, whatever follows it."""
    ends = _ends(line)
    return next(filter(_select_syntax.is_one_value, (ends, _start(line))), repr(ends))


def _numbered(label: str, uses: collections.Counter[str]) -> str:
    """Returns `label` the first time, and then `label #2` and so on."""
    uses[label] += 1
    return label if uses[label] == 1 else _numbered(f"{label} #{uses[label]}", uses)


class Axis:
    """The values that one key has in one test. Values that differ get labels that differ.

    Attributes:
        values: Each value, by its label.
        long_forms: Each label, by the value's printed form, such as `<class 'numpy.float32'>`.
    """

    def __init__(self, values: Iterable[object] = ()) -> None:
        self.values: dict[str, object] = {}
        self.long_forms: dict[str, str] = {}
        self._by_id: dict[int, str] = {}
        self._kept: list[object] = []  # So that no other value gets one of those ids.
        self._by_look: dict[_text.Look, str] = {}
        self._label_uses: collections.Counter[str] = collections.Counter()
        self._long_uses: collections.Counter[str] = collections.Counter()
        self._add(values)

    def label(self, value: object) -> str:
        if id(value) not in self._by_id:
            self._add([value])
        return self._by_id[id(value)]

    def _add(self, values: Iterable[object]) -> None:
        looks = [(value, _text.look(value)) for value in values]
        new: dict[_text.Look, tuple[object, str, str]] = {}
        for value, look in looks:
            if look not in self._by_look and look not in new:
                line = _line(value, look.text)
                new[look] = (value, line, _readable(value, line))
        claims = collections.Counter(short for _, _, short in new.values())
        lines = [line for _, line, _ in new.values()]
        if any(len(set(map(cut, lines))) < len(lines) for cut in (_start, _ends)):
            # Some will be numbered, and a number must mean the same in every process.
            new = dict(sorted(new.items(), key=lambda item: _order.sort_key(item[1][0])))
        for look, (value, line, short) in new.items():
            # NumPy's float32 and JAX's, side by side, each keep the form that tells them apart.
            is_clear = claims[short] == 1 and short not in self.values
            label = _numbered(_selectable(short if is_clear else line), self._label_uses)
            self._by_look[look] = label
            self.values[label] = value
            self.long_forms[_numbered(_start(line), self._long_uses)] = label
        for value, look in looks:
            self._by_id[id(value)] = self._by_look[look]
            self._kept.append(value)


class Labels:
    """The labels of one test. They come from all its cases, so every shard has the same.

    Args:
        cases: Hashable objects, each with its combination in `row.values`.
    """

    def __init__(self, cases: Iterable[Any]) -> None:
        self.cases = list(cases)
        self.positions = {case: position for position, case in enumerate(self.cases)}
        distinct: dict[str, dict[int, object]] = collections.defaultdict(dict)
        for case in self.cases:
            for key, value in case.row.values.items():
                distinct[key][id(value)] = value
        self.axes: dict[str, Axis] = collections.defaultdict(
            Axis, {key: Axis(values.values()) for key, values in distinct.items()}
        )

    def of(self, case: Any) -> dict[str, str]:
        return {key: self.axes[key].label(value) for key, value in case.row.values.items()}
