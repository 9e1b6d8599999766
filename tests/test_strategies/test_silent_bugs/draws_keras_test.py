"""Keras draws other numbers on each backend, and a failure says where."""

from absl.testing import absltest

from tests import frameworks, user_runs

SOURCE = """
import keras, numpy as np
from absl.testing import absltest
import combinations
from strategies.strategy_combinations import jax_backend, torch_backend

class Test(absltest.TestCase):
    @combinations.generate(combinations.combine(backend=torch_backend))
    @combinations.compare_with(backend=jax_backend)
    def test(self):
        combinations.record("output", keras.layers.Dense(3)(np.ones((2, 4), "f")))

if __name__ == "__main__":
    absltest.main()
"""


class DrawsTest(absltest.TestCase):
    def test_default_weights_on_two_backends(self):
        for name in ("keras", "jax", "torch"):
            frameworks.check_installed(name)
        output = user_runs.run(SOURCE, env={"KERAS_BACKEND": "torch"}, timeout=600).output
        self.assertIn("random numbers, first in keras.random.uniform, at user_test.py:11", output)
        self.assertNotIn("atol", output)


if __name__ == "__main__":
    absltest.main()
