"""Meshes of several axes, and the devices that a JAX process has."""

import numpy as np
from absl.testing import absltest

from combinations import combine, generate
from strategies import strategy_combinations as fixtures
from strategies import test_util
from tests import frameworks, user_runs
from tests.test_strategies import contract

jax = frameworks.need("jax")
P = jax.sharding.PartitionSpec
EXPLICIT = jax.sharding.AxisType.Explicit

GRID = fixtures.topology(2, mesh={"data": 2, "model": 3})
TYPED = fixtures.topology(
    mesh=jax.sharding.AbstractMesh((2, 3), ("data", "model"), axis_types=(EXPLICIT, EXPLICIT))
)

DEVICES = """
import sys
import jax
from absl.testing import absltest
from strategies import strategy_combinations as fixtures

fixtures.set_virtual_cpus_to_at_least(8)
LOCAL = fixtures.mirrored_strategy_with_cpu_1_and_2
WORKERS = fixtures.multi_worker_mirrored_2x1_cpu

class Case(absltest.TestCase):
    @fixtures.generate(fixtures.combine(one=WORKERS, other=LOCAL))
    def test_a_mixed(self, one, other):
        self.assertEqual(float(one.reduce("SUM", 1.0)), 2)
        self.assertEqual(list(other.mesh.devices), jax.local_devices()[1:3])
        self.assertEqual(float(other.reduce("SUM", other.run(lambda: 2.0))), 4)

    @fixtures.generate(fixtures.combine(strategy=WORKERS))
    def test_b_workers_have_their_fixtures_devices(self, strategy):
        self.assertEqual(jax.device_count(), 2)
        self.assertNotIn("strategies.runtime", sys.modules)

    def test_c_the_main_process_has_what_it_asked_for(self):
        self.assertEqual(jax.device_count(), 8)
        self.assertNotIn("strategies.runtime", sys.modules)

if __name__ == "__main__":
    absltest.main()
"""
# A plugin that has the CPU stand for a card, or fails as a driver does.
PLUGIN = """
import os
from jax._src import hardware_utils, xla_bridge

def open_card():
    if os.environ["CARD"] == "works":
        return xla_bridge.make_cpu_client()
    raise RuntimeError(os.environ["CARD"])

def initialize():
    hardware_utils.has_visible_nvidia_gpu = lambda: True
    if os.environ["CARD"] == "old cuDNN":
        open_card()
    xla_bridge.register_backend_factory("cuda", open_card, priority=200, fail_quietly=False)
"""
ON_A_CARD = """
import jax
from absl.testing import absltest
from strategies import strategy_combinations as fixtures

class Case(absltest.TestCase):
    @fixtures.generate(fixtures.combine(strategy=[STRATEGIES]))
    def test(self, strategy):
        self.assertEqual(strategy.num_replicas_in_sync, strategy.mesh.size)

if __name__ == "__main__":
    absltest.main()
"""


