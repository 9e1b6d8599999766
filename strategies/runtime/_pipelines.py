"""What datasets do when they run. Here an element is a flat list of arrays and plans."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from strategies.runtime import _resources
from strategies.runtime._errors import InvalidArgumentError
from strategies.runtime._program import Program
from strategies.runtime._resources import Resource, Stateful

Element = list[Any]
Elements = Iterator[Element]


class Plan(Stateful):
    """A dataset as a value: a stage below, and its arguments. It pickles, and can be reread."""

    def __init__(self, stage: Callable[..., Elements], *args: Any) -> None:
        self._stage = stage
        self._args = args

    def __iter__(self) -> Elements:
        return self._stage(*self._args)

    @property
    def resources(self) -> frozenset[Resource]:
        return _resources.resources_in(self._args)


class CopiedPlan(Plan):
    """A plan that uses its own copies of its resources, made now for `device`."""

    def __init__(self, source: Plan, device: str) -> None:
        self._copies = {resource.key: resource.copy_to(device) for resource in source.resources}
        super().__init__(_with_copies, source, self._copies)

    @property
    def resources(self) -> frozenset[Resource]:
        return frozenset(self._copies.values())


def _with_copies(source: Plan, own: Mapping[str, Resource]) -> Elements:
    elements = iter(source)
    while True:
        # Through in_use(), since these copies may have been copied in their turn.
        latest = {key: copy.in_use() for key, copy in own.items()}
        token = _resources.copies.set({**_resources.copies.get(), **latest})
        try:
            element = next(elements, None)
        finally:
            _resources.copies.reset(token)
        if element is None:
            return
        yield element


def counted(dtype: np.dtype[Any], start: Any, stop: Any, step: Any) -> Elements:
    return ([dtype.type(number)] for number in range(start, stop, step))


def single(*leaves: Any) -> Elements:
    yield list(leaves)


def sliced(*columns: Any) -> Elements:
    if len(set(map(len, columns))) > 1:
        raise InvalidArgumentError(f"Cannot slice values of lengths {list(map(len, columns))}.")
    return map(list, zip(*columns, strict=True))


def mapped(source: Plan, program: Program, *captures: Any) -> Elements:
    def apply(element: Element) -> Element:
        try:
            return program.run(*element, *captures)
        except StopIteration as error:  # It would pass for the end of the dataset.
            raise RuntimeError("A dataset's function raised StopIteration.") from error

    return map(apply, source)


def flat_mapped(source: Plan, program: Program, *captures: Any) -> Elements:
    return itertools.chain.from_iterable(plan for (plan,) in mapped(source, program, *captures))


def _stack(column: Iterable[Any]) -> Any:
    arrays = [np.asarray(x, object if type(x) is bytes else None) for x in column]
    shapes = {array.shape for array in arrays}
    if len(shapes) > 1:
        raise InvalidArgumentError(f"Cannot batch tensors with different shapes: {sorted(shapes)}.")
    return np.stack(arrays)


def batched(source: Plan, size: Any, drop_remainder: Any) -> Elements:
    elements = iter(source)
    while rows := list(itertools.islice(elements, int(size))):
        if len(rows) == size or not drop_remainder:
            yield [_stack(column) for column in zip(*rows, strict=True)]


def sharded(source: Plan, count: Any, index: Any) -> Elements:
    return itertools.islice(source, int(index), None, int(count))


def repeated(source: Plan, count: Any) -> Elements:
    for _ in itertools.count() if count < 0 else range(count):
        is_empty = True
        for element in source:
            is_empty = False
            yield element
        if is_empty:
            return


def taken(source: Plan, count: Any) -> Elements:
    return itertools.islice(source, None if count < 0 else int(count))


def _complaint(stage: Callable[..., Elements], args: tuple[Any, ...]) -> str | None:
    if stage is counted and args[3] == 0:
        return "The step of a range must be a non-zero integer."
    if stage is batched and args[1] < 1:
        return f"Batch size must be greater than zero, not {args[1]}."
    if stage is sharded and not 0 <= args[2] < args[1]:
        return f"A shard's index must be from 0 to num_shards - 1. Got {args[2]} of {args[1]}."
    return None


def plan(stage: Callable[..., Elements], *args: Any) -> Plan:
    """Returns a plan, once its arguments have passed the checks."""
    if complaint := _complaint(stage, args):
        raise InvalidArgumentError(complaint)
    return Plan(stage, *args)
