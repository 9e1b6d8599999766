"""A file with one case on two processes, against a program that only imports its framework."""

from benchmarks import tensorflow_backend
from benchmarks.harness import PROGRAM, Contender, Workload

# For each backend: its imports, one replica's value, and how many times the floor it may take.
_BACKENDS = {
    "NumPy": ("import numpy", "1.0", 1.5),
    "PyTorch": ("import torch", "torch.tensor(1.0)", 1.3),
    "JAX": ("import jax", "jax.numpy.float32(1)", 1.5),
    "TensorFlow": ("import tensorflow as tf", "tf.constant(1.0)", 1.3),
}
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
# What two workers cost a script with no library: a fork for the server, and two forks of that.
_BARE_FORKS = """
import gc, os
{imports}
from absl.testing import absltest, parameterized

gc.freeze()
server = os.fork()
if server == 0 and os.fork() and os.fork():
    os._exit(any([os.wait()[1], os.wait()[1]]))

class Case(parameterized.TestCase):
    def test(self):
        if server == 0:
            {one}
            os._exit(0)
        self.assertEqual(os.wait()[1], 0)

absltest.main()
"""
# What hosting a session in each worker costs with no library: a second interpreter that starts
# before the framework is imported, and forks two workers.
_BARE_SESSIONS = """
import os, subprocess, sys
SERVER = '''
import gc; gc.disable()
import os, sys, pytest
{imports}
os.environ["IN_WORKER"] = "1"
for _ in range(2):
    if os.fork() == 0:
        os._exit(pytest.main(["-p", "no:combinations", *sys.argv[1:]]))
os._exit(any([os.wait()[1], os.wait()[1]]))
'''
if "IN_WORKER" not in os.environ:
    server = subprocess.Popen([sys.executable, "-c", SERVER, *sys.argv[1:]])
{imports}
def test():
    assert "IN_WORKER" in os.environ or server.wait() == 0
"""


def _workloads(name: str, imports: str, one: str, most: float) -> list[Workload]:
    script = _SCRIPT.format(imports=imports, one=one, workers=2)
    function = _FUNCTION.format(imports=imports, one=one)
    only_imports = f"{imports}\nfrom absl.testing import absltest, parameterized"
    empty_test = f"{imports}\ndef test(): pass"
    bare_forks = _BARE_FORKS.format(imports=imports, one=one)
    bare_sessions = _BARE_SESSIONS.format(imports=imports)
    return [
        Workload(
            f"one case on 2 {name} processes, as a script",
            1,
            Contender(name, script, env=_NO_SKIPS, scales=False),
            [Contender("a test in two bare forks", bare_forks, scales=False)],
            Contender("only the imports", only_imports, goal=1 / most, scales=False),
            warm_up=True,
        ),
        Workload(
            f"one case on 2 {name} processes, under pytest",
            1,
            Contender(name, function, args=_PYTEST, env=_NO_SKIPS, scales=False),
            [
                Contender("a session in two bare forks", bare_sessions, args=_PYTEST, scales=False),
                Contender(
                    "one empty test, without our plugin",
                    empty_test,
                    args=(*_PYTEST, "-p", "no:combinations"),
                    scales=False,
                ),
            ],
            Contender("one empty test", empty_test, goal=1 / most, args=_PYTEST, scales=False),
            warm_up=True,
        ),
    ]


def _many_tensorflow_cases() -> Workload:
    imports, one, _ = _BACKENDS["TensorFlow"]
    script = _SCRIPT.format(imports=imports, one=one, workers=4)
    _, theirs = tensorflow_backend.contenders("multi_worker_mirrored_4x1_cpu", 1.5)
    ours = Contender("TensorFlow backend", script, env=_NO_SKIPS)
    return Workload("all-reduce cases on 4 workers, as a script", 50, ours, [theirs])


WORKLOADS = [
    *(each for name, row in _BACKENDS.items() for each in _workloads(name, *row)),
    _many_tensorflow_cases(),
]
