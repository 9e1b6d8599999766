"""TensorFlow's global settings reach its workers, and last for one case."""

from absl.testing import absltest

from tests import frameworks
from tests.test_strategies.test_unlike_ranks import settings

tf = frameworks.need("tensorflow")


def checks_numerics():
    try:
        tf.math.sqrt(-1.0)
    except tf.errors.InvalidArgumentError:
        return True
    return False


def of_tensorflow():
    config, debugging, optimizer = tf.config, tf.debugging, tf.config.optimizer
    return {
        **settings.NUMPY,
        "eager": (config.functions_run_eagerly, config.run_functions_eagerly, True),
        "tf32": (
            config.experimental.tensor_float_32_execution_enabled,
            config.experimental.enable_tensor_float_32_execution,
            False,
        ),
        "numerics": (
            checks_numerics,
            lambda on: (
                debugging.enable_check_numerics if on else debugging.disable_check_numerics
            )(),
            True,
        ),
        "pruning": (
            lambda: optimizer.get_experimental_options()["disable_model_pruning"],
            lambda off: optimizer.set_experimental_options({"disable_model_pruning": off}),
            True,
        ),
    }


class SettingsTest(absltest.TestCase):
    def test_each_travels_and_is_restored(self):
        settings.check(self, "tensorflow", of_tensorflow)


if __name__ == "__main__":
    absltest.main()
