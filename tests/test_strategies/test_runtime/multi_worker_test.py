import os

import numpy as np
from absl.testing import absltest, parameterized

import combinations
from combinations import multi_process_runner
from strategies import runtime, strategy_combinations, test_util
from tests.test_strategies.test_runtime.replica_steps import DISAGREEMENTS, all_reduce, replica_id

TWO = strategy_combinations.multi_worker_mirrored_2x1_cpu
FOUR = strategy_combinations.multi_worker_mirrored_4x1_cpu
TWO_BY_TWO = combinations.NamedDistribution(
    "TwoByTwo",
    lambda: runtime.MultiWorkerMirroredStrategy(devices=["/cpu:0", "/cpu:1"]),
    num_workers=2,
)
MODES = ["graph", "eager"]


@combinations.generate(combinations.combine(strategy=[TWO, FOUR, TWO_BY_TWO], mode=MODES))
class EveryClusterTest(test_util.TestCase, parameterized.TestCase):
    def test_collectives(self, strategy):
        count = strategy.num_replicas_in_sync

        def step():
            rows = np.full(replica_id() + 1, replica_id())
            return all_reduce({"a": 1}), runtime.get_replica_context().all_gather(rows, 0)

        for fn in (step, runtime.function(step)):
            for total, rows in self.evaluate(strategy.experimental_local_results(strategy.run(fn))):
                self.assertEqual(total, {"a": count})
                self.assertAllEqual(rows, np.repeat(range(count), range(1, count + 1)))
        pids = self.evaluate(strategy.gather(strategy.run(lambda: np.array([os.getpid()])), 0))
        self.assertLen(set(pids), count // len(strategy.extended.worker_devices))

    def test_variables(self, strategy):
        count = strategy.num_replicas_in_sync
        with strategy.scope():
            v = runtime.Variable(float(os.getpid()), aggregation="MEAN")
            hits = runtime.Variable(0, synchronization="ON_READ", aggregation="SUM")
        self.evaluate([v.initializer, hits.initializer])
        first = self.evaluate(test_util.gather(strategy, strategy.run(os.getpid)))[0]
        self.assertEqual(self.evaluate(v), first)
        self.evaluate(strategy.run(lambda: (v.assign(replica_id()), hits.assign_add(2))))
        self.assertEqual(self.evaluate([v, hits]), [(count - 1) / 2, 2 * count])


@combinations.generate(combinations.combine(strategy=TWO, mode=MODES))
class TwoWorkersTest(test_util.DatasetTestBase, parameterized.TestCase):
    def assert_still_in_step(self, strategy):
        self.assertEqual(self.evaluate(strategy.run(all_reduce, (np.ones(2),))).tolist(), [2, 2])

    @combinations.generate(combinations.combine(kind=sorted(DISAGREEMENTS.keys() - {"returns"})))
    def test_a_disagreement_shows_each_call(self, strategy, kind):
        other, shown = DISAGREEMENTS[kind]
        with self.assertRaises(runtime.InvalidArgumentError) as caught:
            self.evaluate(strategy.run(lambda: other() if replica_id() else all_reduce(np.ones(2))))
        expected = f"replica 0: all_reduce(SUM) of float64[2]\n  replica 1: {shown}\n"
        self.assertIn(expected, str(caught.exception))
        self.assert_still_in_step(strategy)

    @combinations.generate(
        combinations.combine(wrap=[combinations.tf_function, combinations.no_tf_function])
    )
    def test_a_replica_that_returns_ends_the_wait(self, strategy, wrap):
        step = wrap(lambda: None if replica_id() else all_reduce(np.ones(2)))
        for _ in range(2):
            if strategy.cluster_resolver.task_type == "worker":
                self.evaluate(strategy.run(step))
                continue
            with self.assertRaisesRegex(runtime.InvalidArgumentError, "replica 1: returned"):
                self.evaluate(strategy.run(step))
        self.assert_still_in_step(strategy)

    def test_a_worker_whose_test_ends_ends_the_wait(self, strategy):
        if strategy.cluster_resolver.task_type == "chief":
            with self.assertRaisesRegex(runtime.InvalidArgumentError, "end of its test"):
                self.evaluate(strategy.reduce("SUM", 1.0, axis=None))

    def test_one_worker_may_run_alone_if_it_needs_no_other(self, strategy):
        if strategy.cluster_resolver.task_type == "chief":
            self.assertEqual(strategy.run(replica_id), 0)
        self.assert_still_in_step(strategy)

    def test_a_short_batch_is_split(self, strategy):
        dataset = strategy.experimental_distribute_dataset(runtime.Dataset.range(5).batch(4))
        is_chief = strategy.cluster_resolver.task_type == "chief"
        self.assertDatasetProduces(dataset, [[0, 1], [4]] if is_chief else [[2, 3], []])

    def test_a_worker_that_runs_out_gets_empty_batches(self, strategy):
        def make(context):
            return runtime.Dataset.range(3).shard(2, context.input_pipeline_id).batch(1)

        dataset = strategy.distribute_datasets_from_function(make)
        is_chief = strategy.cluster_resolver.task_type == "chief"
        self.assertDatasetProduces(dataset, [[0], [2]] if is_chief else [[1], []])


def sum_ones_or_die():
    strategy = runtime.MultiWorkerMirroredStrategy()
    before = float(strategy.reduce("SUM", 1.0, axis=None))
    if strategy.cluster_resolver.task_id == 1:
        os._exit(0)
    try:
        strategy.reduce("SUM", 1.0, axis=None)
    except runtime.UnavailableError as error:
        return before, str(error)


class ProcessesTest(parameterized.TestCase):
    @combinations.generate(combinations.combine(strategy=TWO))
    def test_100_megabytes(self, strategy):
        total = strategy.run(lambda: all_reduce(np.full(25_000_000, replica_id() + 1, np.float32)))
        self.assertEqual((total.shape, total.min(), total.max()), ((25_000_000,), 3, 3))

    def test_a_dead_peer_is_unavailable(self):
        spec = multi_process_runner.create_cluster_spec(num_workers=2)
        ((before, message),) = multi_process_runner.run(sum_ones_or_die, spec).return_value
        self.assertEqual(before, 2)
        self.assertIn("worker-1 is unavailable", message)

    def test_with_no_cluster_there_is_one_worker(self):
        strategy = runtime.MultiWorkerMirroredStrategy()
        self.assertEqual(strategy.run(all_reduce, (1,)), 1)
        self.assertIsNone(strategy.cluster_resolver.task_type)


if __name__ == "__main__":
    absltest.main()
