"""Multi-worker and parameter-server fixtures on tf.distribute."""

import os
from unittest import mock

import numpy as np
from absl.testing import absltest

import combinations
from combinations import combine, generate
from strategies import strategy_combinations as fixtures
from strategies import test_util
from tests import frameworks

tf = frameworks.need("tensorflow")
tf_keras = frameworks.need("tf_keras")
coordinators = tf.distribute.coordinator

TWO_WORKERS = fixtures.multi_worker_mirrored_2x1_cpu
ONE_WORKER_PS = fixtures.parameter_server_strategy_1worker_2ps_cpu
TWO_GPU_PS = fixtures.parameter_server_strategy_fn("TwoGpus", 1, 1, required_gpus=2)


def line_model(strategy):
    with strategy.scope():
        model = tf_keras.Sequential([tf_keras.layers.Dense(1, use_bias=False, input_shape=[1])])
        model.compile(fixtures.gradient_descent_optimizer_v2_fn(), "mse")
    return model


def line_data(context=None):
    return tf.data.Dataset.from_tensors(([1.0], [3.0])).repeat().batch(4)


class SimulatingTestCase(test_util.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        if combinations.in_main_process():
            options = {"COMBINATIONS_SIMULATE": "1", "COMBINATIONS_REQUIRE": "gpu,backend"}
            cls.enter_context(mock.patch.dict(os.environ, options))


class MultiWorkerTest(SimulatingTestCase):
    @generate(
        combine(strategy=TWO_WORKERS, start=[1.0, 5.0], mode=["graph", "eager"])
        + combine(strategy=fixtures.multi_worker_mirrored_2x2_gpu, start=1.0, mode="graph")
    )
    def test_a_step_updates_every_worker_alike(self, strategy, start, mode):
        self.assertIs(type(strategy), tf.distribute.MultiWorkerMirroredStrategy)
        self.assertEqual(tf.executing_eagerly(), mode == "eager")
        with strategy.scope():
            weight = tf.Variable(start, aggregation=tf.VariableAggregation.SUM)

        def step():
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            return tf.identity(weight.assign_add(tf.cast(replica, tf.float32) + 1))

        if mode == "graph":
            with self.assertRaises(tf.errors.FailedPreconditionError):  # No past case's value.
                self.evaluate(weight)
            self.evaluate(weight.initializer)
        self.evaluate(strategy.experimental_local_results(strategy.run(step)))
        count = strategy.num_replicas_in_sync
        everywhere = test_util.gather(strategy, strategy.run(weight.read_value))
        self.assertAllEqual(everywhere, [start + count * (count + 1) / 2] * count)

    @generate(combine(strategy=TWO_WORKERS, mode="eager"))
    def test_fit(self, strategy):
        model = line_model(strategy)
        model.fit(line_data(), steps_per_epoch=25, verbose=0)
        self.assertAllClose(model.get_weights(), [[[3]]], atol=1e-3)


class ParameterServerTest(SimulatingTestCase):
    @generate(
        combine(strategy=ONE_WORKER_PS, workers=1, replicas=1)
        + combine(
            strategy=fixtures.parameter_server_strategy_3worker_2ps_cpu, workers=3, replicas=1
        )
        + combine(strategy=TWO_GPU_PS, workers=1, replicas=2)
    )
    def test_coordinator(self, strategy, workers, replicas):
        self.assertIs(type(strategy), tf.distribute.ParameterServerStrategy)
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        self.assertEqual(resolver.task_type, "chief")
        self.assertEqual(resolver.cluster_spec().num_tasks("worker"), workers)
        self.assertEqual(strategy.num_replicas_in_sync, replicas)
        with strategy.scope():
            total = tf.Variable(0, aggregation=tf.VariableAggregation.SUM)
        self.assertIn("/job:ps/", total.device)

        @tf.function
        def step():
            strategy.run(lambda: total.assign_add(tf.constant(1)))

        coordinator = coordinators.ClusterCoordinator(strategy)
        for _ in range(6):
            coordinator.schedule(step).fetch()
        self.assertEqual(total.numpy(), 6 * replicas)

    @generate(combine(strategy=[ONE_WORKER_PS, TWO_GPU_PS]))
    def test_fit(self, strategy):
        model = line_model(strategy)
        data = tf_keras.utils.experimental.DatasetCreator(line_data)
        model.fit(data, steps_per_epoch=25, verbose=0)
        self.assertAllClose(model.get_weights(), [[[3]]], atol=1e-3)

    @generate(
        combine(strategy=ONE_WORKER_PS, shards=2)
        + combine(
            strategy=fixtures.parameter_server_strategy_fn(
                "Whole", 1, 2, variable_partitioner=None
            ),
            shards=1,
        )
    )
    def test_partitioner(self, strategy, shards):
        with strategy.scope():
            large, state = tf.Variable(np.zeros(100)), tf.Variable(np.zeros(3, np.int64))
        self.assertLen(getattr(large, "variables", [large]), shards)
        self.assertIsInstance(state, tf.Variable)


if __name__ == "__main__":
    absltest.main()
