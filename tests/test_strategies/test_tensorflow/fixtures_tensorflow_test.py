"""The fixtures that live in one process: real classes, modes, optimizers and values."""

import os
from unittest import mock

import numpy as np
from absl.testing import absltest, parameterized

import combinations
from combinations import combine, generate
from strategies import strategy_combinations as fixtures
from strategies import test_util
from tests import frameworks, suites

tf = frameworks.need("tensorflow")
tf_keras = frameworks.need("tf_keras")

ONE_DEVICE, MIRRORED = tf.distribute.OneDeviceStrategy, tf.distribute.MirroredStrategy
CENTRAL = tf.distribute.experimental.CentralStorageStrategy
# Each fixture's class, and the CPU of each replica. GPUs are simulated.
LOCAL = {
    fixtures.one_device_strategy: (ONE_DEVICE, [0]),
    fixtures.one_device_strategy_gpu: (ONE_DEVICE, [0]),
    fixtures.mirrored_strategy_with_one_cpu: (MIRRORED, [0]),
    fixtures.mirrored_strategy_with_two_cpus: (MIRRORED, [0, 1]),
    fixtures.mirrored_strategy_with_cpu_1_and_2: (MIRRORED, [1, 2]),
    fixtures.mirrored_strategy_with_one_gpu: (MIRRORED, [0]),
    fixtures.mirrored_strategy_with_gpu_and_cpu: (MIRRORED, [0, 1]),
    fixtures.mirrored_strategy_with_two_gpus: (MIRRORED, [0, 1]),
    fixtures.mirrored_strategy_with_two_gpus_no_merge_call: (MIRRORED, [0, 1]),
    fixtures.central_storage_strategy_with_two_gpus: (CENTRAL, [0, 1]),
    fixtures.central_storage_strategy_with_gpu_and_cpu: (CENTRAL, [0, 1]),
}
OPTIMIZERS = [getattr(fixtures, name) for name in fixtures.__all__ if "_optimizer_" in name]


class StrategyTest(test_util.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.enter_context(mock.patch.dict(os.environ, COMBINATIONS_SIMULATE="1"))

    @generate(
        combinations.times(
            [{"strategy": key, "kind": kind, "cpus": cpus} for key, (kind, cpus) in LOCAL.items()],
            combine(mode=["graph", "eager"]),
        )
    )
    def test_class_devices_and_a_step(self, strategy, kind, cpus):
        if tf.config.list_physical_devices("GPU"):
            self.skipTest("The devices listed are those of a machine with no GPU.")
        self.assertIs(type(strategy), kind)
        specs = map(tf.DeviceSpec.from_string, strategy.extended.worker_devices)
        self.assertEqual(
            [(s.device_type, s.device_index) for s in specs], [("CPU", n) for n in cpus]
        )
        rows = strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant([1.0, 2.0]) + 2 * context.replica_id_in_sync_group
        )
        squares = strategy.run(tf.square, args=(rows,))
        expected = np.arange(1, 2 * len(cpus) + 1) ** 2
        self.assertAllClose(strategy.reduce("MEAN", squares, axis=0), expected.mean())
        self.assertAllEqual(test_util.gather(strategy, squares), expected.reshape(-1, 2))

    @generate(combine(strategy=fixtures.default_strategy))
    def test_the_default_is_tensorflows(self, strategy):
        self.assertIs(strategy, tf.distribute.get_strategy())

    @generate(combine(strategy=fixtures.one_device_strategy_on_worker_1))
    def test_a_remote_device_needs_no_cluster(self, strategy):
        self.assertEqual(
            strategy.extended.worker_devices, ("/job:worker/replica:0/task:1/device:CPU:0",)
        )

    def test_a_missing_gpu_skips_unless_simulated(self):
        class Case(parameterized.TestCase):
            @generate(combine(required_gpus=64) + combine(s=fixtures.tpu_strategy))
            def test(self, **kwargs):
                self.fail("It ran.")

        for simulate in (0, 1):
            outcome = suites.run(Case, backend="tensorflow", simulate=simulate)
            self.assertEqual(outcome.counts, {"skipped": 2}, outcome.text)


class ModeTest(test_util.TestCase):
    @generate(combine(mode=["graph", "eager"]))
    def test_mode_and_evaluate(self, mode):
        self.assertEqual(tf.executing_eagerly(), mode == "eager")
        count = tf.Variable(1)
        self.evaluate(count.initializer)
        self.evaluate(count.assign_add(2))
        sparse, ragged = tf.sparse.from_dense([0, 4]), tf.ragged.constant([[1], [2, 3]])
        values = self.evaluate({"count": count, "other": [sparse, ragged, "text", None]})
        self.assertEqual(values["count"], 3)
        self.assertEqual(values["other"][0].values.tolist(), [4])
        self.assertEqual(values["other"][1].to_list(), [[1], [2, 3]])
        self.assertEqual(values["other"][2:], ["text", None])

    @generate(combine(mode="graph"))
    def test_a_graph_runs_once_for_one_evaluate(self):
        noise = tf.random.uniform([])
        self.assertAllEqual(noise, noise * 1)

    @generate(combine(function=combinations.tf_function))
    def test_tf_function(self, function):
        traced = function(tf.executing_eagerly)
        self.assertIs(type(traced), type(tf.function(abs)))
        self.assertFalse(traced())


class OptimizerTest(test_util.TestCase):
    @generate(combine(optimizer_fn=OPTIMIZERS))
    def test_each_is_the_real_one_and_descends(self, optimizer_fn):
        optimizer, label = optimizer_fn(), repr(optimizer_fn).lower()
        is_v1 = label.endswith("v1")
        home = tf.compat.v1.train if is_v1 else tf_keras.optimizers.legacy
        name = type(optimizer).__name__
        self.assertIs(type(optimizer), getattr(home, name))
        algorithm = name.lower().removesuffix("optimizer").replace("sgd", "gradientdescent")
        self.assertEqual(algorithm, label[:-2].removesuffix("keras"))
        weight = tf.Variable(1.0)
        optimizer.apply_gradients([(tf.constant(1.0), weight)])
        self.assertLess(weight.numpy(), 1)

    def test_settings_and_overrides(self):
        adam = fixtures.adam_optimizer_keras_v2_fn
        for optimizer, expected in ((adam(), (0.001, 1)), (adam(0.5, epsilon=2), (0.5, 2))):
            config = optimizer.get_config()
            self.assertEqual((config["learning_rate"], config["epsilon"]), expected)


if __name__ == "__main__":
    absltest.main()
