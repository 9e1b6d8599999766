from absl.testing import absltest

from tests import user_runs

SOURCE = """
    import numpy as np
    from absl.testing import absltest, parameterized

    import combinations
    from strategies import runtime, strategy_combinations, test_util

    values = vars(strategy_combinations).values()
    FIXTURES = [x for x in values if isinstance(x, combinations.NamedDistribution)]


    @combinations.generate(combinations.combine(strategy=FIXTURES, mode=["graph", "eager"]))
    class EveryFixtureTest(test_util.DatasetTestBase, parameterized.TestCase):
        def test_counts_and_trains(self, strategy):
            count = strategy.num_replicas_in_sync
            ids = strategy.run(lambda: runtime.get_replica_context().replica_id_in_sync_group)
            self.assertAllEqual(test_util.gather(strategy, ids), range(count))
            with strategy.scope():
                v = runtime.Variable(0.0)
                optimizer = strategy_combinations.gradient_descent_optimizer_v2_fn()
            self.evaluate(v.initializer)
            step = runtime.function(lambda x: optimizer.apply_gradients([(np.sum(x), v)]))
            whole = strategy.experimental_distribute_dataset(runtime.Dataset.range(7).batch(4))
            dealt = strategy.distribute_datasets_from_function(
                lambda context: runtime.Dataset.from_tensors([2.0]).repeat()
            )
            for get_next in map(self.getNext, [whole, dealt]):
                for _ in range(2):
                    self.evaluate(strategy.run(step, (get_next(),)))
            self.assertAllClose(v, -0.2 * (21 + 4 * count))


    if __name__ == "__main__":
        test_util.main(enable_v2_behavior=V2)
"""


class EveryFixtureTest(absltest.TestCase):
    def check(self, v2):
        run = user_runs.run(SOURCE.replace("V2", str(v2)), env={"COMBINATIONS_SIMULATE": "1"})
        self.assertRegex(run.output, r"Ran 62 tests in \S+\s+OK\n")

    def test_all_pass_when_simulated(self):
        self.check(v2=True)

    def test_all_pass_with_v1_behaviour(self):
        self.check(v2=False)


if __name__ == "__main__":
    absltest.main()
