"""PyTorch in the processes that a launcher started."""

from absl.testing import absltest, parameterized

from tests import frameworks, launches
from tests.test_strategies import launched_suite

frameworks.check_installed("torch")

HEADER = """
import torch
import torch.distributed as dist
array, EARLY = torch.tensor, torch.ones(())
"""

MORE = """
    @on_all
    def test_6_teardown_has_a_group(self, strategy):
        self.addCleanup(dist.barrier)
        self.assertFalse(LAST, "before the teardown")
        dist.all_reduce(torch.ones(3))

    @on_all
    def test_7_destroys_the_group(self, strategy):
        dist.destroy_process_group()
        self.assertEqual(os.environ["WORLD_SIZE"], str(COUNT))

    @on_all
    def test_7_starts_a_group_of_its_own(self, strategy):
        dist.destroy_process_group()
        dist.init_process_group("gloo")
        self.check(strategy)

    @on_all
    def test_8_goes_on(self, strategy):
        self.check(strategy)
"""


class LaunchedTest(launches.TestCase):
    @parameterized.parameters(("torchrun", "pytest"), ("mpirun", "absltest"))
    def test_suite(self, launcher, runner):
        expected = {
            "test_6": ["failed", "before the teardown"],
            "test_7_destroys": ["passed"],
            "test_7_starts": ["passed"],
            "test_8": ["passed"],
        }
        launched_suite.check(self, launcher, runner, HEADER, MORE, expected)


if __name__ == "__main__":
    absltest.main()
