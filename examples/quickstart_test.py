"""One test, run on each of four strategies in two modes."""

from absl.testing import absltest, parameterized

import combinations
from strategies import runtime, strategy_combinations, test_util


class SumTest(test_util.TestCase, parameterized.TestCase):
    @combinations.generate(
        combinations.combine(
            strategy=[
                strategy_combinations.one_device_strategy,
                strategy_combinations.mirrored_strategy_with_two_cpus,
                strategy_combinations.mirrored_strategy_with_two_gpus,
                strategy_combinations.multi_worker_mirrored_2x1_cpu,
            ],
            mode=["graph", "eager"],
        )
    )
    def test_replicas_sum(self, strategy):
        ones = strategy.run(lambda: runtime.constant(1.0))
        total = strategy.reduce("SUM", ones, axis=None)
        self.assertEqual(self.evaluate(total), strategy.num_replicas_in_sync)


if __name__ == "__main__":
    absltest.main()
