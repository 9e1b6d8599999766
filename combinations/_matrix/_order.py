"""Orders values by what they are, so that every process numbers them alike.

A list that was made from a set, or from a folder's files, has another order in each process.
"""

import functools
import math
import sys
import types
from collections.abc import Iterator

from combinations._matrix import _text

_MAX_DEPTH = 4
_MAX_ITEMS = 100

# Each item is (0, a number) or (1, a text), so any two keys can be compared.
Key = list[tuple[int, float | str]]


def sort_key(value: object, depth: int = _MAX_DEPTH) -> Key:
    """Returns a key that is the same in every process, and tells apart most values."""
    if type(value) is int or (type(value) is float and not math.isnan(value)):
        return [(0, value), (1, type(value).__name__)]
    if _text.is_ndarray(value):
        # Its numbers may be random, and so differ from process to process.
        return [(1, "ndarray"), *((0, size) for size in value.shape)]
    key: Key = [(1, type(value).__qualname__)]
    if isinstance(value, str | bytes):
        return [*key, (1, _text.stable(value))]
    parts = list(_parts(value)) if depth else []
    key += [item for part in parts[:_MAX_ITEMS] for item in sort_key(part, depth - 1)]
    if hasattr(type(value), "dtype") and getattr(value, "shape", None):
        return key  # Another library's array.
    return [*key, (1, _text.without_addresses(_text.stable(value)))]


def _parts(value: object) -> Iterator[object]:
    """Yields what a value was made from, which its text may not show."""
    if type(value) is list or type(value) is tuple:
        yield from value
    elif type(value) is dict:
        yield from value.values()
    elif type(value) is functools.partial:
        yield from (value.func, value.args, value.keywords)
    elif type(value) is types.MethodType:
        yield from (value.__func__, value.__self__)
    elif type(value) is types.FunctionType:
        yield from _function_parts(value)
    elif code := getattr(type(value).__init__, "__code__", None):
        # Only the constructor's arguments: another attribute may be a random id, or the time.
        state = getattr(value, "__dict__", {})
        for name in code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]:
            if name in state or f"_{name}" in state:
                yield state.get(name, state.get(f"_{name}"))


def _function_parts(function: types.FunctionType) -> Iterator[object]:
    code = function.__code__
    yield code.co_firstlineno
    if sys.version_info >= (3, 11):  # Lambdas on one line keep the order that they are written in.
        yield max((column or 0 for *_, column in code.co_positions()), default=0)
    yield from (code.co_code, code.co_consts, code.co_names)
    yield from (function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
