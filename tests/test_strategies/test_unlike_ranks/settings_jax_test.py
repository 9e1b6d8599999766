"""JAX's global settings reach its workers, and last for one case."""

import functools

import numpy as np
from absl.testing import absltest

from strategies.strategy_combinations import topology
from tests import frameworks, user_runs
from tests.test_strategies import native
from tests.test_strategies.test_unlike_ranks import settings

jax = frameworks.need("jax")

SET_UNDER_MAIN = """
import jax, numpy as np
from strategies import test_util
from strategies.strategy_combinations import combine, generate, topology

class Test(test_util.TestCase):
    @generate(combine(strategy=topology(2), turn=[1, 2]))
    def test(self, strategy, turn):
        self.assertRaises(FloatingPointError, np.divide, 1, 0)
        self.assertRaisesRegex(Exception, "Disallowed host-to-device", jax.numpy.sin, np.ones(2))

if __name__ == "__main__":
    np.seterr(all="raise")
    jax.config.update("jax_transfer_guard", "disallow")
    test_util.main()
"""


def of_jax():
    changed = {
        "jax_enable_x64": True,
        "jax_check_tracer_leaks": True,
        "jax_numpy_rank_promotion": "raise",
        "jax_transfer_guard_device_to_device": "log",
        "jax_disable_most_optimizations": True,
    }
    return settings.NUMPY | {
        name: (lambda x=name: jax.config.values[x], functools.partial(jax.config.update, name), to)
        for name, to in changed.items()
    }


class SettingsTest(absltest.TestCase):
    def test_each_travels_and_is_restored(self):
        settings.check(self, "jax", of_jax)

    def test_settings_that_only_the_main_process_makes(self):
        done = user_runs.run(SET_UNDER_MAIN)
        self.assertIn("2 cases: 2 passed", done.output)

    def test_a_mesh_that_a_case_sets_is_not_the_next_ones(self):
        def body(self, strategy):
            self.assertLen(jax.numpy.asarray(np.ones(2)).devices(), 1)
            self.assertTrue(jax.sharding.get_abstract_mesh().empty)
            jax.sharding.set_mesh(strategy.mesh)

        for fixture in [topology(1), topology(2)] * 2:
            outcome = native.run("jax", fixture, body)
            self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)


if __name__ == "__main__":
    absltest.main()
