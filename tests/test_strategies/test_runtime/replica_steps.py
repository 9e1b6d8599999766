"""What replicas do in the tests, within a process and across processes."""

import numpy as np

from strategies import runtime


def replica_id():
    return int(runtime.get_replica_context().replica_id_in_sync_group)


def all_reduce(value, op="SUM"):
    return runtime.get_replica_context().all_reduce(op, value)


# What replica 1 does while replica 0 sums two floats, and how the error shows it.
DISAGREEMENTS = {
    "returns": (lambda: None, "returned"),
    "op": (lambda: all_reduce(np.ones(2), "MEAN"), "all_reduce(MEAN) of float64[2]"),
    "shape": (lambda: all_reduce(np.ones(1)), "all_reduce(SUM) of float64[1]"),
    "dtype": (lambda: all_reduce(np.ones(2, "i4")), "all_reduce(SUM) of int32[2]"),
    "structure": (lambda: all_reduce({"a": np.ones(2)}), "all_reduce(SUM) of {'a': float64[2]}"),
    "gather": (
        lambda: runtime.get_replica_context().all_gather(np.ones(2), 0),
        "all_gather(axis=0) of float64[2]",
    ),
}
