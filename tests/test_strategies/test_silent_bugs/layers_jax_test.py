"""A failure on JAX names the Flax module. `python -m tools.comparing layers` has the long form."""

import unittest

from absl.testing import absltest, parameterized

import combinations
from strategies import strategy_combinations as fixtures
from tests import frameworks, suites
from tests.test_strategies.test_silent_bugs.catalogue import normal

frameworks.check_installed("flax")
jax, linen, nnx = map(frameworks.need, ["jax", "flax.linen", "flax.nnx"])
P = jax.sharding.PartitionSpec


class Centre(linen.Module):
    def __call__(self, x):
        return x - x.mean(0)


class Network(linen.Module):
    @linen.compact
    def __call__(self, x):
        return Centre(name="centre")(x * 2)


class Amplify(nnx.Module):
    def __call__(self, x):
        size = jax.lax.axis_size("replicas")
        return size * x - (size - 1) * jax.lax.stop_gradient(x)


MODELS = {
    "linen": lambda x: Network().apply({}, x),
    "nnx": lambda x: nnx.Sequential(jax.numpy.sin, Amplify())(x),
}


class LayersTest(parameterized.TestCase):
    @parameterized.parameters(
        ("linen", r"in centre \(Centre\), in its output, at layers_jax_test.py:\d+.\nIts input"),
        ("nnx", r"in layers.1 \(Amplify\), in its input's gradient"),
    )
    def test_a_bug_is_placed(self, name, words):
        class Case(unittest.TestCase):
            @combinations.generate(combinations.combine(strategy=fixtures.topology(devices=2)))
            @combinations.compare_with(strategy=fixtures.one_device_strategy)
            def test(self, strategy):
                @jax.jit
                @jax.shard_map(mesh=strategy.mesh, in_specs=P("replicas"), out_specs=P("replicas"))
                @jax.grad
                def gradient(rows):
                    return (MODELS[name](rows) ** 2).sum()

                combinations.record("gradient", gradient(normal(8, 4)))

        self.assertRegex(suites.run(Case, backend="jax").text, words)


if __name__ == "__main__":
    absltest.main()
