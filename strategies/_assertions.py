"""`assert_close`, and the pairing of two nested values that it shares with `TestCase`."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from combinations.backend import arrays
from combinations.backend.arrays import Branch, Leaf

__tracebackhide__ = True

Tolerance = float | Mapping[Any, float] | None

# The default rtol and atol, from the coarsest dtype to the finest. All others must be equal.
_DEFAULTS = {
    "float8": (0.125, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
    "float128": (1e-7, 1e-7),
}
_SPELLINGS = {
    "bf16": "bfloat16",
    **dict.fromkeys(["f16", "fp16"], "float16"),
    **dict.fromkeys(["f32", "fp32"], "float32"),
    **dict.fromkeys(["f64", "fp64"], "float64"),
}
_PYTHON_NUMBERS = {"int": "int64", "float": "float64", "complex": "complex128"}
_MAX_LISTED = 20


@dataclasses.dataclass(frozen=True)
class Pair:
    """The leaves that two values have at one path."""

    path: str
    first: Leaf
    second: Leaf


def at(path: str) -> str:
    return f" at {path}" if path else ""


def pairs(
    first: Any, second: Any, convert: Callable[[list[Any]], Sequence[Any]] | None = None
) -> Iterator[Pair | str]:
    """Yields each pair of leaves of one shape, and a sentence for each place that has none."""
    both = arrays.read({0: first, 1: second}, convert)  # Together, so that a graph runs once.
    assert isinstance(both, Branch)
    return _pairs(both.children[0], both.children[1], "")


def _pairs(first: Leaf | Branch, second: Leaf | Branch, path: str) -> Iterator[Pair | str]:
    for node in (first, second):
        if isinstance(node, Leaf) and node.layout == "parts":
            raise TypeError(
                f"The value{at(path)} has a part on each of its replicas, so it is not one array. "
                "Use strategy.reduce, strategy.gather or strategy.experimental_local_results."
            )
    shapes = _shape(first), _shape(second)
    if None not in shapes and shapes[0] != shapes[1]:
        # NumPy would broadcast, and an empty array would equal any.
        yield f"The shapes differ{at(path)}: {shapes[0]} and {shapes[1]}."
        return
    if isinstance(first, Leaf) and isinstance(second, Leaf):
        yield Pair(path, first, second)
        return
    first, second = _opened(first), _opened(second)
    described = f"{_describe(first)} and {_describe(second)}"
    kinds = {node.kind if isinstance(node, Branch) else "leaf" for node in (first, second)}
    if isinstance(first, Branch) and isinstance(second, Branch) and len(kinds) > 1:
        # A named tuple can stand for an object, as a SparseTensorValue does for a SparseTensor.
        steps = list(first.steps.values())
        if "sequence" in kinds and "mapping" not in kinds and steps == [*second.steps.values()]:
            for step, *both in zip(
                steps, first.children.values(), second.children.values(), strict=True
            ):
                yield from _pairs(both[0], both[1], path + step)
            return
    if isinstance(first, Leaf) or isinstance(second, Leaf) or len(kinds) > 1:
        what = "keys" if "mapping" in kinds else "lengths" if "sequence" in kinds else "types"
        yield f"The {what} differ{at(path)}: {described}."
        return
    if kinds == {"sequence"} and len(first.children) != len(second.children):
        yield f"The lengths differ{at(path)}: {described}."
        return
    for side, own, other in (("first", first, second), ("second", second, first)):
        if extra := [own.steps[key] for key in own.children if key not in other.children]:
            yield f"The keys differ{at(path)}: only the {side} has {', '.join(_some(extra))}."
    for key, child in first.children.items():
        if key in second.children:
            yield from _pairs(child, second.children[key], path + first.steps[key])


def _some(items: list[str]) -> list[str]:
    more = len(items) - _MAX_LISTED
    return [*items[:_MAX_LISTED], f"and {more:,} more"] if more > 0 else items


def _shape(node: Leaf | Branch) -> tuple[int, ...] | None:
    """Returns the shape of a leaf, or of the array that a regular sequence of numbers makes."""
    if isinstance(node, Leaf):
        return tuple(node.arrays[0].shape)
    if node.kind != "sequence":
        return None
    shapes = {
        None if isinstance(child, Leaf) and child.dtype == "object" else _shape(child)
        for child in node.children.values()
    }
    shape = shapes.pop() if len(shapes) == 1 else None
    return None if shape is None else (len(node.children), *shape)


def _opened(node: Leaf | Branch) -> Leaf | Branch:
    """Returns an array as the sequence of its rows, to be compared with another sequence."""
    if isinstance(node, Branch) or not node.arrays[0].ndim:
        return node
    indices = range(len(node.arrays[0]))
    rows = (Leaf([array[i, ...] for array in node.arrays], node.dtype) for i in indices)
    return Branch("sequence", dict(enumerate(rows)), {i: f"[{i}]" for i in indices})


def _describe(node: Leaf | Branch) -> str:
    if isinstance(node, Leaf):
        return f"the value {_element(node.arrays[0], node.dtype, ())}"
    if node.kind in ("mapping", "sequence"):
        return f"a {node.kind} of {len(node.children)}"
    return f"a {node.kind}"


def _element(array: Any, dtype: str, index: tuple[int, ...]) -> str:
    item = array[index]
    if isinstance(item, bytes):
        item = item.decode(errors="backslashreplace")
    text = str(item) if dtype != "object" else repr(item)
    return text if len(text) <= 80 else f"{text[:77]}..."


def without_loss(first: Any, second: Any) -> tuple[Any, Any]:
    """Returns two arrays as Python's numbers, if NumPy would round their integers to compare."""
    for array in (first, second):
        if (
            array.dtype.kind in "iu"
            and max(int(array.max(initial=0)), -int(array.min(initial=0))) > 2**53
        ):
            return first.astype(object), second.astype(object)
    return first, second


