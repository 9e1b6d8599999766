"""How the JAX backend finds devices. Any GPU here is a mock: nothing runs on one."""

import os
import subprocess
from unittest import mock

from absl.testing import absltest, parameterized

from combinations._adapters import _registry, _task
from combinations._run import _requirements
from combinations._workers._processes import _group
from strategies import strategy_combinations as fixtures
from tests import frameworks, user_runs
from tests.test_strategies import native

jax = frameworks.need("jax")

from strategies._backends._jax import _devices  # noqa: E402

PROGRAM = """
import jax
from absl.testing import absltest
from strategies import strategy_combinations as fixtures
{early}

class Case(absltest.TestCase):
    def test_a_plain_test_that_starts_jax(self):
        print("devices:", jax.device_count("cpu"))

    @fixtures.generate(fixtures.combine(strategy=fixtures.mirrored_strategy_with_cpu_1_and_2))
    def test_mesh(self, strategy):
        self.assertEqual([device.id for device in strategy.mesh.devices], [1, 2])
        self.assertLen(jax.devices(), 3)

if __name__ == "__main__":
    absltest.main()
"""

OWN_SETTING = """
import jax
from absl.testing import absltest
from strategies import strategy_combinations as fixtures

class Case(absltest.TestCase):
    @fixtures.generate(fixtures.combine(strategy=fixtures.multi_worker_mirrored_2x1_cpu))
    def test(self, strategy):
        jax.config.update("jax_num_cpu_devices", 4)  # As the next module's import would.
        self.assertEqual(float(strategy.reduce("SUM", 1.0)), 2)

if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    absltest.main()
"""

MESH_OF_ALL = """
import jax
from combinations import combine, compare_with, generate, record
from strategies.strategy_combinations import topology

@generate(combine(strategy=topology(devices=8)))
@compare_with(strategy=topology(1))
def test_sum_for_mean():
    ones = jax.numpy.ones(jax.device_count())
    record("mean", jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(ones)[0])
"""


class VirtualCpuTest(parameterized.TestCase):
    @parameterized.parameters(("", 3), ("--xla_force_host_platform_device_count=8", 8))
    def test_generate_reserves_them_and_never_lowers_their_number(self, flags, count):
        done = user_runs.run(PROGRAM.format(early=""), env={"XLA_FLAGS": flags})
        self.assertEqual(done.code, 0, done.output)
        self.assertIn(f"devices: {count}\n", done.output)

    def test_a_worker_that_has_started_can_run_a_modules_own_setting(self):
        done = user_runs.run(OWN_SETTING)
        self.assertEqual(done.code, 0, done.output)

    def test_a_process_that_has_started_with_too_few_leaves_the_case_to_a_worker(self):
        done = user_runs.run(PROGRAM.format(early="ZEROS = jax.numpy.zeros(1)"))
        self.assertEqual(done.code, 0, done.output)

    def test_a_reference_sees_only_its_own_device(self):
        done = user_runs.run(MESH_OF_ALL, "pytest")
        self.assertIn("8.00 times the reference", done.output)


class GpuTest(parameterized.TestCase):
    def have(self, cards):
        self.enter_context(mock.patch.object(_devices, "accelerator_count", return_value=cards))

    def test_two_workers_do_not_share_a_card(self):
        self.have(1)
        fixture = fixtures.multi_worker_mirrored_2x1_gpu
        outcome = native.run("jax", fixture)
        self.assertEqual(outcome.counts, {"skipped": 1})
        self.assertIn("has 1. Two jax processes cannot share a card.", outcome.text)
        self.assertEqual(native.run("jax", fixture, require="gpu").counts, {"failed": 1})

        def on_cpus(self, strategy):
            self.assertEqual([device.platform for device in strategy.mesh.devices], ["cpu"] * 2)

        outcome = native.run("jax", fixture, on_cpus, simulate=1)
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

    def test_each_worker_sees_only_its_own_cards(self):
        self.have(4)
        topology = _requirements.topology_of(fixtures.multi_worker_mirrored_2x2_gpu)
        self.assertFalse(_registry.load("jax").cluster(topology).share_gpu)
        spec = {"chief": ["localhost:1"], "worker": ["localhost:2"]}
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
            seen = [_group.own_gpus(_task.Task(job, 0, spec, ""), "jax") for job in spec]
        self.assertEqual([each["CUDA_VISIBLE_DEVICES"] for each in seen], ["0,2", "1,3"])

    def test_a_mesh_of_a_gpu_and_a_cpu_skips(self):
        self.have(1)
        outcome = native.run("jax", fixtures.mirrored_strategy_with_gpu_and_cpu)
        self.assertEqual(outcome.counts, {"skipped": 1})
        self.assertIn("cannot hold both a GPU and a CPU", outcome.text)

    def test_a_child_process_does_the_counting(self):
        self.enter_context(mock.patch.object(_devices, "_has_driver", return_value=True))
        self.enter_context(mock.patch.object(_devices, "has_started", return_value=False))
        self.enter_context(mock.patch.object(jax, "local_devices", side_effect=AssertionError))
        child = self.enter_context(mock.patch("subprocess.run", wraps=subprocess.run))
        with mock.patch.dict(os.environ, JAX_NUM_CPU_DEVICES="5"):
            self.assertEqual(_devices.accelerator_count("cpu"), 5)
        self.assertEqual(child.call_args.kwargs["env"]["XLA_PYTHON_CLIENT_PREALLOCATE"], "false")

    def test_workers_neither_look_for_a_cluster_nor_bind_every_interface(self):
        backend = type(_registry.load("jax"))()
        topology = _requirements.topology_of(fixtures.multi_worker_mirrored_2x1_gpu)
        own = _task.Task("worker", 0, {"chief": ["localhost:1"], "worker": ["localhost:2"]}, "")
        for name in ("_devices", "_gloo", "_programs"):  # They would change this process.
            self.enter_context(mock.patch(f"strategies._backends._jax.{name}"))
        with mock.patch.object(jax.distributed, "initialize") as initialize:
            backend.join_cluster(topology, False, own)
        initialize.assert_called_once_with(
            "127.0.0.1:1",
            2,
            1,
            cluster_detection_method="deactivate",
            coordinator_bind_address="127.0.0.1:1",
        )


if __name__ == "__main__":
    absltest.main()
