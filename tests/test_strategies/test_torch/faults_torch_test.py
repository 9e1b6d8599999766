"""The pool's guarantees, on PyTorch."""

from absl.testing import absltest, parameterized

from tests import frameworks
from tests.test_strategies import faults

torch = frameworks.need("torch")


class FaultTest(faults.on("torch", draw=lambda: torch.rand(())), parameterized.TestCase):
    pass


if __name__ == "__main__":
    absltest.main()