def is_exact(pair: Pair) -> bool:
    """Returns whether no tolerance applies, as to text or a random key."""
    return any(
        leaf.dtype.startswith("key<") or leaf.arrays[0].dtype.kind not in "biufc"
        for leaf in (pair.first, pair.second)
    )


def _dtype_name(dtype: Any) -> str:
    """Returns the name of any framework's dtype, or raises TypeError."""
    if not isinstance(dtype, type):
        name = str(getattr(dtype, "name", dtype)).strip().lower().rpartition(".")[2]
        dtype = "float8" if name.startswith("float8") else _SPELLINGS.get(name, name)
    if dtype in ("bfloat16", "float8"):
        return str(dtype)
    name = np.dtype(dtype).name
    return "float8" if name.startswith("float8") else name


def _by_dtype(argument: str, given: Tolerance) -> dict[str | None, float]:
    """Returns the tolerance of each dtype. That under None is for all."""
    if given is None:
        return {}
    table: dict[str | None, float] = {}
    for dtype, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
        if not isinstance(value, numbers.Real) or not 0 <= float(value) <= math.inf:
            raise ValueError(
                f"{argument} holds {value!r}. Give a number, 0 or more, or a mapping from dtypes "
                'to numbers, such as {"bfloat16": 0.05}.'
            )
        try:
            table[None if dtype is None else _dtype_name(dtype)] = float(value)
        except TypeError:
            raise ValueError(
                f"{argument} has the key {dtype!r}, which is no dtype. Give a framework's dtype, "
                'or a name such as "float32".'
            ) from None
    return table


def _coarser_dtype(pair: Pair) -> str:
    names = [
        "float8" if leaf.dtype.startswith("float8") else _PYTHON_NUMBERS.get(leaf.dtype, leaf.dtype)
        for leaf in (pair.first, pair.second)
    ]
    return next((name for name in _DEFAULTS if name in names), names[0])


def _excess(first: Any, second: Any, rtol: float, atol: float, equal_nan: bool) -> Any:
    """Returns how far each element lies past its tolerance: more than 0 if it differs."""
    exact = without_loss(first, second)
    wide = np.result_type(first, second, np.float64)
    first, second = first.astype(wide), second.astype(wide)
    with np.errstate(all="ignore"):
        difference = exact[0] - exact[1] if exact[0].dtype == object else first - second
        distance = np.abs(np.asarray(difference, wide))
        excess = distance - (atol + np.where(second == 0, 0, rtol * np.abs(second)))
    same = (first == second) | (np.isnan(first) & np.isnan(second) & equal_nan)
    return np.where(np.isfinite(first) & np.isfinite(second), excess, np.where(same, 0, np.inf))


