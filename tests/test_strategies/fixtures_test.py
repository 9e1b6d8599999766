from absl.testing import absltest, parameterized

import combinations
from strategies import runtime, test_util
from strategies import strategy_combinations as fixtures
from tests import suites

STRATEGIES = [v for v in vars(fixtures).values() if isinstance(v, combinations.NamedDistribution)]
REPLICAS = {
    1: "Default OneDeviceCPU OneDeviceGPU OneDeviceOnWorker1CPU OneDeviceOnWorker1GPU Mirrored1CPU "
    "Mirrored1GPU TPUOneCore TPUOneStepOneCore ParameterServer3Worker2PSCPU "
    "ParameterServer1Worker2PSCPU ParameterServer3Worker2PS1GPU ParameterServer1Worker2PS1GPU",
    4: "MultiWorkerMirrored4x1CPU MultiWorkerMirrored2x2GPU MultiWorkerMirrored2x2GPUNoMergeCall",
}


def labels(values):
    return " ".join(map(repr, values))


def every_fixture():
    rows = [{"strategy": each, "label": repr(each)} for each in STRATEGIES]

    class Case(test_util.TestCase):
        @combinations.generate(combinations.times(rows, [{"mode": "graph"}, {"mode": "eager"}]))
        def test(self, strategy, label):
            replicas = next((n for n, text in REPLICAS.items() if label in text.split()), 2)
            self.assertEqual(strategy.num_replicas_in_sync, replicas)
            if "OnWorker1" not in label:  # Those need a cluster to run on.
                ones = strategy.run(lambda: runtime.constant(1))
                self.assertAllEqual(strategy.reduce("SUM", ones, axis=None), replicas)
                self.assertAllEqual(test_util.gather(strategy, {"a": ones}), {"a": [1] * replicas})

    return Case


class FixtureTest(parameterized.TestCase):
    def test_on_a_cpu_those_that_need_no_accelerator_pass(self):
        outcome = suites.run(every_fixture())
        self.assertEqual(outcome.counts, {"passed": 2 * 10, "skipped": 2 * 21}, outcome.text)

    def test_simulated_all_pass(self):
        outcome = suites.run(every_fixture(), simulate=1)
        self.assertEqual(outcome.counts, {"passed": 2 * 31}, outcome.text)

    @parameterized.parameters(
        (fixtures.one_device_strategy, runtime.OneDeviceStrategy, runtime.OneDeviceStrategyV1),
        (
            fixtures.mirrored_strategy_with_one_cpu,
            runtime.MirroredStrategy,
            runtime.MirroredStrategyV1,
        ),
        (
            fixtures.central_storage_strategy_with_two_gpus,
            runtime.CentralStorageStrategy,
            runtime.CentralStorageStrategyV1,
        ),
        (fixtures.tpu_strategy, runtime.TPUStrategyV2, runtime.TPUStrategyV1),
    )
    def test_each_use_builds_a_new_strategy_of_the_current_version(self, fixture, v2, v1):
        self.enter_context(suites.options(backend="numpy", simulate=1))
        self.assertIs(type(fixture.strategy), v2)
        self.assertIsNot(fixture.strategy, fixture.strategy)
        runtime.disable_v2_behavior()
        self.addCleanup(runtime.enable_v2_behavior)
        self.assertIs(type(fixture.strategy), v1)

    def test_groups_and_matrices(self):
        self.assertEqual(
            labels(fixtures.all_strategies),
            "Default OneDeviceCPU OneDeviceGPU MirroredCPUAndGPU Mirrored2GPUs "
            "CentralStorageCPUAndGPU TPU TPUOneStep TPUPackedVar CloudTPU",
        )
        self.assertEqual(
            labels(fixtures.optimizers_v1_and_v2),
            "GradientDescentV1 AdagradV1 FtrlV1 RmsPropV1 GradientDescentKerasV2 AdagradKerasV2",
        )
        self.assertLen(fixtures.all_strategy_combinations(), 16)
        self.assertLen(fixtures.all_strategy_combinations_minus_default(), 12)
        self.assertLen(fixtures.distributions_and_v1_and_v2_optimizers(), 18)

    def test_a_fixture_used_as_a_strategy_names_the_fix(self):
        with self.assertRaisesRegex(AttributeError, "OneDeviceCPU is a fixture.*generate"):
            fixtures.one_device_strategy.scope()

    def test_a_ready_matrix_that_is_not_called_names_the_fix(self):
        with self.assertRaisesRegex(TypeError, "call it"):
            fixtures.generate(fixtures.all_strategy_combinations)

    def test_bad_counts_are_refused(self):
        self.assertRaisesRegex(ValueError, "at least 1", fixtures.set_virtual_cpus_to_at_least, 0)
        with self.assertRaisesRegex(ValueError, "1 or more"):
            fixtures.parameter_server_strategy_fn("None", num_workers=1, num_ps=0)


if __name__ == "__main__":
    absltest.main()