class MeshTest(test_util.TestCase):
    @generate(combine(strategy=[GRID, TYPED], mode="graph"))
    def test_each_axis_has_its_own_collectives(self, strategy):
        self.assertEqual(dict(strategy.mesh.shape), {"data": 2, "model": 3})

        def sums(x):
            return [jax.lax.psum(x, axis) for axis in ("data", "model", strategy.axis_name)]

        ids = contract.distribute(strategy, np.int32)
        self.assertAllEqual(
            test_util.gather(strategy, strategy.run(sums, (ids,))),
            [[3, 5, 7] * 2, [3] * 3 + [12] * 3, [15] * 6],
        )

    @generate(combine(strategy=GRID))
    def test_the_last_axis_varies_fastest(self, strategy):
        processes = [[device.process_index for device in row] for row in strategy.mesh.devices]
        self.assertEqual(processes, [[0] * 3, [1] * 3])

    @generate(combine(strategy=TYPED, mode=["graph", "eager"]))
    def test_an_explicit_axis_is_in_an_arrays_type(self, strategy):
        self.assertEqual(strategy.mesh.axis_types, (EXPLICIT, EXPLICIT))
        with strategy.scope():
            sharded = jax.device_put(np.arange(4), jax.NamedSharding(strategy.mesh, P("data")))
            self.assertEqual(jax.typeof(sharded * 2).sharding.spec, P("data"))
            totals = strategy.run(lambda whole: whole.sum(), (sharded,))
            self.assertAllEqual(test_util.gather(strategy, totals), [6] * 6)
            self.assertAllEqual(strategy.reduce("SUM", sharded), 6 * np.arange(4))

    @generate(combine(strategy=fixtures.topology(devices=3)))
    def test_numpy_cannot_compare_a_per_replica_value(self, strategy):
        result = strategy.run(lambda: 0.0)
        for compare in (lambda: np.zeros(3) == result, lambda: np.float32(0) != result):
            self.assertRaisesRegex(TypeError, "Use strategy.reduce", compare)

    @generate(combine(strategy=fixtures.topology(devices=3)))
    def test_random_keys_and_empty_arrays_pass_through(self, strategy):
        keys = strategy.run(
            jax.random.fold_in, (jax.random.key(0), contract.distribute(strategy, np.int32))
        )
        expected = [jax.random.key_data(jax.random.fold_in(jax.random.key(0), n)) for n in range(3)]
        self.assertAllEqual(jax.random.key_data(test_util.gather(strategy, keys)), expected)
        empty = strategy.run(
            lambda x: x, (contract.distribute(strategy, lambda _: np.zeros((0, 2))),)
        )
        self.assertEqual(test_util.gather(strategy, empty).shape, (3, 0, 2))

    @generate(combine(strategy=fixtures.topology(devices=3)))
    def test_an_eager_step_compiles_no_more_than_shard_map_alone(self, strategy):
        events = []
        jax.monitoring.register_event_duration_secs_listener(
            lambda name, *_, **__: events.append(name)
        )

        def compilations(step):
            step()
            events.clear()
            step()
            return sum("backend_compile" in name for name in events)

        def ours():
            values = strategy.experimental_distribute_values_from_function(lambda _: np.ones(2))
            strategy.reduce("SUM", strategy.run(lambda x: x * 2, (values,)))

        spec = P(strategy.axis_name)
        alone = jax.shard_map(
            lambda x: x * 2, mesh=strategy.mesh, in_specs=spec, out_specs=spec, check_vma=False
        )
        self.assertLessEqual(compilations(ours), compilations(lambda: alone(np.ones(6))))


class DevicesTest(absltest.TestCase):
    def test_each_process_has_the_devices_that_its_case_needs(self):
        done = user_runs.run(DEVICES)
        self.assertRegex(done.output, r"Ran 3 tests .*\s+OK\n")

    def on_a_card(self, card, strategies, **env):
        source = ON_A_CARD.replace("STRATEGIES", strategies)
        files = {"jax_plugins/card.py": PLUGIN}
        env = {"CARD": card, "JAX_PLATFORMS": "", **env}
        return user_runs.run(source, files=files, env=env).output

    def test_a_card_that_fails_to_open_is_an_error_in_the_drivers_words(self):
        for card in ("CUDA_ERROR_OUT_OF_MEMORY", "old cuDNN"):
            output = self.on_a_card(card, "fixtures.one_device_strategy_gpu")
            self.assertRegex(output, rf"(?s)JAX cannot open its GPUs.*{card}.*FAILED \(errors=1\)")

    def test_a_hidden_card_is_a_skip(self):
        output = self.on_a_card("CUDA_ERROR_NO_DEVICE", "fixtures.one_device_strategy_gpu")
        self.assertIn("the jax backend has 0", output)

    def test_cpu_fixtures_run_when_the_platforms_leave_the_cpu_out(self):
        both = "fixtures.one_device_strategy_gpu, fixtures.mirrored_strategy_with_two_cpus"
        self.assertIn("2 cases: 2 passed.", self.on_a_card("works", both, JAX_PLATFORMS="cuda"))


if __name__ == "__main__":
    absltest.main()
