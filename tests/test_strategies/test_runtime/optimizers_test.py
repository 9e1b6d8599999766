import numpy as np
from absl.testing import absltest, parameterized

import combinations
from strategies import runtime, strategy_combinations, test_util

OPTIMIZERS = [
    getattr(strategy_combinations, name)
    for name in dir(strategy_combinations)
    if "_optimizer_" in name and name.endswith("_fn")
]
ROWS = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)


class OptimizersTest(test_util.TestCase, parameterized.TestCase):
    def train(self, strategy, optimizer_fn, wrap):
        with strategy.scope():
            v, optimizer = runtime.Variable(np.zeros(3, np.float32)), optimizer_fn()
        self.evaluate(v.initializer)
        shares = np.split(ROWS, strategy.num_replicas_in_sync)
        rows = strategy.experimental_distribute_values_from_function(
            lambda context: shares[context.replica_id_in_sync_group]
        )
        step = wrap(lambda x: optimizer.apply_gradients([(np.sum(v - x, axis=0), v), (None, v)]))
        for _ in range(4):
            self.evaluate(strategy.run(step, (rows,)))
        self.assertEqual(self.evaluate(optimizer.iterations), 4)
        return self.evaluate(strategy.experimental_local_results(v))

    def check_against_one_device(self, strategy, optimizer_fn, wrap):
        (expected,) = self.train(runtime.get_strategy(), optimizer_fn, lambda fn: fn)
        self.assertTrue(expected.all())
        for copy in self.train(strategy, optimizer_fn, wrap):
            self.assertAllClose(copy, expected, rtol=1e-4, atol=0)

    def test_all_the_fixtures_are_covered(self):
        self.assertLen(OPTIMIZERS, 16)

    @combinations.generate(combinations.combine(optimizer_fn=OPTIMIZERS, mode=["graph", "eager"]))
    def test_replicas_end_where_one_device_does(self, optimizer_fn):
        cpus = ["/cpu:0", "/cpu:1", "/cpu:2"]
        self.check_against_one_device(
            runtime.MirroredStrategy(cpus), optimizer_fn, runtime.function
        )
        self.check_against_one_device(
            runtime.CentralStorageStrategy(cpus), optimizer_fn, lambda f: f
        )

    @combinations.generate(
        combinations.combine(
            strategy=strategy_combinations.multi_worker_mirrored_2x1_cpu,
            optimizer_fn=strategy_combinations.adam_optimizer_v1_fn,
            wrap=[combinations.tf_function, combinations.no_tf_function],
            mode=["graph", "eager"],
        )
    )
    def test_workers_end_where_one_device_does(self, strategy, optimizer_fn, wrap):
        self.check_against_one_device(strategy, optimizer_fn, wrap)

    def test_misuse_names_the_fix(self):
        strategy = runtime.MirroredStrategy(["/cpu:0", "/cpu:1"])
        apply, v = (
            strategy_combinations.adam_optimizer_v2_fn().apply_gradients,
            runtime.Variable(1.0),
        )
        with self.assertRaisesRegex(RuntimeError, "inside strategy.run"), strategy.scope():
            apply([(1.0, v)])
        for error, text, call in [
            (ValueError, "strategy.scope", lambda: strategy.run(apply, ([(1.0, v)],))),
            (ValueError, "No gradients", lambda: apply([(None, v)])),
            (ValueError, r"shape \(2,\)", lambda: apply([(np.ones(2), v)])),
            (TypeError, "pairs", lambda: apply([(v, 1.0)])),
        ]:
            with self.subTest(text), self.assertRaisesRegex(error, text):
                call()


if __name__ == "__main__":
    absltest.main()
