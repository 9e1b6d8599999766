"""Keras's global settings reach its ranks, and last for one case."""

from absl.testing import absltest

from tests import frameworks, user_runs

for name in ("keras", "jax"):
    frameworks.check_installed(name)

SOURCE = """
import keras
from absl.testing import absltest
from strategies.strategy_combinations import combine, generate, topology

class Test(absltest.TestCase):
    @generate(combine(strategy=[topology(1), topology(2)], turn=[1, 2]))
    def test(self, strategy, turn):
        self.assertEqual(keras.layers.Dense(1).compute_dtype, "bfloat16")
        self.assertEqual(keras.config.epsilon(), 0.5)
        self.assertIsNone(keras.distribution.distribution())
        keras.config.set_dtype_policy("float32")
        keras.config.set_epsilon(1)
        keras.distribution.set_distribution(keras.distribution.DataParallel())

if __name__ == "__main__":
    keras.config.set_dtype_policy("mixed_bfloat16")
    keras.config.set_epsilon(0.5)
    absltest.main()
"""


class SettingsTest(absltest.TestCase):
    def test_each_travels_and_is_restored(self):
        done = user_runs.run(SOURCE, env={"KERAS_BACKEND": "jax"})
        self.assertIn("4 cases: 4 passed", done.output)


if __name__ == "__main__":
    absltest.main()
