"""Keras 3: which backend a case gets, and whose optimizers. The example trains on three."""

import pathlib
import tempfile

from absl.testing import absltest

from tests import frameworks, user_runs

for name in ("keras", "jax", "tensorflow"):
    frameworks.check_installed(name)

ONLY_KERAS = """
import os
os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from absl.testing import absltest
from combinations import combine, generate, in_main_process
from strategies import strategy_combinations as fixtures, test_util

OPTIMIZERS = [v for k, v in vars(fixtures).items() if "_optimizer_" in k and k.endswith("_fn")]

class Case(test_util.TestCase):
    @generate(combine(strategy=fixtures.topology(devices=3)))
    def test_the_backend_is_that_of_keras(self, strategy):
        self.assertEqual(strategy.mesh.size, 3)
        self.assertTrue(in_main_process())

    @generate(combine(backend=fixtures.all_backends[:3],
                      strategy=[fixtures.topology(devices=3), fixtures.default_strategy]))
    def test_keras_is_on_the_named_backend(self, backend, strategy):
        self.assertEqual(keras.config.backend(), backend.name)
        self.assertTrue(type(keras.ops.ones(1)).__module__.startswith(backend.name))
        print(f"pid {backend.name} {os.getpid()}", file=open(os.environ["LOG"], "a"), flush=True)

    @generate(combine(optimizer_fn=OPTIMIZERS))
    def test_compile_takes_an_optimizer(self, optimizer_fn):
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile(optimizer_fn(0.5))
        self.assertEqual(float(model.optimizer.learning_rate), 0.5)

    @generate(combine(strategy=fixtures.topology(2, mesh={"batch": 2, "model": 2})))
    def test_keras_distribution(self, strategy):
        mesh = keras.distribution.DeviceMesh(
            strategy.mesh.devices.shape, strategy.mesh.axis_names, strategy.mesh.devices)
        layouts = keras.distribution.LayoutMap(mesh)
        layouts[".*kernel"] = (None, "model")
        with keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch").scope():
            layer = keras.layers.Dense(4, kernel_initializer="ones")
            layer.build((None, 3))
        self.assertEqual(layer.kernel.value.addressable_shards[0].data.shape, (3, 2))
        self.assertAllEqual(strategy.reduce("MEAN", layer.kernel.value), np.ones((3, 4)))

if __name__ == "__main__":
    absltest.main()
"""
THROUGH_TENSORFLOW = """
import keras, tensorflow as tf
from absl.testing import absltest
from combinations import combine, generate
from strategies import strategy_combinations as fixtures
import own_loop

class Case(absltest.TestCase):
    @generate(combine(optimizer_fn=[fixtures.adam_optimizer_v2_fn, fixtures.adam_optimizer_v1_fn]))
    def test_compile(self, optimizer_fn):
        model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
        model.compile(optimizer_fn())
        self.assertEqual(model.optimizer.epsilon, 1)

OwnLoop, Lazy, Switched = own_loop.Case, __import__("lazy").Case, __import__("switched").Case
if __name__ == "__main__":
    absltest.main()
"""
OWN_LOOP = """
import tensorflow as tf
from absl.testing import absltest
from strategies import strategy_combinations as fixtures

class Case(absltest.TestCase):
    @fixtures.generate(fixtures.combine(optimizer_fn=fixtures.adam_optimizer_v1_fn))
    def test(self, optimizer_fn):
        self.assertIsInstance(optimizer_fn(), tf.compat.v1.train.AdamOptimizer)

    @fixtures.generate(fixtures.combine(backend=fixtures.numpy_backend))
    def test_an_import_in_the_body(self):
        import keras
        self.assertEqual(keras.config.backend(), "numpy")
"""
LAZY = """
from tensorflow import keras
from absl.testing import absltest
from strategies import strategy_combinations as fixtures

class Case(absltest.TestCase):
    @fixtures.generate(fixtures.combine(backend=fixtures.numpy_backend))
    def test_keras_from_tensorflow(self):
        self.assertEqual(keras.config.backend(), "numpy")
"""
SWITCHED = """
import keras
from absl.testing import absltest
from strategies import strategy_combinations as fixtures

class Case(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        if not fixtures.in_main_process():
            keras.config.set_backend("jax")

    @fixtures.generate(fixtures.combine(backend=fixtures.numpy_backend))
    def test_must_not_pass(self):
        pass
"""


class KerasTest(absltest.TestCase):
    def test_a_module_that_imports_only_keras(self):
        log = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()), "log")
        done = user_runs.run(ONLY_KERAS, env={"LOG": str(log)}, timeout=400)
        self.assertRegex(done.output, r"Ran 24 tests .*\s+OK\n")
        self.assertLen(set(log.read_text().splitlines()), 6)  # One for each backend and strategy.

    def test_keras_beside_tensorflow(self):
        files = {"own_loop.py": OWN_LOOP, "lazy.py": LAZY, "switched.py": SWITCHED}
        env = {"KERAS_BACKEND": "tensorflow"}
        done = user_runs.run(THROUGH_TENSORFLOW, files=files, env=env, timeout=400)
        self.assertRegex(done.output, r"Ran 6 tests .*\s+FAILED \(errors=1\)")
        self.assertIn("for the numpy backend, but Keras is on jax", done.output)


if __name__ == "__main__":
    absltest.main()
