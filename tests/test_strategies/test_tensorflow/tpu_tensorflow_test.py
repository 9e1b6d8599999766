"""TPU fixtures, against mocks: a real resolver would contact a cloud address."""

import sys
from unittest import mock

from absl import flags
from absl.testing import absltest, parameterized

from combinations import combine, generate
from strategies import strategy_combinations as fixtures
from tests import frameworks, suites

tf = frameworks.need("tensorflow")
_tpu = frameworks.need("strategies._backends._tensorflow._tpu")


class TpuTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()

        def replace(holder, name):
            # With the real signature, so that a wrong call fails.
            return self.enter_context(mock.patch.object(holder, name, autospec=True))

        self.resolver = replace(tf.distribute.cluster_resolver, "TPUClusterResolver")
        self.connect = replace(tf.config, "experimental_connect_to_cluster")
        self.initialize = replace(tf.tpu.experimental, "initialize_tpu_system")
        self.assignment = replace(tf.tpu.experimental, "DeviceAssignment")
        self.v2_class = replace(tf.distribute, "TPUStrategy")
        self.v1_class = replace(tf.compat.v1.distribute.experimental, "TPUStrategy")
        _tpu._connect.cache_clear()
        self.addCleanup(_tpu._connect.cache_clear)

    def run_on(self, strategies, program="a_test.py", options=None, **flag_values):
        self.packed = packed = []

        class Case(parameterized.TestCase):
            @generate(combine(strategy=strategies))
            def test(self, strategy):
                packed.append(strategy._enable_packed_variable_in_eager_mode)

        values = flags.FlagValues()
        for name, value in flag_values.items():
            flags.DEFINE_string(name, value, "The program's own.", flag_values=values)
        with (
            mock.patch.object(_tpu, "flags", FLAGS=values),
            mock.patch.object(sys, "argv", [program]),
        ):
            return suites.run(Case, backend="tensorflow", **(options or {})).counts

    @parameterized.parameters(
        ({}, "skipped"), ({"simulate": 1}, "skipped"), ({"require": "tpu"}, "failed")
    )
    def test_unasked_it_touches_nothing(self, options, verdict):
        self.assertEqual(
            self.run_on(fixtures.tpu_strategies, options=options, tpu=""), {verdict: 4}
        )
        self.resolver.assert_not_called()

    def test_a_fixture_used_outside_a_case_touches_nothing(self):
        with suites.options(), self.assertRaisesRegex(Exception, "Needs a local TPU"):
            _ = fixtures.tpu_strategy.strategy
        self.resolver.assert_not_called()

    def test_the_programs_name_asks_for_a_local_tpu_and_connects_once(self):
        counts = self.run_on(fixtures.tpu_strategies, "a_test_tpu")
        self.assertEqual(counts, {"passed": 3, "skipped": 1})
        self.assertEqual(self.packed, [False, False, True])
        self.resolver.assert_called_once()
        self.connect.assert_called_once_with(self.resolver.return_value)
        self.initialize.assert_called_once_with(self.resolver.return_value)
        self.assertEqual(self.v2_class.call_count, 3)

    def test_the_flag_asks_for_a_cloud_tpu(self):
        counts = self.run_on(fixtures.tpu_strategies, tpu="node", zone="here", project="mine")
        self.assertEqual(counts, {"passed": 1, "skipped": 3})
        self.resolver.assert_called_once_with(tpu="node", zone="here", project="mine")

    @parameterized.parameters(
        (fixtures.tpu_strategy, False, False),
        (fixtures.tpu_strategy_one_core, True, False),
        (fixtures.tpu_strategy_spmd, False, True),
    )
    def test_v2_arguments(self, fixture, one_core, spmd):
        self.assertEqual(self.run_on(fixture, "a_test_tpu"), {"passed": 1})
        self.v2_class.assert_called_once_with(
            self.resolver.return_value,
            self.assignment.return_value if one_core else None,
            experimental_spmd_xla_partitioning=spmd,
        )

    @parameterized.parameters((fixtures.tpu_strategy, 2), (fixtures.tpu_strategy_one_step, 1))
    def test_v1_arguments(self, fixture, steps):
        with mock.patch.object(_tpu._internals, "v2_enabled", return_value=False):
            self.assertEqual(self.run_on(fixture, "a_test_tpu"), {"passed": 1})
        self.v1_class.assert_called_once_with(self.resolver.return_value, steps, None)


if __name__ == "__main__":
    absltest.main()
