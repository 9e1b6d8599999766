"""A whole test file, from start to exit: on the NumPy backend, and on TensorFlow's machinery."""

from benchmarks import tensorflow_backend
from benchmarks.harness import Contender, Workload

_FILE = """
import os
from absl.testing import absltest, parameterized
import combinations
from strategies import runtime, strategy_combinations

class Case(parameterized.TestCase):
    @combinations.generate(combinations.combine(
        strategy=strategy_combinations.{fixture}, n=list(range(int(os.environ["SIZE"])))))
    def test(self, strategy, n):
        total = strategy.reduce("SUM", strategy.run(lambda: runtime.constant(1.0)), axis=None)
        self.assertEqual(float(total), {replicas})

if __name__ == "__main__":
    absltest.main()
"""
_FLOOR = Contender(
    "importing NumPy and absl", "import numpy, absl.testing.parameterized", scales=False
)


def _workload(name: str, size: int, fixture: str, replicas: int, goal: float) -> Workload:
    ours = Contender("NumPy backend", _FILE.format(fixture=fixture, replicas=replicas))
    _, theirs = tensorflow_backend.contenders(fixture, goal)
    return Workload(name, size, ours, [theirs], _FLOOR, warm_up=True)


WORKLOADS = [
    _workload("a file on two mirrored CPUs", 1, "mirrored_strategy_with_two_cpus", 2, goal=10),
    _workload(
        "a file of all-reduces on 2 workers", 50, "multi_worker_mirrored_2x1_cpu", 2, goal=12
    ),
    _workload(
        "a file of all-reduces on 4 workers", 50, "multi_worker_mirrored_4x1_cpu", 4, goal=12
    ),
]
