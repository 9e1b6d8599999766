"""The embedded runtime's tensors, variables and per-replica values, in either mode."""

from collections.abc import Sequence
from typing import Any

from combinations.backend.arrays import Leaf, Reader
from strategies.runtime import _context, _session
from strategies.runtime._tensor import Tensor
from strategies.runtime._values import PerReplica
from strategies.runtime._variables import MirroredVariable, SyncOnReadVariable


def _tensors(value: Any) -> list[Any]:
    """Returns what each replica of this process holds of `value`."""
    is_mirrored = isinstance(value, MirroredVariable) and not isinstance(value, SyncOnReadVariable)
    if isinstance(value, PerReplica) or (is_mirrored and not _context.current().replica):
        return list(value.values)
    return [value]


class RuntimeReader(Reader):
    def is_array(self, value: Any) -> bool:
        return isinstance(value, Tensor | PerReplica)

    def leaves(self, values: Sequence[Any]) -> Sequence[Leaf]:
        results = _session.evaluate([_tensors(value) for value in values])
        return [
            Leaf(arrays, layout="parts" if isinstance(value, PerReplica) else "copies")
            for value, arrays in zip(values, results, strict=True)
        ]

    def replica(self) -> int | None:
        replica = _context.current().replica
        return replica.index if replica else None


READER = RuntimeReader()
