"""PyTorch's tensors and collectives in the pytest fixtures of a worker case."""

from absl.testing import absltest

from tests import frameworks
from tests.test_combinations.test_parity import runs

frameworks.check_installed("torch")

SCENARIOS = """
import pytest, torch, torch.distributed as dist
from strategies.strategy_combinations import topology

three = generate(combine(strategy=topology(3)))

@pytest.fixture
def model(): return torch.nn.Linear(2, 2)

@pytest.fixture
def before(model): return model.weight.detach().clone()

@three
def test_first_weights(model, before): assert torch.equal(model.weight, before)

@pytest.fixture
def inputs():
    tensor = torch.zeros(2)
    yield tensor
    assert not tensor.any(), "changed in place"

@pytest.fixture
def outputs():
    given = {}
    yield given
    print('This has it tried in a fork.')
    assert (given["y"] @ given["y"]).max() < 1e6, "too large"

@pytest.fixture
def warm():
    return torch.ones(300, 300) @ torch.ones(300, 300)  # It starts the pool of threads.

@three
def test_tensor_at_teardown(inputs, outputs, warm):
    inputs[0] = is_last()
    outputs["y"] = torch.full((300, 300), 100.0 if is_last() else process_index())

@pytest.fixture
def in_step(tmp_path, monkeypatch):
    (tmp_path / "checkpoint").touch()
    yield
    if dist.is_initialized():
        dist.barrier()

@three
def test_skip_before_a_collective(in_step):
    if is_last():
        pytest.skip("only here")
    dist.all_reduce(torch.ones(2))
"""

IN_STEP = """
import unittest, torch, torch.distributed as dist
from absl.testing import absltest
from strategies.strategy_combinations import topology

@generate(combine(strategy=topology(3)))
class InStep(absltest.TestCase):
    def setUp(self):
        self.addCleanup(dist.barrier)
        if "set_up" in self.id() and is_last():
            self.skipTest("only here")

    def test_skip_in_set_up(self): dist.all_reduce(torch.ones(2))

    def test_skip(self):
        if is_last():
            self.skipTest("only here")
        dist.all_reduce(torch.ones(2))

    @unittest.expectedFailure
    def test_expected_failure(self):
        self.assertFalse(is_last())
        dist.all_reduce(torch.ones(2))

if __name__ == "__main__":
    absltest.main()
"""


class TorchParityTest(absltest.TestCase):
    def test_fixtures(self):
        expected = {
            "first_weights": ["passed"],
            "tensor_at_teardown": ["error", "changed in place", "Error: too large"],
            "skip_before_a_collective": ["skipped", "only here"],
        }
        runs.check_parity(self, runs.run(SCENARIOS, "pytest"), expected)

    def test_a_barrier_in_the_teardown_of_a_rank_that_left_early(self):
        expected = {
            "skip_in_set_up": ["skipped", "only here"],
            "skip": ["skipped", "only here"],
            "expected_failure": ["expected_failure"],
        }
        runs.check_parity(self, runs.run(IN_STEP, "absltest"), expected)


if __name__ == "__main__":
    absltest.main()
