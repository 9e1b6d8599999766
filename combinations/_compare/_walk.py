"""Turns a nested value into a tree of NumPy arrays.

It takes two passes. The first opens the containers and sets each framework's arrays aside. Each
reader then converts all of its arrays in one call, and the second pass puts them in their places.
"""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from typing import Any

import numpy as np

from combinations._compare import _readers
from combinations._compare._tree import Branch, Leaf, Reader

__tracebackhide__ = True

_PLAIN = (np.generic, int, float, complex, str, bytes, range, type(None))
_SEQUENCES = (list, tuple, collections.deque, ValuesView)
_LARGEST_EXACT_FLOAT = 2**53
_MAX_DEPTH = 100


@dataclasses.dataclass(eq=False)
class _Pending:
    """A value that waits for its reader."""

    value: Any
    leaf: Any = None


def walk(value: Any, convert: Callable[[list[Any]], Sequence[Any]] | None = None) -> Leaf | Branch:
    """Does what `_api.read` says, but leaves bfloat16 as its bits, which take half the memory."""
    pending: dict[Reader | None, list[_Pending]] = collections.defaultdict(list)
    outline = _open(value, pending, 0)
    for reader, items in pending.items():
        values = [item.value for item in items]
        if reader is not None:
            leaves = reader.leaves(values)
        else:
            leaves = [Leaf([each]) for each in (convert(values) if convert else values)]
        for item, leaf in zip(items, leaves, strict=True):
            item.leaf = leaf
    return _map(outline, lambda end: _normalized(end.leaf if isinstance(end, _Pending) else end))


def _map(node: Any, function: Callable[[Any], Leaf]) -> Leaf | Branch:
    if not isinstance(node, Branch):
        return function(node)
    children = {key: _map(child, function) for key, child in node.children.items()}
    return Branch(node.kind, children, node.steps)


def _open(value: Any, pending: dict[Reader | None, list[_Pending]], depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise ValueError(
            f"A {type(value).__name__} holds itself, or lies more than {_MAX_DEPTH} levels deep. "
            "Give only the parts that are to be compared."
        )

    def branch(kind: str, children: Mapping[Any, Any], steps: dict[Any, str]) -> Branch:
        return Branch(kind, {k: _open(v, pending, depth + 1) for k, v in children.items()}, steps)

    def set_aside(reader: Reader | None) -> _Pending:
        pending[reader].append(_Pending(value))
        return pending[reader][-1]

    def of_object(children: Mapping[str, Any]) -> Branch:
        return branch(type(value).__name__, children, {step: step for step in children})

    if isinstance(value, np.ndarray) and _holds_objects(value):
        return _open(value.tolist(), pending, depth + 1)
    if isinstance(value, (np.ndarray, *_PLAIN)):
        return Leaf([value])
    if isinstance(value, Mapping):
        return branch("mapping", value, {key: _key_step(key) for key in value})
    if isinstance(value, _SEQUENCES):
        if numbers := _of_numbers(value):
            return numbers
        names = getattr(value, "_fields", None)
        steps = {i: f".{names[i]}" if names else f"[{i}]" for i in range(len(value))}
        return branch("sequence", dict(enumerate(value)), steps)
    # An array of one framework may be a container to another, so arrays come first.
    for reader in _readers.in_use(type(value).__module__):
        if reader.is_array(value):
            return set_aside(reader)
    for reader in _readers.in_use(type(value).__module__):
        if (children := reader.children(value)) is not None:
            return of_object(children)
    if dataclasses.is_dataclass(type(value)) and not hasattr(value, "__array__"):
        compared = [field.name for field in dataclasses.fields(value) if field.compare]
        return of_object({f".{name}": getattr(value, name) for name in compared})
    return set_aside(None)


def _key_step(key: object) -> str:
    return f"[{key.item() if isinstance(key, np.generic) else key!r}]"


def _holds_objects(array: Any) -> bool:
    """Returns whether an array is really a container, as one of ragged rows is."""
    return array.dtype == object and not all(isinstance(item, _PLAIN) for item in array.flat)


def _of_numbers(value: Any) -> Leaf | None:
    """Returns regularly nested numbers as one array, unless that would change any of them."""
    if hasattr(value, "_fields"):
        return None
    rows, outer = [value], set[int]()
    while True:
        if len(set(map(len, rows))) > 1 or not outer.isdisjoint(map(id, rows)):
            return None  # It is ragged, or holds itself.
        outer.update(map(id, rows))
        items = list(itertools.chain.from_iterable(rows))
        kinds = set(map(type, items))
        if not kinds or not kinds <= {list, tuple}:
            break
        rows = items
    # A tuple of a count and a loss is two values, and the count must not take on a tolerance.
    is_series = kinds == {int, float} and not isinstance(rows[0], tuple)
    is_numeric = all(issubclass(kind, np.number | np.bool_) for kind in kinds)
    if not is_series and (len(kinds) > 1 or not (is_numeric or kinds <= {bool, int, float})):
        return None
    if int in kinds and any(type(x) is int and abs(x) > _LARGEST_EXACT_FLOAT for x in items):
        return None
    name = "float" if float in kinds else "int" if int in kinds else ""
    return Leaf([np.array(list(value))], name)


def _normalized(leaf: Leaf) -> Leaf:
    """Returns a leaf with a dtype, whose arrays are of NumPy's own dtypes."""
    first = leaf.arrays[0]
    arrays = [_as_array(each) for each in leaf.arrays]
    is_python_number = type(first) in (int, float, complex)
    dtype = leaf.dtype or (type(first).__name__ if is_python_number else arrays[0].dtype.name)
    return dataclasses.replace(leaf, arrays=tuple(map(_in_numpy_dtype, arrays)), dtype=dtype)


def _as_array(value: object) -> Any:
    # NumPy's own kinds of text drop trailing zero bytes.
    array = np.asarray(value, object if isinstance(value, str | bytes) else None)
    if array.dtype.kind not in "OSU":
        return array
    # Frameworks hand text back as bytes.
    encoded = array.astype(object)
    for index, item in np.ndenumerate(encoded):
        if isinstance(item, str):
            encoded[index] = item.encode(errors="surrogatepass")
    return encoded


def _in_numpy_dtype(array: Any) -> Any:
    """Replaces the dtypes of `ml_dtypes`, which another process may not have."""
    name = array.dtype.name
    if name == "bfloat16":
        return array.view(np.uint16)
    if array.dtype.type.__module__.startswith("ml_dtypes"):
        return array.astype(np.int8 if "int" in name else np.float32)
    return array


def widen(array: Any, dtype: str) -> Any:
    """Returns the bits of bfloat16 numbers as float32 numbers, and any other array as it is."""
    if dtype != "bfloat16" or array.dtype != np.uint16:
        return array
    wide = array.astype(np.uint32)
    wide <<= np.uint32(16)
    return wide.view(np.float32)


def widened(tree: Leaf | Branch) -> Leaf | Branch:
    def of_leaf(leaf: Leaf) -> Leaf:
        return dataclasses.replace(leaf, arrays=[widen(each, leaf.dtype) for each in leaf.arrays])

    return _map(tree, of_leaf)


def flatten(tree: Leaf | Branch, path: str = "") -> Iterator[tuple[str, Leaf]]:
    """Yields each leaf with its path."""
    if isinstance(tree, Leaf):
        yield path, tree
    else:
        for key, child in tree.children.items():
            yield from flatten(child, path + tree.steps[key])
