"""Plain data: what can be copied to a worker and mean the same there, and be copied back."""

import copy
import dataclasses
import datetime
import enum
import numbers
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

_ATOMS = (type(None), str, bytes, range, numbers.Number, enum.Enum, os.PathLike)
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
CONTAINERS = (list, dict, set)
_ABSENT = object()


def is_plain(value: Any) -> bool:
    try:
        return _is_plain(value)
    except RecursionError:
        return False


def _is_plain(value: Any) -> bool:
    kind = type(value)  # `isinstance` would believe a mock's spec.
    if issubclass(kind, (*_ATOMS, *_TIMES, bytearray)):
        return kind.__module__ not in ("unittest.mock", "mock.mock")
    if issubclass(kind, Mapping):
        return _is_plain(list(value.items()))
    if issubclass(kind, list | tuple | set | frozenset):
        return all(map(_is_plain, value))
    if dataclasses.is_dataclass(kind):
        return all(_is_plain(getattr(value, f.name, None)) for f in dataclasses.fields(kind))
    return hasattr(kind, "__array__")


class _Slots(MutableMapping[str, Any]):
    """The fields of a dataclass that has no `__dict__`."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        if name not in iter(self):
            raise KeyError(name)
        return getattr(self._owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        object.__delattr__(self._owner, name)

    def __iter__(self) -> Iterator[str]:
        return (f.name for f in dataclasses.fields(self._owner) if hasattr(self._owner, f.name))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _fields(value: Any) -> MutableMapping[Any, Any] | None:
    """Returns what holds a mapping's items or a dataclass's fields."""
    kind = type(value)
    if issubclass(kind, MutableMapping):
        return value  # type: ignore[no-any-return]
    if dataclasses.is_dataclass(kind):
        return vars(value) if hasattr(value, "__dict__") else _Slots(value)
    return None


def _is_record(value: Any) -> bool:
    return type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make"))


def _like(model: Any, items: Iterable[Any]) -> Any:
    """Returns a list or a tuple of the model's type, which may be a named tuple."""
    return getattr(model, "_make", type(model))(items)


def is_array(value: Any) -> bool:
    """Returns whether a value is a NumPy array or a PyTorch tensor that can be written to."""
    if type(value).__name__ == "ndarray":
        return bool(value.flags.writeable)
    return _is_tensor(value) and str(value.layout) == "torch.strided" and value.is_contiguous()


def _is_tensor(value: Any) -> bool:
    kind = type(value)
    return kind.__name__ in ("Tensor", "Parameter") and kind.__module__.split(".")[0] == "torch"


def can_change(value: Any) -> bool:
    """Returns whether a value holds a list, a dict or a set, which a test might add to."""
    if isinstance(value, tuple):
        return any(map(can_change, value))
    return isinstance(value, (*CONTAINERS, bytearray)) or _fields(value) is not None


def holds_an_array(value: Any) -> bool:
    return any(map(holds_an_array, value)) if isinstance(value, tuple) else is_array(value)


def shares_a_container(value: Any, others: Sequence[Any]) -> bool:
    """Returns whether a change to `value` could show in another of these values."""
    theirs = {each for other in filter(is_plain, others) for each in _container_ids(other)}
    return bool(theirs) and not theirs.isdisjoint(_container_ids(value))


def _container_ids(value: Any) -> Iterator[int]:
    fields = _fields(value)
    if fields is not None or isinstance(value, list | set):
        yield id(value)
    for part in fields.values() if fields else value if isinstance(value, list | tuple) else ():
        yield from _container_ids(part)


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


