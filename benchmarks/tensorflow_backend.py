"""One test file, on the TensorFlow backend and on TensorFlow's own machinery."""

from benchmarks.harness import PROGRAM, Contender, Workload

_HEAD = """
import os
import tensorflow as tf
from absl.testing import parameterized
from tensorflow.python.distribute import combinations, multi_process_runner, strategy_combinations

class Case(parameterized.TestCase):
    def skipTest(self, reason):
        self.fail(f"A skip would be timed as a pass: {{reason}}")

    @combinations.generate(combinations.combine(
        strategy=strategy_combinations.{fixture}, n=list(range(int(os.environ["SIZE"])))))
    def test(self, strategy, n):
"""
_ALL_REDUCE = """
        total = strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), axis=None)
        self.assertEqual(float(total), strategy.num_replicas_in_sync)
"""
_COORDINATE = """
        with strategy.scope():
            count = tf.Variable(n)
        coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        result = coordinator.schedule(tf.function(lambda: count.assign_add(1)))
        self.assertEqual(result.fetch(), n + 1)
"""
_MAIN = """
if __name__ == "__main__":
    multi_process_runner.test_main()
"""
# TensorFlow's workers start only from an executable, which is what Bazel makes of a test.
_AS_EXECUTABLE = f"""
import os, pathlib, sys
binary = pathlib.Path("program").absolute()
binary.write_text(f"#!{{sys.executable}}\\n" + pathlib.Path({PROGRAM!r}).read_text())
binary.chmod(0o700)
os.execv(binary, [binary])
"""


def contenders(fixture: str, goal: float, body: str = _ALL_REDUCE) -> tuple[Contender, Contender]:
    """Returns ours and TensorFlow's way to run SIZE cases on the fixture of this name."""
    source = _HEAD.format(fixture=fixture) + body + _MAIN
    return (
        Contender(
            "TensorFlow backend", source, args=["-m", "strategies.tensorflow_compat", PROGRAM]
        ),
        Contender("TensorFlow's own", source, goal, args=["-c", _AS_EXECUTABLE], scales=False),
    )


def _workload(name: str, size: int, ours: Contender, theirs: Contender) -> Workload:
    # Without the garbage collector, as `tensorflow_compat` imports it.
    source = "import gc; gc.disable(); import tensorflow; gc.freeze()"
    floor = Contender("importing TensorFlow", source, scales=False)
    return Workload(name, size, ours, [theirs], floor)


WORKLOADS = [
    _workload(
        "parameter-server cases",
        3,
        *contenders("parameter_server_strategy_3worker_2ps_cpu", 3, _COORDINATE),
    ),
    _workload(
        "all-reduce cases on 4 workers", 50, *contenders("multi_worker_mirrored_4x1_cpu", 1.5)
    ),
]
