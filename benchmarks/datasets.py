"""Iterates a `map` pipeline of scalars in eager mode."""

from benchmarks.harness import Contender, Workload

_LOOP = """
import os, time
{imports}

size = int(os.environ["SIZE"])
dataset = {dataset}
start = time.perf_counter()
for count, element in enumerate(dataset, 1):
    pass
print("seconds:", time.perf_counter() - start)
assert (count, int(element)) == (size, 2 * size - 1)
"""
_PIPELINE = "Dataset.range(size).map(lambda x: x * 2 + 1)"

WORKLOADS = [
    Workload(
        "Iterate a map pipeline",
        100_000,
        Contender(
            "embedded runtime",
            _LOOP.format(imports="from strategies.runtime import Dataset", dataset=_PIPELINE),
        ),
        [
            Contender(
                "TensorFlow",
                _LOOP.format(imports="import tensorflow as tf", dataset=f"tf.data.{_PIPELINE}"),
                goal=1,
                scales=False,
            )
        ],
        floor=Contender(
            "a generator of NumPy scalars",
            _LOOP.format(
                imports="import numpy as np", dataset="(np.int64(x) * 2 + 1 for x in range(size))"
            ),
        ),
    )
]
