"""A file with one case on two processes, against a program that only imports its framework."""

from benchmarks import tensorflow_backend
from benchmarks.harness import PROGRAM, Contender, Workload

# For each backend: its imports, and one replica's value.
_BACKENDS = {
    "NumPy": ("import numpy", "1.0"),
    "PyTorch": ("import torch", "torch.tensor(1.0)"),
    "JAX": ("import jax", "jax.numpy.float32(1)"),
    "TensorFlow": ("import tensorflow as tf", "tf.constant(1.0)"),
}
# How many times its imports a file with one case may take.
_MOST = 2.5
_NO_SKIPS = {"COMBINATIONS_REQUIRE": "backend"}
_PYTEST = ("-m", "pytest", "-q", "-p", "no:cacheprovider", PROGRAM)

_SCRIPT = """
import os
{imports}
from absl.testing import absltest, parameterized
import combinations
from strategies import strategy_combinations

class Case(parameterized.TestCase):
    @combinations.generate(combinations.combine(
        strategy=strategy_combinations.multi_worker_mirrored_{workers}x1_cpu,
        n=list(range(int(os.environ["SIZE"])))))
    def test(self, strategy, n):
        total = strategy.reduce("SUM", strategy.run(lambda: {one}), axis=None)
        self.assertEqual(float(total), {workers})

if __name__ == "__main__":
    absltest.main()
"""
_FUNCTION = """
{imports}
import combinations
from strategies import strategy_combinations

@combinations.generate(
    combinations.combine(strategy=strategy_combinations.multi_worker_mirrored_2x1_cpu))
def test(strategy):
    assert float(strategy.reduce("SUM", strategy.run(lambda: {one}), axis=None)) == 2
"""


def _workloads(name: str, imports: str, one: str) -> list[Workload]:
    script = _SCRIPT.format(imports=imports, one=one, workers=2)
    function = _FUNCTION.format(imports=imports, one=one)
    only_imports = f"{imports}\nfrom absl.testing import absltest, parameterized"
    empty_test = f"{imports}\ndef test(): pass"
    return [
        Workload(
            f"one case on 2 {name} processes, as a script",
            1,
            Contender(name, script, env=_NO_SKIPS, scales=False),
            [],
            Contender("only the imports", only_imports, goal=1 / _MOST, scales=False),
            warm_up=True,
        ),
        Workload(
            f"one case on 2 {name} processes, under pytest",
            1,
            Contender(name, function, args=_PYTEST, env=_NO_SKIPS, scales=False),
            [
                Contender(
                    "one empty test, without our plugin",
                    empty_test,
                    args=(*_PYTEST, "-p", "no:combinations"),
                    scales=False,
                ),
            ],
            Contender("one empty test", empty_test, goal=1 / _MOST, args=_PYTEST, scales=False),
            warm_up=True,
        ),
    ]


def _many_tensorflow_cases() -> Workload:
    imports, one = _BACKENDS["TensorFlow"]
    script = _SCRIPT.format(imports=imports, one=one, workers=4)
    _, theirs = tensorflow_backend.contenders("multi_worker_mirrored_4x1_cpu", 1.0)
    ours = Contender("TensorFlow backend", script, env=_NO_SKIPS)
    return Workload("all-reduce cases on 4 workers, as a script", 50, ours, [theirs])


WORKLOADS = [
    *(each for name, row in _BACKENDS.items() for each in _workloads(name, *row)),
    _many_tensorflow_cases(),
]
