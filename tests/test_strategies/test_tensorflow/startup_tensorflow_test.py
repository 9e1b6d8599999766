"""What depends on how a process started: virtual CPUs, and the V2 switch."""

from absl.testing import absltest

from tests import frameworks, user_runs

frameworks.check_installed("tensorflow")

HEADER = """
import warnings
import tensorflow as tf
from absl.testing import absltest, parameterized
from combinations import combine, generate
from strategies import strategy_combinations as fixtures

def cpus_of(strategy):
    results = strategy.experimental_local_results(strategy.run(lambda: tf.constant(1.0) + 1))
    return [tf.DeviceSpec.from_string(each.device).device_index for each in results]
"""
EARLY = """
class Case(parameterized.TestCase):
    @generate(combine(strategy=fixtures.mirrored_strategy_with_cpu_1_and_2))
    def test_devices(self, strategy):
        self.assertEqual(cpus_of(strategy), [1, 2])
        self.assertEqual(MADE_AT_IMPORT.assign_add(1).numpy(), 2)

    def test_asking_for_fewer_keeps_them_and_for_more_is_refused(self):
        fixtures.set_virtual_cpus_to_at_least(2)
        self.assertLen(tf.config.list_logical_devices("CPU"), 3)
        with self.assertRaisesRegex(RuntimeError, "started with 3 CPU"):
            fixtures.set_virtual_cpus_to_at_least(4)

class Switch(parameterized.TestCase):
    def setUp(self):
        tf.compat.v1.disable_v2_behavior()

    @generate(combine(tf_api_version=[1, 2], mode=["graph", "eager"]))
    def test_version(self, tf_api_version, mode):
        self.assertEqual(tf_api_version, 1)
        self.assertEqual(tf.executing_eagerly(), mode == "eager")

    @generate(combine(mode="graph", strategy=[
        fixtures.default_strategy, fixtures.one_device_strategy,
        fixtures.mirrored_strategy_with_two_cpus]))
    def test_v1_class(self, strategy):
        self.assertIsInstance(strategy, tf.compat.v1.distribute.Strategy)

    @generate(combine(mode="graph", strategy=fixtures.multi_worker_mirrored_2x1_cpu))
    def test_workers(self, strategy):
        total = strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), axis=None)
        self.assertEqual(total.eval(), 2)

MADE_AT_IMPORT = tf.Variable(1)
if __name__ == "__main__":
    absltest.main()
"""
LATE = """
tf.config.threading.set_intra_op_parallelism_threads(3)
tf.config.set_soft_device_placement(False)
tf.config.optimizer.set_experimental_options({"constant_folding": False})
tf.random.set_seed(7)
first, second = (float(tf.random.uniform([])) for _ in range(2))
tf.random.set_seed(7)

class Case(parameterized.TestCase):
    def setUp(self):
        self.made_in_set_up = tf.Variable(1)

    @generate(combine(strategy=fixtures.mirrored_strategy_with_two_cpus))
    def test_a(self, strategy):
        self.assertEqual([float(tf.random.uniform([])) for _ in range(2)], [first, second])
        self.assertEqual(cpus_of(strategy), [0, 1])
        self.assertEqual(self.made_in_set_up.assign_add(1).numpy(), 2)
        self.assertEqual(tf.config.threading.get_intra_op_parallelism_threads(), 3)
        self.assertFalse(tf.config.get_soft_device_placement())
        self.assertFalse(tf.config.optimizer.get_experimental_options()["constant_folding"])

    @generate(combine(strategy=fixtures.mirrored_strategy_with_cpu_1_and_2))
    def test_b(self, strategy):
        self.assertEqual(cpus_of(strategy), [1, 2])

class Scope(absltest.TestCase):
    def runTest(self):
        with tf.Graph().as_default(), self.assertRaisesRegex(RuntimeError, "cannot restart"):
            fixtures.mirrored_strategy_with_two_cpus.strategy

Scope().debug()
del Scope
warnings.simplefilter("always", RuntimeWarning)
absltest.main()
"""


class StartupTest(absltest.TestCase):
    def test_cpus_are_reserved_early_and_classes_follow_the_switch(self):
        done = user_runs.run(HEADER + EARLY)
        self.assertRegex(done.output, r"Ran 10 tests .*\s+OK \(skipped=2\)")
        self.assertNotIn("restarted", done.output)

    def test_a_late_request_restarts_once_with_a_warning_and_keeps_the_settings(self):
        done = user_runs.run(HEADER + LATE)
        self.assertRegex(done.output, r"Ran 2 tests .*\s+OK\n")
        self.assertEqual(done.output.count("context is restarted"), 1, done.output)
        self.assertIn("set_virtual_cpus_to_at_least(3)", done.output)


if __name__ == "__main__":
    absltest.main()
