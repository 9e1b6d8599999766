"""Combines values across replicas, and checks that they all asked for the same thing.

Each replica describes what it is doing as a `ReplicaCall`. `check_agreement` compares them: when
replica threads meet, and again when the arrays exist, then with the calls of other processes too.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from combinations.backend import CollectiveCall
from combinations.backend.deadlocks import users_place
from strategies import _nest, _traffic
from strategies._shared_types import ReduceOp
from strategies.runtime import _specs, _tensor
from strategies.runtime._errors import InvalidArgumentError, ReplicaMismatchError
from strategies.runtime._specs import Spec


class ReplicaCall(NamedTuple):
    """What one replica is doing.

    Attributes:
        name: The call, with the arguments that must agree, such as "all_reduce(SUM)".
        value: The specs of its nested value, if it has one.
        free_axis: The axis along which sizes may differ.
    """

    name: str
    value: Any = None
    free_axis: int | None = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        return f"{self.name} of {_nest.outline(self.value, _nest.flatten(self.value))}"

    def _specs(self) -> list[Spec]:
        def free(sizes: list[Any]) -> list[Any]:
            return [
                None if self.free_axis in (i, i - len(sizes)) else n for i, n in enumerate(sizes)
            ]

        return [spec.reshaped(free) for spec in _nest.flatten(self.value) if spec is not None]

    def agrees_with(self, other: ReplicaCall) -> bool:
        return (
            self.name == other.name
            and _nest.outline(self.value) == _nest.outline(other.value)
            and all(map(Spec.allows, self._specs(), other._specs()))
        )


RETURNED = ReplicaCall("returned")
TEST_ENDED = ReplicaCall("reached the end of its test")


def check_agreement(calls: Mapping[int, ReplicaCall]) -> None:
    """Raises an error that shows each replica's call, unless they are all the same."""
    if not all(a.agrees_with(b) for a, b in itertools.pairwise(calls.values())):
        lines = "".join(f"\n  replica {number}: {calls[number]}" for number in sorted(calls))
        error = ReplicaMismatchError(
            f"The replicas disagree:{lines}\nEvery replica must make the same collective calls, "
            "in the same order, on values of the same structure, shape and dtype."
        )
        error.peer_left = any(call is TEST_ENDED for call in calls.values())
        raise error


class Contribution(NamedTuple):
    call: ReplicaCall
    arrays: Sequence[Any] = ()


@dataclasses.dataclass(frozen=True)
class Position:
    """Where a collective stands in a call of `Strategy.run`.

    Attributes:
        function: Names the function that is run. Runs are counted for each function, so that
            workers agree on the count even if some also run functions that the others do not.
        run: How many runs of it came before. None means however many have, when this one runs.
        index: How many collectives came before in this run.
    """

    function: str
    run: int | None
    index: int


class Peers(Protocol):
    """The other processes of a multi-worker strategy."""

    # How many runs of each function have ended here.
    runs: collections.Counter[str]

    def exchange(self, own: list[Contribution], position: Position | None) -> list[Contribution]:
        """Returns every replica's contribution, in replica order, given this process's."""

    def returned(self, position: Position) -> None:
        """Says that the replicas here returned, and so will never reach `position`."""


class Collective(NamedTuple):
    """A way to combine the replicas' arrays.

    Attributes:
        name: What an error calls it.
        op: How to reduce. With None, arrays are joined along `axis`, or else the first is taken.
        axis: The axis to reduce as well, or to join along.
    """

    name: str
    op: ReduceOp | None = None
    axis: int | None = None

    def call(self, specs: Any) -> ReplicaCall:
        settings = [self.op.name] if self.op else []
        settings += [] if self.axis is None else [f"axis={self.axis}"]
        return ReplicaCall(f"{self.name}({', '.join(settings)})", specs, self.axis)

    def combine(self, *arrays: Any) -> Any:
        if self.axis is not None and not -arrays[0].ndim <= self.axis < arrays[0].ndim:
            raise InvalidArgumentError(
                f"{self.name} cannot use axis {self.axis} of a value of shape {arrays[0].shape}."
            )
        if self.op is None:
            return arrays[0] if self.axis is None else np.concatenate(arrays, self.axis)
        if arrays[0].dtype.kind not in "iufc":
            raise InvalidArgumentError(
                f"{self.name} adds numbers, and got {arrays[0].dtype} values. Cast them first."
            )
        count = len(arrays)
        if self.axis is not None:
            count = sum(array.shape[self.axis] for array in arrays)
            arrays = tuple(array.sum(self.axis, array.dtype) for array in arrays)
        # One at a time and in replica order, so that the rounding is always the same.
        total = functools.reduce(np.add, arrays)
        if self.op is ReduceOp.SUM:
            return total
        return total / (total.dtype.type(count) if total.dtype.kind in "fc" else count)

    def result_spec(self, specs: Sequence[Spec], alone: bool) -> Any:
        spec = _specs.infer(self.combine, specs)
        if alone or self.op or self.axis is None:
            return spec
        # How much the other processes will add is not known here.
        return self.call(spec)._specs()[0]

    def apply(
        self, values: Sequence[Any], peers: Peers | None, position: Position | None = None
    ) -> Any:
        """Returns the combination of the local replicas' nested tensors, and the peers'."""
        rows = [_nest.flatten(value) for value in values]
        skeletons = [_nest.pack(value, itertools.repeat(None)) for value in values]
        kernel = functools.partial(self.run, skeletons, peers, position)
        specs = [
            lambda column=column: self.result_spec([x.spec for x in column], peers is None)
            for column in zip(*rows, strict=False)
        ]
        results = _tensor.perform_many(kernel, *itertools.chain(*rows), specs=specs)
        return _nest.pack(values[0], results)

    def run(
        self, skeletons: list[Any], peers: Peers | None, position: Position | None, *leaves: Any
    ) -> list[Any]:
        """Combines the leaves of each local replica in turn, which `skeletons` nest."""
        arrays = map(np.asarray, leaves)
        values = [_nest.pack(skeleton, arrays) for skeleton in skeletons]
        parts = [
            Contribution(self.call(_nest.map_structure(Spec.of, value)), _nest.flatten(value))
            for value in values
        ]
        own = parts[0].arrays
        if peers:
            parts = peers.exchange(parts, position)
        if _traffic.listeners:
            op = "all_reduce" if self.op else "broadcast" if self.axis is None else "all_gather"
            size, place = sum(array.nbytes for array in own), users_place(sys._getframe())
            _traffic.announce(CollectiveCall(op, size, tuple(range(len(parts))), place))
        check_agreement({number: part.call for number, part in enumerate(parts)})
        return [self.combine(*column) for column in zip(*(x.arrays for x in parts), strict=True)]
