"""Datasets: lazy sequences of nested values.

A dataset is a `Plan` (in graph mode, a deferred value that gives one) and the specs of its
elements. Since a plan is a value like any other, elements can be datasets too.
"""

from __future__ import annotations

import collections.abc
import dataclasses
import enum
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from strategies import _nest
from strategies._shared_types import choose
from strategies.runtime import (
    _context,
    _pipelines,
    _placement,
    _session,
    _tensor,
    _tracing,
)
from strategies.runtime._iterators import Iterable
from strategies.runtime._specs import Shape, Spec
from strategies.runtime._tensor import Deferred, Tensor


class ExternalStatePolicy(enum.Enum):
    """What `replicate` does about state other than variables, such as random numbers."""

    WARN = 0
    IGNORE = 1
    FAIL = 2


@dataclasses.dataclass(slots=True)
class Options:
    """Settings for `Dataset.with_options`.

    Attributes:
        experimental_external_state_policy: An `ExternalStatePolicy`. Left unset, it is WARN.
    """

    experimental_external_state_policy: ExternalStatePolicy | None = None


@dataclasses.dataclass(frozen=True)
class DatasetSpec:
    """What is known of an element that is itself a dataset."""

    element_spec: Any


def _as_list(*items: Any) -> list[Any]:
    return list(items)


def _normalize(element: Any) -> Any:
    """Makes each part a tensor. Tuples and mappings nest, but a list is one array."""
    if isinstance(element, (tuple, Mapping)):
        return _nest.map_children(_normalize, element)
    if isinstance(element, Dataset):
        return element
    return _tensor.convert(element)


def _spec_of(part: Any) -> Any:
    return DatasetSpec(part._spec) if isinstance(part, Dataset) else part.spec


def _leaves(element: Any) -> list[Any]:
    return [part._plan if isinstance(part, Dataset) else part for part in _nest.flatten(element)]


def _count(value: Any, name: str) -> Any:
    if isinstance(value, Tensor):
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None


def _source(spec: Any, stage: Callable[..., Any], *args: Any) -> Dataset:
    return Dataset(_tensor.perform(_pipelines.plan, stage, *args), spec, _context.current().device)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Column:
    """A value to slice: an array or a list of plans, its length, and the spec of one row."""

    value: Any
    length: int | None
    row: Any

    @classmethod
    def nested(cls, value: Any) -> Any:
        if isinstance(value, (tuple, Mapping)):
            return _nest.map_children(cls.nested, value)
        if isinstance(value, list) and value and all(isinstance(x, Dataset) for x in value):
            row = value[0]._spec
            for dataset in value[1:]:
                row = _nest.map_structure(_common, row, dataset._spec)
            return cls(_tensor.perform(_as_list, *_leaves(value)), len(value), DatasetSpec(row))
        tensor = _normalize(value)
        if isinstance(tensor, Dataset) or tensor.shape == ():
            raise ValueError(f"from_tensor_slices() needs values of rank >= 1, and got {value!r}.")
        return cls(tensor, tensor.shape and tensor.shape[0], tensor.spec.reshaped(lambda n: n[1:]))


def _common(first: Any, second: Any) -> Any:
    if isinstance(first, Spec) and isinstance(second, Spec) and first.dtype == second.dtype:
        return first.common(second)
    if first != second:
        raise TypeError(f"Datasets in one list must have like elements, not {first} and {second}.")
    return first


