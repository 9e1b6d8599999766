"""A fixture's `start` on JAX, which aborts its own processes when their coordinator dies."""

import os
import pathlib
import tempfile

from absl.testing import absltest

import combinations
from strategies import strategy_combinations
from tests import frameworks
from tests.processes import eventually

jax = frameworks.need("jax")
TWO = strategy_combinations.topology(2)


def train(folder):
    strategy = TWO.strategy
    while True:
        assert strategy.reduce("SUM", strategy.run(lambda: jax.numpy.ones(())), axis=None) == 2
        pathlib.Path(folder, str(combinations.process_index())).touch()


class KillTest(absltest.TestCase):
    def test_to_kill_the_coordinator_is_no_failure(self):
        folder = self.enter_context(tempfile.TemporaryDirectory())
        job = TWO.start(train, folder)
        self.assertTrue(eventually(lambda: len(os.listdir(folder)) == 2))
        job.kill(0)
        self.assertEqual(job.join(), [None, None])


if __name__ == "__main__":
    absltest.main()
