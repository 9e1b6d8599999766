"""A user's file gives the same verdicts under every runner."""

import re
import tempfile
from xml.etree import ElementTree

from absl.testing import absltest, parameterized

from tests import user_runs

CLASS = """
import sys
from absl.testing import absltest, parameterized
import combinations
from strategies import runtime, strategy_combinations as fixtures, test_util

class SumTest(test_util.TestCase, parameterized.TestCase):
    @combinations.generate(combinations.combine(
        strategy=[fixtures.one_device_strategy, fixtures.mirrored_strategy_with_two_cpus,
                  fixtures.mirrored_strategy_with_two_gpus],
        mode=["graph", "eager"]))
    def test_sum(self, strategy):
        self.create_tempdir().create_file("made")
        total = strategy.reduce("SUM", strategy.run(lambda: runtime.constant(1)), axis=None)
        self.assertAllEqual(total, strategy.num_replicas_in_sync)
        self.assertEmpty({"tensorflow", "jax", "torch"} & sys.modules.keys())

if __name__ == "__main__":
    absltest.main()
"""

FUNCTIONS = """
import functools, os, unittest
from unittest import mock
import pytest
from combinations import combine, generate, mark
from strategies import runtime, strategy_combinations as fixtures

@generate(combine(s=[fixtures.one_device_strategy, fixtures.tpu_strategy], mode="graph"))
def test_fixtures(tmp_path, s, default=3):
    assert (tmp_path.is_dir(), s.num_replicas_in_sync, default) == (True, 1, 3)
    assert not runtime.executing_eagerly()

@generate(combine(y=[1, 2]))
@pytest.mark.parametrize("z", [1])
@generate(combine(x=[1, 2]))
def test_product(x, y, z):
    assert x * y * z < 4

@generate(combine(x=1) + mark(combine(x=2), pytest.mark.xfail(strict=True))
          + mark(combine(x=3), unittest.expectedFailure) + mark(combine(x=4), unittest.skip("no")))
async def test_marks(x):
    assert x == 1

@mock.patch("os.getpid")
@generate(combine(x=[1]))
@mock.patch("os.getcwd")
def test_patches(getpid, getcwd, x, tmp_path):
    assert (getpid, getcwd, x) == (os.getpid, os.getcwd, 1)

@pytest.mark.skip(reason="above")
@generate(combine(x=[1, 2]))
def test_skipped(x):
    assert False

@generate(combine(y=[1, 2]))
class TestPlain:
    @generate(mark(combine(x=1), pytest.mark.xfail(strict=True)) + combine(x=2))
    def test_method(self, x, tmp_path, y):
        assert tmp_path.is_dir() and x == 2

class TestUnit(unittest.TestCase):
    @pytest.mark.xfail(strict=True)
    @generate(combine(x=[1, 2]))
    def test_above(self, x):
        assert False

    @generate(combine(x=[1, 2]))
    @pytest.mark.skip(reason="below")
    def test_below(self, x):
        assert False
"""


class RunnersTest(parameterized.TestCase):
    @parameterized.parameters(
        ("absltest", r"Ran 6 tests.*OK \(skipped=2\)"),
        ("unittest", r"Ran 6 tests.*OK \(skipped=2\)"),
        ("pytest", "4 passed, 2 skipped"),
        ("xdist", "4 passed, 2 skipped"),
    )
    def test_four_pass_and_two_skip_with_the_reason(self, runner, counts):
        done = user_runs.run(CLASS, runner)
        self.assertEqual(done.code, 0, done.output)
        self.assertRegex(done.output, re.compile(counts, re.DOTALL))
        self.assertIn("Needs 2 GPUs", done.output)

    @parameterized.parameters(
        ("absltest", ["--combinations_simulate"]),
        ("absltest", ["--combinations_simulate=1"]),
        ("pytest", ["--combinations-simulate", user_runs.FILE, "-x"]),
        ("xdist", ["--combinations-simulate=1"]),
    )
    def test_each_spelling_of_an_option(self, runner, args):
        done = user_runs.run(CLASS, runner, args)
        self.assertEqual(done.code, 0, done.output)
        # pytest 8 runs a file twice if it is named twice.
        self.assertRegex(done.output, r"\n(6|12) passed in|Ran 6 tests.*\n\nOK\n")

    def test_absl_shards_filters_and_writes_xml(self):
        def names(args=(), **env):
            with tempfile.NamedTemporaryFile() as xml:
                user_runs.run(CLASS, args=[f"--xml_output_file={xml.name}", *args], env=env)
                return [each.get("name") for each in ElementTree.parse(xml.name).iter("testcase")]

        shards = [names(TEST_TOTAL_SHARDS="2", TEST_SHARD_INDEX=index) for index in "01"]
        self.assertEqual([len(shard) for shard in shards], [3, 3])
        self.assertLen({*shards[0], *shards[1]}, 6)
        self.assertEqual(
            names(["--", "-k", "graph_strategy_One"]),
            ["test_sum_test_mode_graph_strategy_OneDeviceCPU"],
        )

    @parameterized.parameters([[]], [["-p", "no:combinations"]])
    def test_functions_and_plain_classes_with_or_without_the_plugin(self, args):
        done = user_runs.run(FUNCTIONS, "pytest", ["-rf", *args])
        self.assertIn("1 failed, 8 passed, 6 skipped, 6 xfailed", done.output)
        self.assertRegex(done.output, r"FAILED user_test.py::test_product\[.*x_2_test_y_2")

    @parameterized.parameters(
        (["-p", "combinations._pytest_plugin"], ""),
        ([], "pytest_plugins = ['combinations._pytest_plugin']"),
    )
    def test_the_plugin_may_be_named_though_it_is_installed(self, args, conftest):
        done = user_runs.run(CLASS, "pytest", args, files={"conftest.py": conftest})
        self.assertEqual((done.code, done.output.count("combinations: 6 cases")), (0, 1))

    def test_a_function_outside_pytest_warns_that_it_will_not_run(self):
        source = "import combinations\n@combinations.generate([{}])\ndef test_alone(): pass"
        self.assertRegex(user_runs.run(source).output, "user_test.py:[23]: .*only pytest will run")


if __name__ == "__main__":
    absltest.main()
