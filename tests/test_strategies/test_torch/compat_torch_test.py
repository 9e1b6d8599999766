"""Suites written for PyTorch's own multi-process harnesses run unedited."""

import json
import pathlib
import re

from absl.testing import absltest

from tests import frameworks, user_runs
from tests.test_strategies.test_torch import compat_suites

frameworks.need("torch")
frameworks.need("expecttest")


class _Run(absltest.TestCase):
    """One run serves a class, since to import the harness takes seconds."""

    @classmethod
    def run_suite(cls, source, args, **env):
        with user_runs.temporary_folder() as folder:
            (folder / user_runs.FILE).write_text(source)
            env["COMBINATIONS_REPORT"] = "report.json"
            env["CI"] = ""  # Or PyTorch's `run_tests` wants a package for its XML.
            cls.output = user_runs.python([*args, user_runs.FILE], folder, env, 400).output
            report = pathlib.Path(folder, "report.json")
            assert report.exists(), cls.output
            tests = json.loads(report.read_text())["tests"]
        cls.cases = {
            f"{test['name'].partition('.')[0]}.{case['name']}": case
            for test in tests
            for case in test["cases"]
        }

    def failure(self, name):
        (case,) = (case for key, case in self.cases.items() if key.startswith(name))
        self.assertIn(case["outcome"], ("failed", "error"), self.output)
        return case["events"][0]["text"]


class UnderPytestTest(_Run):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        options = ["-p", "strategies.torch_compat", "-W", "error:No error in a rank"]
        cls.run_suite(compat_suites.VERDICTS, ["-m", "pytest", "-q", *options])

    def test_each_verdict_is_the_harnesss_own(self):
        named = re.compile("passed|failed|skipped|expected_failure")
        self.assertEqual(
            {name: case["outcome"] for name, case in self.cases.items()},
            {name: named.search(name)[0] for name in self.cases},
            self.output,
        )

    def test_every_test_is_a_case_under_its_own_name(self):
        per_test = [name for name in self.cases if not name.startswith("Continuous")]
        self.assertLen(per_test, 15)
        self.assertIn("PerTest.test_passed_in_new_processes_value_2", per_test)

    def test_a_failure_is_that_of_its_rank_alone(self):
        text = self.failure("PerTest.test_failed_on_rank_1")
        self.assertStartsWith(text, "rank 1: AssertionError: only rank 0 has a loss")
        self.assertNotIn("On rank 0", text)
        self.assertIn("PerTest.test_failed_on_rank_1: rank 1: AssertionError: only", self.output)

    def test_a_skip_by_exit_code_has_its_reason(self):
        (skip,) = self.cases["PerTest.test_skipped_by_exit_code"]["events"]
        self.assertIn("Need at least 8", skip["text"])
        self.assertNotIn("No case ran", self.output)

    def test_what_cannot_be_served_is_counted(self):
        line = "1 ran on the framework's own harness, since the test expects an exit code."
        self.assertIn(line, self.output)
        own = [name for name, case in self.cases.items() if case["own_harness"]]
        self.assertEqual(own, ["Exits.test_passed"])


class AsAProgramTest(_Run):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        args = ["-m", "strategies.torch_compat"]
        cls.run_suite(compat_suites.GAINS, args, COMBINATIONS_EXPLORE="2")

    def test_a_deadlock_is_named(self):
        self.assertRegex(self.failure("Gains.test_failed_deadlock"), r"recv\(src=1\) at user_test")

    def test_a_mismatch_is_named(self):
        text = self.failure("Gains.test_failed_mismatch")
        self.assertIn("rank 1 called all_reduce(float32[2]) at user_test.py", text)

    def test_explore_finds_a_race(self):
        text = self.failure("Gains.test_failed_race")
        self.assertIn("It fails when rank 1 runs before rank 0; passes otherwise.", text)

    def test_a_strategy_is_refused_with_the_fix(self):
        text = self.failure("Gains.test_failed_with_a_strategy")
        self.assertIn("Gains is a MultiProcessTestCase, which starts its own ranks", text)

    def test_a_rerun_has_the_same_launcher(self):
        rerun = self.cases["Gains.test_failed_race"]["rerun"]
        self.assertIn("-m strategies.torch_compat user_test.py Gains.test_failed_race", rerun)


if __name__ == "__main__":
    absltest.main()
