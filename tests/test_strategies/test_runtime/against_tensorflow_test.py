"""The runtime must do what TensorFlow does, in every scenario."""

import importlib
import pathlib
import pickle
import tempfile

import numpy as np
from absl.testing import absltest, parameterized

from combinations import multi_process_runner
from tests import frameworks, user_runs
from tests.test_strategies.test_runtime import (
    cluster_scenarios,
    runtime_side,
    scenarios,
    variable_scenarios,
)


class AgainstTensorFlowTest(parameterized.TestCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        frameworks.check_installed("tensorflow")
        with tempfile.TemporaryDirectory() as folder:
            module = "tests.test_strategies.test_runtime.tensorflow_side"
            run = user_runs.python(["-m", module, "outcomes"], folder)
            assert run.code == 0, run.output
            cls.theirs = pickle.loads(pathlib.Path(folder, "outcomes").read_bytes())

    @parameterized.named_parameters((name, name) for name in scenarios.load())
    def test_scenario(self, name):
        self.assertEqual(scenarios.outcome(runtime_side.rt, name), self.theirs[name])

    @parameterized.parameters(enumerate(variable_scenarios.OPTIMIZERS))
    def test_optimizer(self, index, optimizer):
        value, slots = variable_scenarios.trajectory(runtime_side.rt, *optimizer)
        expected, expected_slots = self.theirs["optimizers"][index]
        # Each coordinate within 1e-4 of its own move, or of what float32 can hold of it.
        allowed = 1e-4 * abs(expected - variable_scenarios.START) + 4 * np.spacing(abs(expected))
        np.testing.assert_array_less(abs(value - expected), allowed)
        self.assertCountEqual(slots, expected_slots)
        for name, slot in slots.items():
            np.testing.assert_allclose(slot, expected_slots[name], rtol=1e-3, err_msg=name)


def _in_a_task(side, name):
    module = importlib.import_module(f"tests.test_strategies.test_runtime.{side}")
    return scenarios.plain(getattr(cluster_scenarios, name)(module.rt))


class ClustersAgainstTensorFlowTest(parameterized.TestCase):
    maxDiff = None

    @parameterized.named_parameters(
        ("multi_worker", "multi_worker", {"num_workers": 2}),
        ("parameter_server", "parameter_server", {"has_chief": True, "num_ps": 2}),
        ("remote_devices", "remote_devices", {}),
    )
    def test_scenario(self, name, cluster):
        frameworks.check_installed("tensorflow")

        def outcomes(side):
            spec = multi_process_runner.create_cluster_spec(**cluster)
            return multi_process_runner.run(_in_a_task, spec, args=(side, name)).return_value

        ours = outcomes("runtime_side")
        self.assertNotEmpty(ours)
        self.assertEqual(ours, outcomes("tensorflow_side"))


if __name__ == "__main__":
    absltest.main()
