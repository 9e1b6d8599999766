"""JAX's arrays, random keys and pytrees, which include Flax's and optax's states."""

import collections
import contextlib
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from combinations.backend.arrays import Leaf, Noise, Reader, Shard, Trace
from strategies._backends._jax import _internals
from strategies._backends._jax._strategy import PerReplica
from strategies._readers._jax import _callbacks, _noise, _watching

__tracebackhide__ = True


def _gathered(array: Any) -> Any:
    # The user's guards are for the user's code.
    with jax.no_tracing(False), jax.transfer_guard("allow"):
        whole = jax.device_put(array, NamedSharding(array.sharding.mesh, PartitionSpec()))
    return np.asarray(whole.addressable_data(0))


def _copies(array: Any) -> tuple[list[Any], list[tuple[Shard, ...]]]:
    """Returns each copy that this process's devices hold, and which. JAX would read one for all."""
    devices = array.sharding.device_set
    platform = next(iter(devices)).platform
    numbers = {device: number for number, device in enumerate(jax.devices(platform))}
    is_local = array.is_fully_addressable or array.is_fully_replicated
    others = np.empty(array.shape, array.dtype) if is_local else _gathered(array)
    copies, holders = {}, collections.defaultdict(list)
    for shard in sorted(array.addressable_shards, key=lambda each: numbers[each.device]):
        if array.is_fully_replicated:
            copies[shard.replica_id] = np.asarray(shard.data)
        else:
            if shard.replica_id not in copies:
                copies[shard.replica_id] = others.copy()
            copies[shard.replica_id][shard.index] = np.asarray(shard.data)
        bounds = (part.indices(n)[:2] for part, n in zip(shard.index, array.shape, strict=True))
        holders[shard.replica_id].append(Shard(numbers[shard.device], tuple(bounds)))
    return list(copies.values()), [*map(tuple, holders.values())] if len(devices) > 1 else []


def _rows(stacked: Any) -> list[Any]:
    """Returns the row of each replica of this process."""
    shards = {shard.index[0].start or 0: shard.data for shard in stacked.addressable_shards}
    return [row for start in sorted(shards) for row in np.asarray(shards[start])]


def _leaf(value: Any) -> Leaf:
    array = value.stacked if isinstance(value, PerReplica) else value
    if isinstance(array, jax.core.Tracer):
        raise TypeError(
            "A traced value has no contents yet. Return it from the function that jit, shard_map "
            "or strategy.run traces, and check it outside. To record it, give it in a pytree."
        )
    dtype = str(array.dtype)
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    if isinstance(value, PerReplica):
        rows = _rows(array) if isinstance(array, jax.Array) else list(array)
        return Leaf(rows, dtype, "parts" if len(array) > 1 else "copies")
    copies, shards = _copies(array)
    return Leaf(copies, dtype, "copies" if array.is_fully_replicated else "gathered", shards)


def _is_setting(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_is_setting, value))
    return isinstance(value, int | float | str)


class JaxReader(Reader):
    adds_noise = True

    def is_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array | jax.core.Tracer | PerReplica)

    def leaves(self, values: Sequence[Any]) -> Sequence[Leaf]:
        return [_leaf(value) for value in values]

    def children(self, value: Any) -> Mapping[str, Any] | None:
        """Of a pytree's static parts, numbers and text count. Functions, such as `tx`, do not."""
        if jax.tree_util.all_leaves([value]):
            return None
        pairs, structure = jax.tree_util.tree_flatten_with_path(value, lambda x: x is not value)
        children = {jax.tree_util.keystr(path): child for path, child in pairs}
        if dataclasses.is_dataclass(value):
            static = {f".{f.name}": getattr(value, f.name) for f in dataclasses.fields(value)}
        elif any(base.__module__.startswith("flax.") for base in type(value).__mro__):
            static = {}  # There they say how a variable is sharded.
        else:
            static = {"<static>": structure.node_data()[1]}
        return {**{step: x for step, x in static.items() if _is_setting(x)}, **children}

    def noisy(self, noise: Noise) -> contextlib.AbstractContextManager[object]:
        return _noise.added(noise)

    def watches(self) -> bool:
        return "flax" in sys.modules

    def watching(self, trace: Trace) -> contextlib.AbstractContextManager[object]:
        return _watching.watched()

    def defers(self, value: object, label: object) -> bool:
        leaves = jax.tree.leaves(value) if _internals.may_be_tracing() else ()
        is_traced = any(isinstance(each, jax.core.Tracer) for each in leaves)
        if is_traced:
            _callbacks.send(value, label)
        return is_traced

    def deferred(self) -> Sequence[tuple[object, object, int | None]]:
        return _callbacks.received()


READER = JaxReader()
