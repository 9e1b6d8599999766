"""A failure on PyTorch names the module. `python -m tools.comparing layers` has the long form."""

import unittest
from unittest import mock

from absl.testing import absltest, parameterized

import combinations
from combinations._compare import _layers
from strategies import strategy_combinations as fixtures
from tests import frameworks, suites

torch = frameworks.need("torch")
dist, nn = torch.distributed, torch.nn


def summed(tensor, group):
    total = tensor.detach().clone()
    dist.all_reduce(total, group=group)
    return total


class Block(nn.Module):
    """Tensor parallelism by hand."""

    def __init__(self, mesh, bug):
        super().__init__()
        self.up, self.down = nn.Linear(6, 8, bias=False), nn.Linear(8, 6, bias=False)
        self.activation = nn.Dropout() if bug == "dropout" else nn.Tanh()
        self.group, self.bug = mesh.get_group(), bug
        for layer, dim in ((self.up, 0), (self.down, 1)):
            layer.weight.data = layer.weight.chunk(mesh.size(), dim)[mesh.get_local_rank()]
        if bug == "gradient":
            self.down.weight.register_hook(lambda gradient: gradient * 2)

    def forward(self, x):
        own = x.clone()
        if self.bug != "backward":
            own.register_hook(lambda gradient: summed(gradient, self.group))
        y = self.down(self.activation(self.up(own)) * (2 if self.bug == "between" else 1))
        return x + (y if self.bug == "forward" else y + (summed(y, self.group) - y.detach()))


def step(mesh, bug):
    torch.manual_seed(0)
    data, tensors = (mesh["dp"], mesh["tp"]) if mesh.ndim == 2 else (mesh, mesh)
    inner = nn.Sequential(nn.Linear(6, 6), Block(tensors, None), Block(tensors, bug))
    model = nn.parallel.DistributedDataParallel(inner, process_group=data.get_group())
    rows = torch.randn(8, 6)[(0 if bug == "data" else data.get_local_rank()) :: data.size()]
    for microbatch in rows.flip(0).chunk(data.size()):
        (model(microbatch).square().mean() / data.size()).backward()
    combinations.record("first", inner[0].weight.grad)
    combinations.record("last", inner[2].down.weight.grad.T, ranks={"dp": "same", "tp": "concat"})


def failure(bug):
    class Case(unittest.TestCase):
        mesh = fixtures.topology(4, mesh={"dp": 2, "tp": 2})

        @combinations.generate(combinations.combine(strategy=mesh, bug=bug))
        @combinations.compare_with(strategy=fixtures.one_device_strategy, bug=None)
        def test(self, strategy, bug):
            step(strategy.mesh, bug)

    return suites.run(Case, backend="torch")


WORDS = {
    "forward": r"in 2.down \(Linear\), in its output, at layers_torch_test.py:\d+.\n"
    'Its input matches. .*outputs add up to the reference: an all-reduce over "tp" is missing',
    "backward": r"in 2.up \(Linear\), in its input's gradient.*\n.*all-reduce over \"tp\"",
    "between": r"in 2 \(Block\), in what it passes to 2.down",
    "gradient": r"in 2.down \(Linear\), in its weight's gradient",
    "dropout": r"2.activation(.|\n)*different random numbers, first in dropout, at layers_torch",
    "data": r"The first tensor that differs is the input of the model",
}


class LayersTest(parameterized.TestCase):
    def test_each_bug_is_placed(self):
        outcome = failure([*WORDS, "none"])
        self.assertEqual(outcome.counts, {"passed": 1, "failed": len(WORDS)}, outcome.text)
        for bug, words in WORDS.items():
            (text,) = (text for case, text in outcome.failures if f"bug_{bug}" in case.id())
            with self.subTest(bug):
                self.assertRegex(text, words)

    def test_giving_up_leaves_the_verdict(self):
        with mock.patch.object(_layers, "MAX_SECONDS", -1):
            outcome = failure("between")
        self.assertRegex(outcome.text, "'first' differs.*\nIts modules could not be compared")


if __name__ == "__main__":
    absltest.main()
