"""NumPy's global settings reach workers, and last for one case."""

import numpy as np
from absl.testing import absltest

from combinations import multi_process_runner
from tests import suites
from tests.test_strategies.test_unlike_ranks import settings


class SettingsTest(absltest.TestCase):
    def test_each_travels_and_is_restored(self):
        settings.check(self, "numpy", lambda: settings.NUMPY)

    def test_they_reach_a_function_that_is_run_in_workers(self):
        cluster = multi_process_runner.create_cluster_spec(num_workers=2)
        with suites.options(backend="numpy"), np.errstate(under="raise"):
            result = multi_process_runner.run(lambda: np.geterr()["under"], cluster)
        self.assertEqual(result.return_value, ["raise"] * 2)


if __name__ == "__main__":
    absltest.main()
