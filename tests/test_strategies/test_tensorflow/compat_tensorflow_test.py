"""Suites written for TensorFlow's own machinery run unedited."""

import pathlib
import re
import tempfile

from absl.testing import absltest, parameterized

from combinations import combine, generate
from strategies import strategy_combinations as fixtures
from tests import frameworks, suites, user_runs
from tests.test_strategies.test_tensorflow import compat_suites

tf = frameworks.need("tensorflow")
their_combinations = frameworks.need("tensorflow.python.distribute.combinations")

COMPAT = ["-m", "strategies.tensorflow_compat"]
CONFTEST = """
import early_helper
from absl import flags
from strategies import tensorflow_compat

tensorflow_compat.install()
tensorflow_compat.install()

def pytest_collection_finish():
    flags.FLAGS.size = 7
"""
HELPERS = {"helper.py": compat_suites.HELPER, "early_helper.py": compat_suites.EARLY_HELPER}


def run_file(source, before=COMPAT, after=(), files=None, env=None):
    """Runs a file from another folder, which must still find the modules beside it."""
    with tempfile.TemporaryDirectory() as folder:
        home = pathlib.Path(folder, "suite")
        home.mkdir()
        for name, text in {"a_test.py": source, **(files or {})}.items():
            (home / name).write_text(text)
        return user_runs.python([*before, "suite/a_test.py", *after], folder, env)


def story(output):
    """Each case's verdict, and what it was given."""
    verdicts = re.findall(r"(?m)^\[ +(OK|FAILED|SKIPPED) +\] (\S+)", output)
    return sorted(verdicts), sorted(re.findall(r"(?m)^SAW .*", output))


class CompatTest(parameterized.TestCase):
    def test_names_verdicts_and_arguments_are_tensorflows(self):
        theirs = run_file(compat_suites.IDIOMS, before=[])
        # The option is for the library's own tests: these would pass on NumPy, undistributed.
        ours = run_file(compat_suites.IDIOMS, env={"COMBINATIONS_BACKEND": "numpy"})
        self.assertRegex(theirs.output, r"FAILED \(failures=1, skipped=\d+\)")
        self.assertIn("Backend: tensorflow", ours.output)
        for expected, found in zip(story(theirs.output), story(ours.output), strict=True):
            self.assertGreater(len(expected), 35)
            self.assertSequenceEqual(found, expected)
        self.assertEqual(ours.code, 1)
        rerun = "-m strategies.tensorflow_compat suite/a_test.py Methods.test_one_fails_test_x_2"
        self.assertIn(rerun, ours.output)

    def test_workers_and_helpers_get_the_same_names(self):
        done = run_file(compat_suites.WORKERS, after=["--size=7"], files=HELPERS)
        self.assertRegex(done.output, r"Ran 5 tests .*\s+FAILED \(failures=1\)")
        self.assertIn("worker-0: AssertionError: 2 replicas got here", done.output)

    def test_install_under_pytest(self):
        files = {**HELPERS, "conftest.py": CONFTEST}
        done = user_runs.run(compat_suites.WORKERS, "pytest", files=files)
        self.assertRegex(done.output, r"1 failed, 4 passed(, \d+ warnings?)? in")
        self.assertIn("worker-0: AssertionError: 2 replicas got here", done.output)

    def test_test_util_main(self):
        done = run_file(compat_suites.TEST_UTIL_MAIN)
        self.assertRegex(done.output, r"Ran 4 tests .*\s+OK \(skipped=1\)")

    @parameterized.parameters(
        ([], "Name the test file first"),
        (["--size=7", "a_test.py"], "Name the test file first"),
        (["no such.py"], "'no such.py' is not a file"),
        (["."], "'.' is not a file"),
    )
    def test_a_bad_command_gets_the_usage(self, args, words):
        done = user_runs.python([*COMPAT, *args], user_runs.ROOT)
        self.assertEqual(done.code, 1)
        self.assertIn(words, done.output)
        self.assertIn("Usage:", done.output)


class WithoutInstallTest(absltest.TestCase):
    def test_our_generate_takes_tensorflows_values_and_hooks(self):
        seen = []
        own = their_combinations.NamedDistribution("Own", tf.distribute.get_strategy)
        big = their_combinations.NamedDistribution("Big", list, required_gpus=64)

        class Colour(tf.__internal__.test.combinations.TestCombination):
            def parameter_modifiers(self):
                return [tf.__internal__.test.combinations.OptionalParameter("colour")]

        class Case(parameterized.TestCase):
            @generate(
                their_combinations.combine(s=[own, big], colour="red")
                + combine(s=fixtures.default_strategy),
                test_combinations=(Colour(),),
            )
            def test(self, s):
                seen.append(s)

        outcome = suites.run(Case, backend="tensorflow")
        self.assertEqual(outcome.counts, {"passed": 2, "skipped": 1}, outcome.text)
        self.assertEqual(seen, [tf.distribute.get_strategy()] * 2)


if __name__ == "__main__":
    absltest.main()
