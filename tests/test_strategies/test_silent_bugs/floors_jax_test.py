"""The measured tolerance on JAX. `python -m tools.comparing` has the long form."""

import unittest

import numpy as np
from absl.testing import absltest, parameterized

import combinations
from combinations import combine, record
from strategies import strategy_combinations as fixtures
from tests import frameworks, suites
from tests.test_strategies.test_silent_bugs.catalogue import normal

jax = frameworks.need("jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec


def compared(body, matrix, **reference):
    class Case(unittest.TestCase):
        @combinations.generate(matrix)
        @combinations.compare_with(strategy=fixtures.one_device_strategy, **reference)
        def test(self, strategy, **values):
            body(strategy.mesh, **values)

    return suites.run(Case, backend="jax")


def loss(weights, rows):
    def layer(x, w):
        return jnp.tanh(x @ w.astype(x.dtype)), None

    return jnp.square(jax.lax.scan(layer, rows.astype(jnp.bfloat16), weights)[0].astype("f")).mean()


class FloorsTest(parameterized.TestCase):
    def test_mixed_precision_passes_and_a_loss_that_is_5_percent_off_fails(self):
        def body(mesh, scale):
            @jax.jit
            @jax.shard_map(mesh=mesh, in_specs=(P(), P("replicas")), out_specs=P(), check_vma=False)
            def step(weights, rows):
                return jax.lax.pmean(jax.grad(loss)(weights, rows) * scale, "replicas")

            record("grads", step(normal(3, 16, 16) / 4, normal(24, 16, seed=1)))

        matrix = combine(strategy=fixtures.topology(devices=3), scale=[1.0, 1.05])
        outcome = compared(body, matrix, scale=1.0)
        self.assertEqual(outcome.counts, {"passed": 1, "failed": 1}, outcome.text)
        self.assertIn("It is 1.05 times the reference", outcome.text)

    def test_a_small_product_outside_jit_is_measured(self):
        def body(mesh, terms):
            # All but rounding cancels, so only a measured floor lets another order pass.
            x, w = jnp.asarray(normal(2, 8)), jnp.asarray(normal(8, 3, seed=1))
            record("y", (x[:, terms] @ w[terms] + 1) - x @ w * 0.9999 - 1)

        matrix = combine(strategy=fixtures.one_device_strategy, terms=slice(None, None, -1))
        outcome = compared(body, matrix, terms=slice(None))
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

    def test_a_wrong_device_is_named(self):
        def body(mesh):
            @jax.shard_map(mesh=mesh, in_specs=(), out_specs=P(mesh.axis_names[0]), check_vma=False)
            def rows():
                is_wrong = jax.lax.axis_index(mesh.axis_names) == 6
                return jnp.ones(4 // mesh.devices.shape[0]) + is_wrong

            record("rows", jax.jit(rows)())

        outcome = compared(body, combine(strategy=fixtures.topology(mesh={"dp": 2, "tp": 4})))
        self.assertIn("rows on device 6: ", outcome.text)

    def test_gathering_over_processes_trips_no_guard(self):
        def body(mesh):
            sharding = jax.sharding.NamedSharding(mesh, P("replicas"))
            rows = jax.device_put(np.arange(4.0, dtype="f"), sharding)
            with jax.no_tracing(), jax.transfer_guard("disallow"):
                record("rows", rows)

        outcome = compared(body, combine(strategy=fixtures.topology(2)))
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)


class TracedTest(parameterized.TestCase):
    def test_a_record_works_in_jit_grad_scan_and_shard_map(self):
        def body(mesh, third):
            def layer(rows, scale):
                record("rows", {"own": rows * scale}, ranks="concat")
                return jnp.sin(rows), None

            @jax.shard_map(mesh=mesh, in_specs=P("replicas"), out_specs=P("replicas"))
            @jax.grad
            def gradient(rows):
                return jax.lax.scan(layer, rows, np.float32([1, 1, third]))[0].sum()

            rows = jax.device_put(normal(8, 2), jax.sharding.NamedSharding(mesh, P("replicas")))
            jax.jit(lambda rows: record("gradient", gradient(rows)))(rows)

        matrix = combine(strategy=fixtures.topology(2), third=1)
        matrix += combine(strategy=fixtures.topology(devices=2), third=[1, 2])
        outcome = compared(body, matrix, third=1)
        self.assertEqual(outcome.counts, {"passed": 2, "failed": 1}, outcome.text)
        self.assertRegex(outcome.text, "(?s)'rows #3' differs.*floors_jax_test.py")

    def test_compiled_code_records_in_the_order_of_its_source(self):
        def step(x):
            record("x", jnp.sort(jnp.arange(1e5) * -x)[0])
            record("x", x)

        def body(mesh, function):
            for x in np.float32([1, 2]):
                function(x)

        matrix = combine(strategy=fixtures.one_device_strategy, function=jax.jit(step))
        outcome = compared(body, matrix, function=step)
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)


if __name__ == "__main__":
    absltest.main()
