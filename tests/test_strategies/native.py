"""What the JAX and PyTorch backends do alike, beyond the contract, and the tools to test them."""

import numpy as np

from combinations import combine, generate
from strategies import runtime, test_util
from strategies import strategy_combinations as fixtures
from tests import suites

_START = np.float32([1, -2, 0.5])
_GRADIENTS = np.float32([[0.5, -3, 1e-3], [2, 1, -1e-3], [-1, 0.25, 2e-3]])
_OPTIMIZERS = {
    repr(fixture): fixture
    for name, fixture in vars(fixtures).items()
    if "_optimizer_" in name and name.endswith("_fn")
}


def run(backend, fixture, body=lambda self, strategy: None, **options):
    """Runs `body` as one case with a fixture, wherever the backend puts it."""

    class Case(test_util.TestCase):
        @generate(combine(strategy=fixture))
        def test(self, strategy):
            body(self, strategy)

    return suites.run(Case, backend=backend, **options)


def _reference(optimizer_fn, **settings):
    """Where the embedded runtime's optimizer ends. Those are tested against TensorFlow's."""
    ends = []

    def train(self, strategy):
        weights, optimizer = runtime.Variable(_START), optimizer_fn(**settings)
        for gradient in _GRADIENTS:
            optimizer.apply_gradients([(gradient, weights)])
        ends.append(self.evaluate(weights))

    outcome = run("numpy", fixtures.default_strategy, train)
    assert outcome.counts == {"passed": 1}, outcome.text
    return ends[0]


def on(backend, descend, other_formulas=()):
    """Returns the mixin that tests the backend of this name.

    Args:
        backend: "jax" or "torch".
        descend: Takes an optimizer fixture, weights, gradients and settings; returns the weights.
        other_formulas: The labels of optimizers that the framework defines in its own way.
    """

    def outcome_of(body, **options):
        return run(backend, fixtures.default_strategy, body, **options)

    class Native:
        def assert_skips_unless_required(self, outcome_with, reason):
            skipped, failed = outcome_with(), outcome_with(require="backend")
            self.assertEqual((skipped.counts, failed.counts), ({"skipped": 1}, {"failed": 1}))
            self.assertIn(reason, skipped.text)
            self.assertIn(reason, failed.text)

        @generate(
            [
                {"name": "parameter_server_strategy_1worker_2ps_cpu", "what": "parameter-server"},
                {"name": "central_storage_strategy_with_two_gpus", "what": "central-storage"},
                {"name": "one_device_strategy_on_worker_1", "what": "remote device"},
            ]
        )
        def test_a_fixture_with_no_counterpart_says_so(self, name, what):
            self.assert_skips_unless_required(
                lambda **options: run(backend, getattr(fixtures, name), **options),
                f"The {backend} backend has no counterpart of a {what}",
            )

        @generate(combine(label=["FtrlV1", "FtrlKerasV2"]))
        def test_an_optimizer_with_no_counterpart_says_so(self, label):
            def body(self, strategy):
                descend(_OPTIMIZERS[label], _START, _GRADIENTS)

            self.assert_skips_unless_required(
                lambda **options: outcome_of(body, **options), "no counterpart of the FTRL"
            )

        @generate(combine(label=[each for each in _OPTIMIZERS if "Ftrl" not in each]))
        def test_an_optimizer_moves_as_its_reference_does(self, label):
            fixture, settings = _OPTIMIZERS[label], {"learning_rate": 0.5}
            if label.startswith(("AdamV", "AdamKeras")):
                settings["epsilon"] = 1e-12  # TensorFlow adds it before the bias correction.
            expected = _reference(fixture, **settings) - _START

            def body(self, strategy):
                moved = self.evaluate(descend(fixture, _START, _GRADIENTS, **settings)) - _START
                if label in other_formulas:
                    self.assertAllEqual(np.sign(moved[:2]), np.sign(expected[:2]))
                    self.assertFalse(np.allclose(moved, expected, rtol=1e-3))
                else:
                    self.assertAllClose(moved, expected, rtol=1e-3, atol=1e-5)

            outcome = outcome_of(body)
            self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

        def test_an_optimizer_has_its_fixtures_settings(self):
            def body(self, strategy):
                gradient = _GRADIENTS[0]
                ends = descend(fixtures.gradient_descent_optimizer_v2_fn, _START, [gradient])
                self.assertAllClose(ends, _START - 0.2 * gradient)
                ends = descend(fixtures.adam_optimizer_v2_fn, _START, [gradient])
                self.assertAllClose(ends, _START - 0.001 * gradient / (abs(gradient) + 1))
                with self.assertRaisesRegex(TypeError, "Both learning_rate and lr"):
                    descend(fixtures.adam_optimizer_v2_fn, _START, [], lr=1, learning_rate=2)

            outcome = outcome_of(body)
            self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

        def test_misuse_names_the_fix(self):
            def body(self, strategy):
                with self.assertRaisesRegex(ValueError, r"Write args=\(value,\)"):
                    strategy.run(abs, args=np.float32([1]))
                with self.assertRaisesRegex(ValueError, r"shape \(\), and so no axis 0"):
                    strategy.gather(np.float32(1), axis=0)
                with self.assertRaisesRegex(ValueError, r"shape \(1,\), and so no axis -2"):
                    strategy.reduce("SUM", np.float32([1]), axis=-2)
                with self.assertRaisesRegex(RuntimeError, "exists only in its workers"):
                    _ = fixtures.multi_worker_mirrored_2x1_cpu.strategy
                with self.assertRaisesRegex(RuntimeError, "GPU devices, not 99"):
                    test_util.set_logical_devices_to_at_least("GPU", 99)

            outcome = outcome_of(body)
            self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

        def test_a_tpu_can_be_simulated(self):
            def body(self, strategy):
                total = strategy.reduce("SUM", strategy.run(lambda: np.float32(1)), axis=None)
                self.assertEqual(float(total), 2)

            self.assertIn("Needs a local TPU", run(backend, fixtures.tpu_strategy, body).text)
            outcome = run(backend, fixtures.tpu_strategy, body, simulate=1)
            self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

    return Native
