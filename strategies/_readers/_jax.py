"""JAX's arrays, random keys and pytrees, which include Flax's and optax's states."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from combinations.backend.arrays import Leaf, Reader
from strategies._backends._jax._strategy import PerReplica

__tracebackhide__ = True


def _copies(array: Any) -> list[Any]:
    """Returns each whole copy that this process's devices hold. JAX would read one for all."""
    if not array.is_fully_addressable and not array.is_fully_replicated:
        array = jax.device_put(array, NamedSharding(array.sharding.mesh, PartitionSpec()))
    if array.is_fully_replicated:
        return [np.asarray(shard.data) for shard in array.addressable_shards]
    copies: dict[int, Any] = {}
    for shard in array.addressable_shards:
        if shard.replica_id not in copies:
            copies[shard.replica_id] = np.empty(array.shape, array.dtype)
        copies[shard.replica_id][shard.index] = np.asarray(shard.data)
    return list(copies.values())


def _rows(stacked: Any) -> list[Any]:
    """Returns the row of each replica of this process."""
    shards = {shard.index[0].start or 0: shard.data for shard in stacked.addressable_shards}
    return [row for start in sorted(shards) for row in np.asarray(shards[start])]


def _leaf(value: Any) -> Leaf:
    array = value.stacked if isinstance(value, PerReplica) else value
    if isinstance(array, jax.core.Tracer):
        raise TypeError(
            "A traced value has no contents yet. Return it from the function that jit, shard_map "
            "or strategy.run traces, and record or check it outside."
        )
    dtype = str(array.dtype)
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    if isinstance(value, PerReplica):
        rows = _rows(array) if isinstance(array, jax.Array) else list(array)
        return Leaf(rows, dtype, "parts" if len(array) > 1 else "copies")
    return Leaf(_copies(array), dtype, "copies" if array.is_fully_replicated else "gathered")


def _is_setting(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_is_setting, value))
    return isinstance(value, int | float | str)


class JaxReader(Reader):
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


READER = JaxReader()