def overwritten(own: Any, wanted: Any) -> Any:
    """Returns `wanted`, in the containers of `own` where possible, which others may refer to."""
    if type(own) is not type(wanted):
        return wanted
    ours, theirs = _fields(own), _fields(wanted)
    if ours is not None and theirs is not None:
        items = {key: overwritten(ours.get(key), value) for key, value in theirs.items()}
        # Only what differs is touched, since a configuration object may be locked.
        is_in_order = list(ours) == list(items)[: len(ours)]
        for key in () if is_in_order else list(ours):
            del ours[key]
        for key, value in items.items():
            if key not in ours or (ours[key] is not value and not are_equal(ours[key], value)):
                ours[key] = value
    elif isinstance(own, bytearray):
        own[:] = wanted
    elif isinstance(own, list):
        own[:] = [*map(overwritten, own, wanted), *wanted[len(own) :]]
    elif isinstance(own, set):
        own.clear()
        own.update(wanted)
    elif _is_record(own) and len(own) == len(wanted):
        return _like(own, map(overwritten, own, wanted))
    elif not are_equal(own, wanted):
        if not is_array(own) or (own.shape, own.dtype) != (wanted.shape, wanted.dtype):
            return wanted
        if _is_tensor(own):
            own.data.copy_(wanted.data)  # Autograd must not see it.
        else:
            own[...] = wanted
    return own


def merged(original: Any, copies: Sequence[Any]) -> Any:
    """Returns a value with the changes that workers made to their copies of it.

    What all of them did is done once, as in one process. Otherwise each one's additions are kept.
    Where they set one thing to different values, the first wins. The copies are used up.
    """
    changed = [each for each in copies if not are_equal(each, original)]
    if all(are_equal(each, changed[0]) for each in changed[1:]):
        return changed[0] if changed else original
    if any(type(each) is not type(original) for each in changed):
        return changed[0]
    before = _fields(original)
    if before is not None:
        afters: list[Any] = list(map(_fields, changed))
        first = afters[0]
        for key in {key: None for each in afters for key in each}:
            values = [each[key] for each in afters if key in each]
            empty = type(values[0])() if type(values[0]) in CONTAINERS else None
            if key in before and len(values) < len(afters):  # One of them has removed it.
                first.pop(key, None)
            else:
                first[key] = merged(before.get(key, empty), values)
    elif isinstance(original, list):
        start = len(original)
        for each in changed[1:]:
            if are_equal(each[:start], original[:]):
                changed[0] += each[start:]
            elif len(each) == len(changed[0]) == start:
                columns = zip(original, changed[0], each, strict=True)
                changed[0][:] = [merged(old, new) for old, *new in columns]
            else:
                known = [*original, *changed[0]]
                changed[0] += [new for new in each if not any(are_equal(new, k) for k in known)]
    elif isinstance(original, set):
        return set.intersection(*changed) | (set.union(*changed) - original)
    elif _is_record(original) and all(len(each) == len(original) for each in changed):
        columns = zip(original, *changed, strict=True)
        return _like(original, (merged(old, new) for old, *new in columns))
    return changed[0]


def favouring(whole: Any, original: Any, own: Any, assigned: Collection[Any]) -> Any:
    """Returns what `merged` gave, with one worker's value wherever that worker set one.

    Args:
        whole: What `merged` gave.
        original: The value before any changed it.
        own: That worker's copy.
        assigned: Keys that it is known to have set, if only to the value that they had.
    """

    def part(key: Any, ours: Any, before: Any, theirs: Any) -> Any:
        return theirs if key in assigned else favouring(ours, before, theirs, assigned)

    ours, theirs = _fields(whole), _fields(own)
    if type(whole) is type(own) and ours is not None and theirs is not None:
        whole = copy.copy(whole) if isinstance(whole, dict) else copy.deepcopy(whole)
        parts: Any = _fields(whole)
        for key in ours.keys() & theirs.keys():
            before = (_fields(original) or {}).get(key, _ABSENT)
            parts[key] = part(key, ours[key], before, theirs[key])
        return whole
    if type(whole) is type(own) is type(original) and (type(own) is list or _is_record(own)):
        if len(own) == len(original) == len(whole):
            return _like(own, map(part, range(len(own)), whole, original, own))
        if type(own) is list and are_equal(own[: len(original)], original):
            return whole  # It only added to the list.
        if type(own) is list:
            known = [*original, *own]
            return own + [new for new in whole if not any(are_equal(new, k) for k in known)]
    elif type(whole) is type(own) and isinstance(own, list | set):
        return whole
    return whole if are_equal(own, original) else own
