"""TensorFlow's tensors, variables and distributed values, in either mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from combinations.backend.arrays import Leaf, Reader
from strategies._backends._tensorflow import _evaluation

__tracebackhide__ = True

_distributed = tf.types.experimental.distributed


def _is_in_replica() -> bool:
    return bool(tf.distribute.has_strategy() and tf.distribute.get_replica_context())


def _tensors(value: Any) -> list[Any]:
    """Returns what each replica of this process holds of `value`."""
    is_on_read = getattr(value, "synchronization", None) is tf.VariableSynchronization.ON_READ
    is_mirrored = isinstance(value, _distributed.Mirrored) and not is_on_read
    if isinstance(value, _distributed.PerReplica) or (is_mirrored and not _is_in_replica()):
        return list(value.values)
    return [value]


class TensorFlowReader(Reader):
    def is_array(self, value: Any) -> bool:
        if isinstance(value, tf.SparseTensor | tf.RaggedTensor | tf.experimental.ExtensionType):
            return False
        others = (tf.IndexedSlices, tf.Operation, _distributed.PerReplica, _distributed.Mirrored)
        return bool(tf.is_tensor(value)) or isinstance(value, others)

    def leaves(self, values: Sequence[Any]) -> Sequence[Leaf]:
        if tf.inside_function():
            raise TypeError(
                "A tensor inside a tf.function has no contents yet. Return it from the function, "
                "and record or check it outside."
            )
        results = _evaluation.evaluate([_tensors(value) for value in values])
        return [
            Leaf(arrays, layout="parts" if isinstance(value, _distributed.PerReplica) else "copies")
            for value, arrays in zip(values, results, strict=True)
        ]

    def children(self, value: Any) -> Mapping[str, Any] | None:
        if isinstance(value, tf.SparseTensor):
            return {f".{n}": getattr(value, n) for n in ("indices", "values", "dense_shape")}
        if isinstance(value, tf.RaggedTensor):
            return {".values": value.values, ".row_splits": value.row_splits}
        if isinstance(value, tf.experimental.ExtensionType):
            return {f".{name}": x for name, x in vars(value).items() if not name.startswith("_")}
        if tf.nest.is_nested(value) and not hasattr(value, "__dataclass_fields__"):
            return {f"[{index}]": each for index, each in enumerate(tf.nest.flatten(value))}
        return None

    def replica(self) -> int | None:
        if not _is_in_replica():
            return None
        return int(
            tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group)
        )


READER = TensorFlowReader()
