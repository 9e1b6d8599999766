"""Brings traced values out of compiled code, in the order of the program.

Only an unordered callback works under all of `jit`, `grad`, `scan`, `vmap` and `shard_map`, and XLA
runs those in any order. So each is numbered as it is traced, and they are sorted when read.
"""

import collections
import itertools
from typing import NamedTuple

import jax
import numpy as np


class _Arrival(NamedTuple):
    program: int
    number: int
    replica: int | None
    label: object
    value: object


_sent = 0
_arrivals: list[_Arrival] = []
# It changes whenever compiled code has run, so the callbacks of one program share a value.
_program = 0


def send(value: object, label: object) -> None:
    """Has `value` arrive each time that the code being traced runs, from each of its shards."""
    global _sent
    jax.effects_barrier()
    _sent += 1
    program, number = _program, _sent

    def arrive(value: object, replica: int | None) -> None:
        global _program
        _program += 1
        own = jax.tree.map(lambda x: x if _is_key(x) else np.array(x), value)
        _arrivals.append(
            _Arrival(program, number, replica if replica is None else int(replica), label, own)
        )

    axes = jax.sharding.get_abstract_mesh().manual_axes
    jax.debug.callback(arrive, value, jax.lax.axis_index(axes) if axes else None)


def _is_key(array: jax.Array) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def received() -> list[tuple[object, object, int | None]]:
    """Waits for compiled code, and returns the label, the value and the replica of what it sent."""
    if _sent:
        jax.effects_barrier()
    by_replica = collections.defaultdict(list)
    while _arrivals:
        by_replica[_arrivals[0].replica].append(_arrivals.pop(0))
    ordered: list[_Arrival] = []
    for own in by_replica.values():
        for _, of_program in itertools.groupby(own, lambda each: each.program):
            calls = collections.defaultdict(list)
            for each in of_program:
                calls[each.number].append(each)
            # Neighbours that ran equally often are in one loop, and so took turns.
            for _, loop in itertools.groupby((calls[number] for number in sorted(calls)), len):
                ordered += itertools.chain(*zip(*loop, strict=True))
    return [(each.label, each.value, each.replica) for each in ordered]
