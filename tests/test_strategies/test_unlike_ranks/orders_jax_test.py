"""JAX processes take turns between the calls that wait for their peers."""

import pathlib
import time

from absl.testing import absltest, parameterized

from combinations import shared_tempdir
from tests import frameworks
from tests.test_strategies.test_unlike_ranks import catalogue
from tests.test_strategies.test_unlike_ranks.catalogue import bug

jax = frameworks.need("jax")


@bug("(?s)FileNotFoundError.*when rank 1 runs before rank 0", ranks=2, options={"explore": 2})
def restores_with_no_sync_after_the_save(strategy, broken):
    from jax.experimental.multihost_utils import sync_global_devices

    path = pathlib.Path(shared_tempdir(), "step")
    sync_global_devices("trained")
    if jax.process_index() == 0:
        path.write_text("5")
    time.sleep(0.1 * jax.process_index()) if broken else sync_global_devices("saved")
    assert path.read_text() == "5"


class CatalogueTest(parameterized.TestCase):
    @parameterized.named_parameters(catalogue.entries(globals()))
    def test_the_bug_fails_and_its_twin_passes(self, function):
        catalogue.check_passes(self, function, "jax")
        catalogue.check_fails(self, function, "jax")


if __name__ == "__main__":
    absltest.main()
