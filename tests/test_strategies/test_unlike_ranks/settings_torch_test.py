"""PyTorch's global settings reach its ranks, and last for one case."""

import functools

from absl.testing import absltest

from strategies.strategy_combinations import topology
from tests import frameworks
from tests.test_strategies import native
from tests.test_strategies.test_unlike_ranks import settings

torch = frameworks.need("torch")


def attribute(holder, name, value):
    return functools.partial(getattr, holder, name), functools.partial(setattr, holder, name), value


def of_torch():
    cuda, compiler = torch.backends.cuda, torch.compiler.config
    return {
        **settings.NUMPY,
        "grad": (torch.is_grad_enabled, torch.set_grad_enabled, False),
        "dtype": (torch.get_default_dtype, torch.set_default_dtype, torch.float64),
        "anomaly": (torch.is_anomaly_enabled, torch.autograd.set_detect_anomaly, True),
        "matmul": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "high"),
        "flash": (cuda.flash_sdp_enabled, cuda.enable_flash_sdp, False),
        "benchmark": attribute(torch.backends.cudnn, "benchmark", True),
        "reduction": attribute(cuda.matmul, "allow_bf16_reduced_precision_reduction", False),
        "compiler": attribute(compiler, "cache_key_tag", "mine"),
        "device": (
            lambda: torch.ones(1).device.type,
            lambda kind: torch.set_default_device(None if kind == "cpu" else kind),
            "meta",
        ),
    }


def has_tf32(test, strategy):
    test.assertEqual(torch.backends.cuda.matmul.fp32_precision, "tf32")


class SettingsTest(absltest.TestCase):
    def test_each_travels_and_is_restored(self):
        settings.check(self, "torch", of_torch)

    def test_a_precision_that_the_older_functions_cannot_tell(self):
        matmul = torch.backends.cuda.matmul
        if torch.__version__ < "2.9":
            self.skipTest("This PyTorch has only the older functions.")

        self.addCleanup(setattr, matmul, "fp32_precision", matmul.fp32_precision)
        matmul.fp32_precision = "tf32"
        outcome = native.run("torch", topology(2), has_tf32)
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)


if __name__ == "__main__":
    absltest.main()