class Dataset(Iterable):
    """A lazy sequence of nested values. Start with `range`, `from_tensors` or `from_tensor_slices`.

    The functions given to `map` and `flat_map` are traced once, as by `function`.

        pairs = runtime.Dataset.range(6).map(lambda x: (x, x * x)).batch(2)

    Those methods supply the constructor's `plan`, `spec` and `device`. Do not call it yourself.
    """

    _policy: ExternalStatePolicy | None = None

    def __repr__(self) -> str:
        return f"<Dataset of {_nest.outline(self._spec, _nest.flatten(self._spec))}>"

    @property
    def device(self) -> str:
        """Where its elements are computed."""
        return (
            self._device if isinstance(self._plan, Deferred) else _placement.full_name(self._device)
        )

    @staticmethod
    def range(*args: Any, output_type: Any = np.int64, name: str | None = None) -> Dataset:
        """Returns the numbers of `range(stop)` or `range(start, stop[, step])`.

        Args:
            *args: The bounds and the step, as for Python's `range`.
            output_type: The numbers' dtype.
            name: Ignored.
        """
        if not 1 <= len(args) <= 3:
            raise ValueError(f"Dataset.range() takes 1 to 3 arguments, and got {len(args)}.")
        bounds = [_count(arg, "A bound of a range") for arg in args]
        start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
        dtype = np.dtype(output_type)
        return _source(Spec(Shape(), dtype), _pipelines.counted, dtype, start, stop, step)

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """Returns a dataset whose one element is `tensors`.

        Args:
            tensors: An array, or tuples and mappings of arrays. A list is one array.
            name: Ignored.
        """
        element = _normalize(tensors)
        return _source(_nest.map_structure(_spec_of, element), _pipelines.single, *_leaves(element))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """Returns the rows of a nested value, whose parts all have the same length.

        Args:
            tensors: An array, or tuples and mappings of arrays. A list is one array.
            name: Ignored.
        """
        nested = _Column.nested(tensors)
        columns = _nest.flatten(nested)
        lengths = [column.length for column in columns]
        if not columns or len(set(lengths) - {None}) > 1:
            raise ValueError(f"from_tensor_slices() needs values of one length, and got {lengths}.")
        spec = _nest.map_structure(lambda column: column.row, nested)
        return _source(spec, _pipelines.sliced, *(column.value for column in columns))

    def _element(self, leaves: list[Any]) -> Any:
        if isinstance(self._spec, Spec):
            return leaves[0]
        parts = [
            Dataset(leaf, spec.element_spec, self._device)
            if isinstance(spec, DatasetSpec)
            else leaf
            for leaf, spec in zip(leaves, _nest.flatten(self._spec), strict=True)
        ]
        return _nest.pack(self._spec, parts)

    def _derive(self, plan: Any, spec: Any) -> Dataset:
        dataset = Dataset(plan, spec, self._device)
        dataset._policy = self._policy
        return dataset

    def _then(self, spec: Any, stage: Callable[..., Any], *args: Any) -> Dataset:
        return self._derive(_tensor.perform(_pipelines.plan, stage, self._plan, *args), spec)

    def _trace(self, fn: Callable[..., Any]) -> tuple[Any, list[Any]]:
        """Returns what `fn` makes of an element, and the program that does it with its captures."""
        result = None

        def body(leaves: list[Deferred]) -> Sequence[Any]:
            nonlocal result
            element = self._element(leaves)
            returned = fn(*element) if type(element) is tuple else fn(element)
            result = _normalize(tuple(returned) if isinstance(returned, list) else returned)
            return _leaves(result)

        with _context.device(None):  # It runs wherever the dataset does.
            program, captures, graph = _tracing.trace(body, _nest.flatten(self._spec))
        if graph.made_variables:
            raise ValueError("A dataset's function cannot create variables. Create them outside.")
        return result, [program, *captures]

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Applies `map_func` to each element, in order. A tuple arrives as several arguments.

        Args:
            map_func: Makes a new element with NumPy calls. It is traced once.
            num_parallel_calls: Ignored.
            deterministic: Ignored.
            name: Ignored.
        """
        result, program = self._trace(map_func)
        return self._then(_nest.map_structure(_spec_of, result), _pipelines.mapped, *program)

    def flat_map(self, map_func: Callable[..., Dataset], name: str | None = None) -> Dataset:
        """Joins the datasets that `map_func` makes of the elements.

        Args:
            map_func: Makes a dataset of an element. It is traced once.
            name: Ignored.
        """
        result, program = self._trace(map_func)
        if not isinstance(result, Dataset):
            raise TypeError(f"The function of flat_map() must return a Dataset, not {result!r}.")
        return self._then(result._spec, _pipelines.flat_mapped, *program)

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stacks consecutive elements. The last batch may be short, unless it is dropped.

        Args:
            batch_size: How many elements go in a batch.
            drop_remainder: Whether to drop a short last batch.
            num_parallel_calls: Ignored.
            deterministic: Ignored.
            name: Ignored.
        """
        size = _count(batch_size, "batch_size")
        fixed = size if isinstance(size, int) and drop_remainder is True else None
        if not all(isinstance(spec, Spec) for spec in _nest.flatten(self._spec)):
            raise TypeError("Datasets cannot be stacked into a batch. Use flat_map() first.")
        spec = _nest.map_structure(lambda x: x.reshaped(lambda n: [fixed, *n]), self._spec)
        return self._then(spec, _pipelines.batched, size, drop_remainder)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Keeps one element in `num_shards`, starting at `index`.

        Args:
            num_shards: How many shards there are.
            index: Which of them to keep, from 0.
            name: Ignored.
        """
        counts = _count(num_shards, "num_shards"), _count(index, "index")
        return self._then(self._spec, _pipelines.sharded, *counts)

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """Goes through the elements several times.

        Args:
            count: How many times. With None or -1, without end.
            name: Ignored.
        """
        count = -1 if count is None else _count(count, "count")
        return self._then(self._spec, _pipelines.repeated, count)

    def take(self, count: int, name: str | None = None) -> Dataset:
        """Keeps the first elements.

        Args:
            count: How many to keep. With -1, all.
            name: Ignored.
        """
        return self._then(self._spec, _pipelines.taken, _count(count, "count"))

    def with_options(self, options: Options, name: str | None = None) -> Dataset:
        """Sets options for the whole pipeline. Those that are set replace earlier ones.

        Args:
            options: An `Options`.
            name: Ignored.
        """
        dataset = self._derive(self._plan, self._spec)
        if options.experimental_external_state_policy is not None:
            policy = options.experimental_external_state_policy
            dataset._policy = choose(ExternalStatePolicy, policy)
        return dataset

    def options(self) -> Options:
        """Returns the options that `with_options` has set."""
        return Options(self._policy)

    def as_numpy_iterator(self) -> collections.abc.Iterator[Any]:
        """Returns an iterator of the elements as NumPy values. It needs eager mode."""
        return (_session.evaluate(element) for element in self)
