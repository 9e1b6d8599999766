"""Names that the user chose for cases: `pytest.param` values, and `generate(..., ids=)`."""

import itertools
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

from combinations._matrix import _naming
from combinations._matrix._algebra import Decorator

if TYPE_CHECKING:
    import pytest

Ids = Iterable[str | float | None] | Callable[[Any], object] | None


class _Param(Protocol):
    """What `pytest.param(...)` returns."""

    values: Sequence[object]
    marks: Sequence["pytest.Mark | pytest.MarkDecorator"]
    id: object


def param_type() -> type | None:
    """Returns the class of `pytest.param(...)`, or None if pytest is not loaded."""
    param = getattr(sys.modules.get("pytest"), "param", None)
    return type(param()) if param else None


def _is_param(value: object) -> TypeGuard[_Param]:
    return isinstance(value, tuple) and type(value) is param_type()


def value_of(value: object) -> object:
    """Returns the value inside a `pytest.param`, and any other value as it is."""
    if not _is_param(value):
        return value
    held = value.values
    if len(held) != 1:
        raise ValueError(
            f"A pytest.param in a matrix stands for one value, and this one holds {len(held)}. "
            "Put them in a tuple, or give each key a pytest.param of its own."
        )
    return held[0]


def marks_of_params(row: Mapping[str, object]) -> tuple[Decorator, ...]:
    """Returns the marks of a row's `pytest.param` values, as decorators."""
    return tuple(
        getattr(sys.modules["pytest"].mark, mark.name).with_args(*mark.args, **mark.kwargs)
        for value in row.values()
        if _is_param(value)
        for mark in value.marks
    )


def of_rows(rows: Sequence[Mapping[str, object]], ids: Ids) -> list[str | None]:
    """Returns each row's id, or None for a row that keeps its default name.

    Args:
        rows: The combinations, whose values may be `pytest.param`s.
        ids: The argument of `generate`.
    """
    function = ids if callable(ids) else None
    listed = [None] * len(rows) if ids is None or callable(ids) else _listed(ids, len(rows))
    # A large matrix repeats few values, and `rows` keeps each alive, so its id is a sound key.
    known: dict[tuple[int, str, int], tuple[bool, str]] = {}

    def part(index: int, key: str, value: object) -> tuple[bool, str]:
        """Returns whether the user named the value, and its name."""
        if (index, key, id(value)) not in known:
            chosen = _as_text(value.id) if _is_param(value) else None
            if chosen is None and function:
                chosen = _as_text(function(value_of(value)))
            text = _naming.fragment(index, key, value_of(value))[1:] if chosen is None else chosen
            known[index, key, id(value)] = (chosen is not None, text)
        return known[index, key, id(value)]

    def from_values(row: Mapping[str, object]) -> str | None:
        parts = [part(index, key, value) for index, (key, value) in enumerate(row.items())]
        return "-".join(text for _, text in parts) if any(named for named, _ in parts) else None

    return [from_values(row) if own is None else own for row, own in zip(rows, listed, strict=True)]


def _as_text(chosen: object) -> str | None:
    if isinstance(chosen, str | numbers.Number):
        return str(chosen)
    name = getattr(chosen, "__name__", None)
    return name if isinstance(name, str) else None


def _listed(ids: object, count: int) -> list[str | None]:
    if isinstance(ids, str | bytes | set | frozenset) or not isinstance(ids, Iterable):
        raise TypeError(
            "ids takes a list with a name for each combination, or a function that names a "
            f"value, not a {type(ids).__name__}."
        )
    given = list(ids if isinstance(ids, Sized) else itertools.islice(ids, count))
    if len(given) != count:
        raise ValueError(
            f"ids has {len(given):,} names, and the matrix has {count:,} combinations. "
            "Give one for each, with None where the default name will do."
        )
    texts = list(map(_as_text, given))
    for each, text in zip(given, texts, strict=True):
        if text is None and each is not None:
            raise TypeError(f"ids holds {each!r:.80}, which is not a name. Use a string or None.")
    return texts