def _difference(
    pair: Pair, rtols: dict[str | None, float], atols: dict[str | None, float], equal_nan: bool
) -> str | None:
    """Returns a sentence about the worst element of a pair, if any differs."""
    dtype = _coarser_dtype(pair)
    rtol, atol = _DEFAULTS.get(dtype, (0.0, 0.0))
    rtol, atol = rtols.get(dtype, rtols.get(None, rtol)), atols.get(dtype, atols.get(None, atol))
    if dtype == "bool":
        rtol = atol = 0.0
    firsts, seconds = pair.first.arrays, pair.second.arrays
    copies = [(i, each, seconds[0]) for i, each in enumerate(firsts)]
    copies += [(i, firsts[0], each) for i, each in enumerate(seconds) if i]
    for replica, first, second in copies:
        if is_exact(pair):
            excess, limit = np.asarray(first.astype(object) != second.astype(object), float), ""
        else:
            excess = _excess(first, second, rtol, atol, equal_nan)
            limit = f" (rtol={rtol:g}, atol={atol:g})" if rtol or atol else ""
        if not (count := np.count_nonzero(excess > 0)):
            continue
        index = tuple(map(int, np.unravel_index(np.argmax(excess), excess.shape)))
        actual = _element(first, pair.first.dtype, index)
        expected = _element(second, pair.second.dtype, index)
        where = at(pair.path) + (f" on replica {replica}" if replica else "")
        worst = f"{count:,} of {excess.size:,} elements. The worst, {list(index)}, is "
        advice = " To allow NaN, give equal_nan=True." if actual == expected == "nan" else ""
        return (
            f"The values differ{where}: {worst if index else ''}{actual}, not {expected}{limit}."
            + advice
        )
    return None


def dtype_difference(pair: Pair, check_dtypes: bool = False) -> str | None:
    """Returns a sentence if the dtypes differ. Random keys of two kinds always do."""
    dtypes = [pair.first.dtype, pair.second.dtype]
    kinds = {leaf.arrays[0].dtype.kind.replace("u", "i") for leaf in (pair.first, pair.second)}
    # Python's numbers have no width.
    same = dtypes[0] == dtypes[1] or (len(kinds) == 1 and _PYTHON_NUMBERS.keys() & dtypes)
    if same or not (check_dtypes or all(dtype.startswith("key<") for dtype in dtypes)):
        return None
    return f"The dtypes differ{at(pair.path)}: {dtypes[0]} and {dtypes[1]}."


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    check_dtypes: bool = False,
    equal_nan: bool = False,
) -> None:
    """Asserts that two nested values match, with |actual - expected| <= atol + rtol * |expected|.

        assert_close(model.state_dict(), saved, rtol={torch.bfloat16: 0.05})

    It works under any runner, on any mix of frameworks. Every device's copy of a replicated array
    is checked. A DTensor, or an array that spans processes, is gathered, so each process must call
    this.

    Args:
        actual: Arrays, numbers and text, in mappings, sequences, dataclasses and pytrees.
        expected: The same.
        rtol: A number, or a mapping from dtypes to numbers. By default it follows the coarser
            dtype of each pair of leaves, and integers must be equal.
        atol: The same.
        check_dtypes: Whether each pair of leaves must have one dtype.
        equal_nan: Whether NaN equals NaN.

    Raises:
        AssertionError: With the path and the worst element of each leaf that differs.
    """
    rtols, atols = _by_dtype("rtol", rtol), _by_dtype("atol", atol)
    problems = []
    for pair in pairs(actual, expected):
        if isinstance(pair, str):
            problems.append(pair)
        elif problem := (
            dtype_difference(pair, check_dtypes) or _difference(pair, rtols, atols, equal_nan)
        ):
            problems.append(problem)
    if len(problems) == 1:
        raise AssertionError(problems[0])
    if problems:
        raise AssertionError("\n  ".join([f"{len(problems):,} leaves differ.", *_some(problems)]))
