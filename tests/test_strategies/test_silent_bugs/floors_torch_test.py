"""The measured tolerance on PyTorch. `python -m tools.comparing` has the long form."""

import functools
import unittest

from absl.testing import absltest, parameterized

import combinations
from combinations import combine, record
from strategies import strategy_combinations as fixtures
from tests import frameworks, suites

torch = frameworks.need("torch")
dist, nn = torch.distributed, torch.nn


def share(tensor, dim=0):
    return tensor.tensor_split(dist.get_world_size(), dim)[dist.get_rank()]


def compared(body, matrix, **reference):
    class Case(unittest.TestCase):
        @combinations.generate(combinations.times(combine(strategy=fixtures.topology(2)), matrix))
        @combinations.compare_with(strategy=fixtures.one_device_strategy, **reference)
        def test(self, strategy, **values):
            body(**values)

    return suites.run(Case, backend="torch")


def train(precision, bug):
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True)
    inner = nn.Sequential(nn.Embedding(20, 16), layer, nn.Linear(16, 20))
    model = nn.parallel.DistributedDataParallel(inner.bfloat16() if precision == "half" else inner)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for batch in torch.randint(20, (3, 8, 7), generator=torch.Generator().manual_seed(0)):
        rows = batch[:4] if bug == "data" else share(batch)
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=precision == "autocast"):
            loss = nn.functional.cross_entropy(model(rows[:, :-1]).float().mT, rows[:, 1:])
        (loss * (1.05 if bug == "loss" else 1)).backward()
        if bug == "zeroed":
            layer.self_attn.in_proj_bias.grad.zero_()
        record("loss", loss.item(), ranks="mean")
        record("grads", {name: each.grad for name, each in inner.named_parameters()})
        optimizer.step()
    record("weights", inner.state_dict())


@functools.cache
def cached_weights():
    return torch.ones(8, 8).triu().softmax(0) @ torch.linspace(-1, 1, 64).reshape(8, 8)


class FloorsTest(parameterized.TestCase):
    @parameterized.parameters("float32", "autocast", "half")
    def test_training_passes_and_its_bugs_fail(self, precision):
        matrix = combine(precision=precision, bug=["none", "data", "loss", "zeroed"])
        outcome = compared(train, matrix, bug="none")
        self.assertEqual(outcome.counts, {"passed": 1, "failed": 3}, outcome.text)
        self.assertIn("bug_none", outcome.passed[0])
        self.assertNotIn("atol", outcome.text)

    def test_what_rounding_alone_makes_checks_nothing_until_it_has_an_atol(self):
        def body(atol):
            rows = torch.randn(48, 16, generator=torch.Generator().manual_seed(0))
            dist.all_reduce(mean := share(rows - rows.mean(0)).mean(0) / dist.get_world_size())
            record("mean", mean, atol=atol)

        outcome = compared(body, combine(atol=[None, 1e-5]))
        self.assertEqual(outcome.counts, {"passed": 1, "failed": 1}, outcome.text)
        self.assertRegex(outcome.text, "'mean'.* checks nothing.*atol=")

    @parameterized.parameters(("highest", "failed"), ("high", "passed"))
    def test_a_product_may_round_to_tf32_if_that_is_allowed(self, setting, verdict):
        def body(on_card):
            left, right = torch.randn(2, 32, 32, generator=torch.Generator().manual_seed(0))
            torch.set_float32_matmul_precision(setting)
            try:
                record("product", (left.half().float() if on_card else left) @ right)
            finally:
                torch.set_float32_matmul_precision("highest")

        outcome = compared(body, combine(on_card=True), on_card=False)
        self.assertEqual(outcome.counts, {verdict: 1}, outcome.text)

    def test_noise_leaves_nothing_in_a_cache(self):
        def body(scale):
            record("x", cached_weights() @ cached_weights() * scale)

        cached_weights.cache_clear()
        self.assertEqual(compared(body, combine(scale=1.01), scale=1).counts, {"failed": 1})
        self.assertTrue(torch.equal(cached_weights(), cached_weights.__wrapped__()))


if __name__ == "__main__":
    absltest.main()
