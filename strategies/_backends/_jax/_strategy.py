"""A strategy on a JAX mesh: `run` is `shard_map`, with the meaning that `pmap` gave it."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from combinations.backend import Topology
from strategies._backends import _native
from strategies._backends._jax import _rows
from strategies._shared_types import ClusterResolver


@dataclasses.dataclass(frozen=True, eq=False)
class PerReplica:
    """One array for each replica, as the rows of an array that is sharded over the mesh."""

    stacked: Any

    # Or NumPy would compare its own array with this as with any object, and find them unequal.
    __array_priority__ = 1000

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if len(self.stacked) > 1:
            raise TypeError(
                f"This value has a part on each of {len(self.stacked)} replicas. Use "
                "strategy.reduce, strategy.gather or strategy.experimental_local_results."
            )
        return np.array(np.asarray(self.stacked)[0], dtype)

    def __float__(self) -> float:
        return float(np.asarray(self))

    # By default an object is true and unequal to all else, and a wrong assertion would pass.
    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __eq__(self, other: Any) -> Any:
        return np.asarray(self) == evaluate(other)

    def __ne__(self, other: Any) -> Any:
        return np.asarray(self) != evaluate(other)


jax.tree_util.register_dataclass(PerReplica, data_fields=["stacked"], meta_fields=[])


# JAX 0.6 has it under another name.
_set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
_NO_MESH = Mesh(np.empty((), object), ())


def _is_per_replica(value: Any) -> bool:
    return isinstance(value, PerReplica)


def _is_tracing() -> bool:
    return isinstance(jax.lax.iota(np.int32, 1), jax.core.Tracer)


def _is_random_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _map(fn: Callable[..., Any], *values: Any) -> Any:
    return jax.tree.map(fn, *values, is_leaf=_is_per_replica)


def evaluate(value: Any) -> Any:
    def to_numpy(leaf: Any) -> Any:
        return np.asarray(leaf) if isinstance(leaf, jax.Array | PerReplica) else leaf

    return _map(to_numpy, value)


class Strategy(_native.Strategy):
    """One replica on each device of a mesh.

    Attributes:
        mesh: The devices of every process, on the fixture's axes.
        axis_name: For `jax.lax.psum` and `PartitionSpec` over all replicas: the name of the
            mesh's axis, or the tuple of names if it has several.
    """

    def __init__(
        self, topology: Topology, devices: Sequence[Any], resolver: ClusterResolver | None = None
    ) -> None:
        names, sizes = zip(*topology.axes.items(), strict=True)
        types = [AxisType.Explicit if x in topology.explicit_axes else AxisType.Auto for x in names]
        self.mesh = Mesh(np.array(devices).reshape(sizes), names, axis_types=tuple(types))
        self.axis_name = names if len(names) > 1 else names[0]
        self._devices = list(devices)
        self._rows = _rows.of(self.mesh)
        self._is_explicit = bool(topology.explicit_axes)
        local = set(self.mesh.local_devices)
        own = [place for place, device in enumerate(devices) if device in local]
        super().__init__(len(devices), own, resolver)

    def __repr__(self) -> str:
        return f"<JAX strategy on {', '.join(map(str, self._devices))}>"

    @contextlib.contextmanager
    def scope(self) -> Iterator["Strategy"]:
        """Makes the mesh the current one, so that new arrays are replicated over it."""
        # JAX refuses a change of mesh while it traces, and then no array has a place yet.
        with contextlib.nullcontext() if _is_tracing() else _set_mesh(self.mesh):
            yield self

    def _spread(self, *local_values: Any) -> PerReplica:
        shapes = [np.shape(value) for value in local_values]
        if len(set(shapes)) > 1:
            raise ValueError(
                f"The replicas' values have the shapes {shapes}, and JAX needs one shape. Pad them."
            )
        if _is_random_key(local_values[0]):
            data = self._spread(*map(jax.random.key_data, local_values)).stacked
            kind = jax.random.key_impl(local_values[0])
            return PerReplica(jax.random.wrap_key_data(data, impl=kind))
        if _is_tracing():
            return PerReplica(self._spread_traced(local_values))
        rows = dict(zip(self._local_ids, np.stack(local_values), strict=True))
        return PerReplica(
            jax.make_array_from_callback(
                (self.num_replicas_in_sync, *shapes[0]),
                NamedSharding(self.mesh, self._rows.split),
                lambda index: rows[index[0].start or 0][None],
            )
        )

    def _spread_traced(self, local_values: Sequence[Any]) -> Any:
        """Traced code cannot take in an array that spans processes, so each replica picks a row."""
        is_alone = len(local_values) == self.num_replicas_in_sync

        def pick() -> Any:
            place = jax.lax.axis_index(self.axis_name) % len(local_values)
            if is_alone or any(isinstance(each, jax.core.Tracer) for each in local_values):
                return jnp.stack(local_values)[place][None]
            # As constants, they would make each process's program another.
            rows = np.stack(local_values)
            rows = rows.astype(jax.dtypes.canonicalize_dtype(rows.dtype))[:, None]
            row = jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype)
            return jax.pure_callback(lambda number: rows[int(number)], row, place)

        return jax.jit(self._rows.on_each_device(pick))()

    def _distribute(self, local_values: list[Any]) -> Any:
        return _map(self._spread, *local_values)

    def _is_on_mesh(self, leaf: Any) -> bool:
        if isinstance(leaf, PerReplica | jax.core.Tracer):
            return True
        return isinstance(leaf, jax.Array) and leaf.sharding.device_set == {*self._devices}

    def _whole(self, array: Any) -> Any:
        """Along explicit axes, `shard_map` does not gather a sharded argument by itself."""
        is_sharded = self._is_explicit and any(jax.typeof(array).sharding.spec)
        return self._rows.replicate(array) if is_sharded else array

    def _as_per_replica(self, leaf: Any) -> PerReplica:
        if isinstance(leaf, PerReplica):
            return leaf
        if self._is_on_mesh(leaf):
            # Each device's own copy. JAX would read one for all, and hide that they differ.
            return PerReplica(self._rows.from_copies(self._whole(leaf)))
        # A value of this process, which need not be that of another.
        return self._spread(*[leaf] * len(self._local_ids))

    def _run(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs), _is_per_replica)
        arrays = {
            place: leaf if self._is_on_mesh(leaf) else self._as_per_replica(leaf)
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, PerReplica | jax.Array | np.ndarray | np.number | np.bool_)
        }

        def call(shares: dict[int, Any]) -> Any:
            own = [shares.get(place, leaf) for place, leaf in enumerate(leaves)]
            own_args, own_kwargs = structure.unflatten(own)
            return fn(*own_args, **own_kwargs)

        # Without the waits, an assertion in a callback would fail unheard unless the test reads a
        # result. A compiled function may have none, so it gets one.
        if _native.in_graph_mode:
            compiled = jax.jit(lambda x: self._on_replicas(lambda y: (call(y), 0), x))
            return jax.block_until_ready(compiled(arrays))[0]
        return jax.block_until_ready(self._on_replicas(call, arrays))

    def _on_replicas(self, call: Callable[[dict[int, Any]], Any], arrays: dict[int, Any]) -> Any:
        """Calls a function of each replica's share of `arrays`, and returns per-replica values.

        `shard_map` splits and joins along a first axis, so only a scalar is given one inside it.
        """
        rows = self._rows
        blocks, specs, scalars_in = {}, {}, set()
        scalars_out: list[bool] = []
        for place, array in arrays.items():
            if not isinstance(array, PerReplica):
                blocks[place], specs[place] = self._whole(array), _rows.WHOLE
            elif array.stacked.ndim == 1:
                blocks[place], specs[place] = array.stacked, rows.split
                scalars_in.add(place)
            else:
                blocks[place], specs[place] = rows.to_blocks(array.stacked), rows.split

        def replica(shares: dict[int, Any]) -> Any:
            shares = {k: _rows.from_row(v) if k in scalars_in else v for k, v in shares.items()}
            leaves, structure = jax.tree.flatten(call(shares))
            leaves = [x if isinstance(x, jax.Array) else jnp.asarray(x) for x in leaves]
            scalars_out[:] = [leaf.ndim == 0 for leaf in leaves]
            leaves = [_rows.as_row(leaf) if leaf.ndim == 0 else leaf for leaf in leaves]
            return structure.unflatten(leaves)

        leaves, structure = jax.tree.flatten(rows.on_each_device(replica, specs)(blocks))
        return structure.unflatten(
            PerReplica(leaf if is_scalar else rows.from_blocks(leaf))
            for leaf, is_scalar in zip(leaves, scalars_out, strict=True)
        )

    def _reduce(self, value: Any, axis: int | None, mean: bool) -> Any:
        def reduce(leaf: Any) -> Any:
            stacked = self._as_per_replica(leaf).stacked
            inner = () if axis is None else (1 + _native.checked_axis(axis, stacked.shape[1:]),)
            return (self._rows.mean if mean else self._rows.sum)(stacked, (0, *inner))

        return _map(reduce, value)

    def gather(self, value: Any, axis: int) -> Any:
        """Returns every replica's nested value, joined along `axis` in replica order."""

        def gather(leaf: Any) -> Any:
            stacked = self._as_per_replica(leaf).stacked
            inner = _native.checked_axis(operator.index(axis), stacked.shape[1:])
            return self._rows.join(stacked, inner)

        return _map(gather, value)

    def _stack(self, value: Any) -> Any:
        return _map(lambda x: self._rows.replicate(self._as_per_replica(x).stacked), value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """Returns the nested value of each replica of this process."""

        def share(device: Any, leaf: Any) -> Any:
            if not isinstance(leaf, PerReplica):
                return leaf
            if isinstance(leaf.stacked, jax.core.Tracer):
                raise TypeError(
                    "experimental_local_results cannot be traced. Call it on what the compiled "
                    "function returns."
                )
            shard = next(x for x in leaf.stacked.addressable_shards if x.device == device)
            with _set_mesh(_NO_MESH):  # In a scope, the result would be meant for the whole mesh.
                return shard.data[0]

        if not any(map(_is_per_replica, jax.tree.leaves(value, _is_per_replica))):
            return (value,)
        devices = [self._devices[place] for place in self._local_ids]
        return tuple(_map(functools.partial(share, device), value) for device in devices)
