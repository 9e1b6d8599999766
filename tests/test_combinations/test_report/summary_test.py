"""The summary agrees with each runner, and its command really reruns a case."""

import collections
import pathlib
import re
import shlex
import subprocess
import tempfile
import textwrap

from absl.testing import absltest, parameterized

from combinations._report import _summary
from tests import frameworks, user_runs
from tests.test_combinations.test_report import records

HEAD = """
import os, unittest
from absl.testing import absltest, parameterized
from combinations import combine, generate, mark
from strategies import strategy_combinations as fixtures
"""
MAIN = """
if __name__ == "__main__":
    absltest.main()
"""
EVERYTHING = f"""{HEAD}
class Kernel(parameterized.TestCase):
    @generate(combine(dtype=["f16", "f32"], fused=[False, True], rank=[1, 2, 3]))
    def test_kernel(self, dtype, fused, rank):
        self.assertFalse(dtype == "f16" and fused)

    @generate(combine(x=[1, 2, 3]))
    def test_subtests(self, x):
        for i in range(3):
            with self.subTest(i=i):
                if x == 3 and i:
                    self.skipTest("a part")
                self.assertFalse(x == 2 and i)

    @generate(mark(combine(x=[1, 2]), unittest.expectedFailure))
    def test_expected(self, x):
        assert x == 1

    @generate(combine(s=[fixtures.tpu_strategy], mode=["graph", "eager"]))
    def test_tpu(self, s):
        pass

    @generate(combine(num_workers=2, x=[1, 2]))
    def test_workers(self, x):
        assert x == 1

class Fixtures(parameterized.TestCase):
    def setUp(self):
        assert "x_1" not in self.id()

    def tearDown(self):
        if "x_2" in self.id():
            raise OSError

    @generate(combine(x=[1, 2, 3]))
    def test_fixtures(self, x):
        assert x != 2

class NoData(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        raise unittest.SkipTest("no data")

    @generate(combine(x=[1, 2]))
    def test_never(self, x):
        pass
{MAIN}"""
FUNCTIONS = f"""{HEAD}
import pytest

@pytest.fixture
def broken():
    raise OSError

@generate(combine(x=[1, 2]))
def test_fixture(x, broken):
    pass

@pytest.mark.parametrize("z", ["a", "b"])
@generate(combine(x=[1, 2], mode="eager"))
def test_both(x, z):
    assert z == "a"

class TestPlain:
    @generate(mark(combine(x=[1, 2]), pytest.mark.xfail) + mark(combine(x=3), pytest.mark.skip))
    def test_marks(self, x):
        assert x == 1
"""
# Each runner's words for an outcome, and the summary's.
WORDS = {
    "passed": "passed",
    "failed|failures": "failed",
    "errors?": "error",
    "skipped": "skipped",
    "xfailed|expected failures?": "expected",
    "xpassed|unexpected success(?:es)?": "unexpected",
}


def tally(text):
    text = re.sub(r"([a-z][a-z ]*)=(\d+)", r"\2 \1", text)
    counts = collections.Counter()
    for pattern, name in WORDS.items():
        counts[name] += sum(map(int, re.findall(rf"(\d+) (?:{pattern})\b", text)))
    return +counts


def line(output, start):
    return "".join(re.findall(rf"(?m)^ *{start}(.*)", output))


class CountsTest(parameterized.TestCase):
    @parameterized.parameters("absltest", "unittest", "pytest", "xdist")
    def test_every_kind_of_outcome(self, runner):
        output = user_runs.run(EVERYTHING, runner).output
        ours = tally(line(output, "The runner counts") + line(output, "Outside these"))
        theirs = tally(output.splitlines()[-1])
        if runner in ("absltest", "unittest"):
            self.assertIn("combinations: 24 cases: 12 passed, 6 failed, 1 error, 3 skipped", output)
            self.assertIn("Ran 24 tests", output)
            del ours["passed"]
        self.assertEqual(ours, theirs, output)
        self.assertEqual(output.count("combinations: "), 1)
        for words in (
            "Kernel.test_kernel: all 3 failures have dtype=f16, fused=True\n",
            "Kernel.test_subtests: the only failure has x=2\n",
            "Kernel.test_workers: the only failure has x=2\n",
            "Fixtures.test_fixtures: both failures have x=1 or 2\n",
            "  2 skipped: Needs a local TPU",
            "  No case ran: Kernel.test_tpu, NoData.test_never\n",
        ):
            self.assertIn(words, output)

    def test_functions_fixtures_and_marks(self):
        output = user_runs.run(FUNCTIONS, "pytest").output
        self.assertEqual(tally(line(output, "combinations:")), tally(output.splitlines()[-1]))
        self.assertIn("9 cases: 2 passed, 2 failed, 2 errors, 1 skipped, 1 expected", output)
        self.assertIn("Backend: numpy.", output)
        self.assertIn("test_both: both failures have z=b\n", output)

    def test_a_case_that_kills_its_xdist_worker_is_a_failure(self):
        source = f"{HEAD}@generate(combine(x=[1, 2]))\ndef test(x):\n    x == 2 and os._exit(1)"
        output = user_runs.run(source, "xdist", ["-n", "1"]).output
        self.assertIn("2 cases: 1 passed, 1 failed.\n  test: the only failure has x=2", output)

    @parameterized.parameters("absltest", "pytest")
    def test_a_clean_run_adds_one_line_which_counts_simulated_cases_apart(self, runner):
        source = f"""{HEAD}
class Case(parameterized.TestCase):
    @generate(combine(s=[fixtures.tpu_strategy, fixtures.one_device_strategy]))
    def test(self, s): pass
{MAIN}"""
        output = user_runs.run(source, runner, env={"COMBINATIONS_SIMULATE": "1"}).output
        self.assertRegex(
            output,
            r"\ncombinations: 2 cases: 2 passed. Of these, on simulated devices: 1 passed. "
            r"Backend: numpy.\n(-----|2 passed in)",
        )

    def test_values_are_shown_as_they_were_before_the_test_changed_them(self):
        source = f"""{HEAD}
class Case(parameterized.TestCase):
    @generate(combine(stack=[[1], [2], [3]]))
    def test(self, stack): assert stack.pop() != 2
{MAIN}"""
        self.assertIn("the only failure has stack=[2]", user_runs.run(source).output)

    def test_a_backend_that_did_not_load_is_not_named(self):
        source = f"""{HEAD}
class Case(parameterized.TestCase):
    @generate(combine(mode="eager"))
    def test(self): pass
{MAIN}"""
        output = user_runs.run(source, args=["--combinations_backend=tenserflow"]).output
        self.assertIn("combinations: 1 case: 1 error.\n", output)

    def test_pytest_without_generated_cases_adds_nothing(self):
        self.assertNotIn("combinations", user_runs.run("def test(): assert 0", "pytest").output)

    def test_pytest_is_not_upset_by_odd_marks(self):
        source = f"""{HEAD}
import pytest

@pytest.mark.xfail(reason=None)
@pytest.mark.parametrize("_combination", [1])
def test_ordinary(_combination): pass

@pytest.mark.xfail(reason=None)
@generate(combine(x=1))
def test_generated(x): pass
"""
        done = user_runs.run(source, "pytest")
        self.assertEqual(done.code, 0, done.output)
        self.assertIn("2 xpassed", done.output)

    def test_under_reruns_the_last_attempt_counts_with_its_subtests(self):
        frameworks.check_installed("pytest_rerunfailures")
        source = f"""{HEAD}
attempts = []

class Case(parameterized.TestCase):
    @generate(combine(fails=["always", "once", "never"]))
    def test(self, fails):
        attempts.append(fails)
        with self.subTest("part"):
            assert fails != "always"
        assert attempts.count("once") != 1 or fails != "once"
"""
        done = user_runs.run(source, "pytest", ["-p", "rerunfailures", "--reruns", "2"])
        self.assertEqual(done.code, 1)
        self.assertIn("3 cases: 2 passed, 1 failed.", done.output)
        self.assertIn("the only failure has fails=always", done.output)
        self.assertNotIn("Outside these cases", done.output)

    def test_under_pytest_repeat_a_test_is_flaky_and_the_count_is_no_cause(self):
        frameworks.check_installed("pytest_repeat")
        source = f"""{HEAD}
import itertools
calls = itertools.count()

@generate(combine(x=[1, 2]))
def test_flaky(x): assert next(calls) % 4 < 2

@generate(combine(x=[1, 2]))
def test_broken(x): assert x == 1
"""
        args = ["-p", "repeat", "--count", "4", "--combinations-diagnose"]
        output = user_runs.run(source, "pytest", args).output
        self.assertIn("\n  test_flaky: flaky, 4 of 8 runs failed (2 cases)\n", output)
        self.assertNotIn("step_number", line(output, "test_") + line(output, "x="))
        # The last sign is of the cause's own command, which found the case and saw it fail.
        self.assertRegex(output, r"test_broken, in at most 200 extra runs: F+\.F\n")
        self.assertRegex(output, r"\n    x=2: AssertionError.*\n.* --count=4 ")

    def test_tests_that_fail_with_one_error_share_a_line(self):
        def own(errors, message):
            events = [records.Event("failed", "", "", message)]
            return [
                records.case({"x": x}, "failed", x, error=error, events=events)
                if error
                else records.case({"x": x}, position=x)
                for x, error in enumerate(errors)
            ]

        tests = {
            **{f"a{n}": own([f"OSError at a.py:{n}"] * 2, "OSError: no data") for n in range(36)},
            **{f"b{n}": own([None, "KeyError at b.py:1"], f"KeyError: {n}") for n in range(3)},
            **{f"c{n}": own([None, "AssertionError"], f"AssertionError: {n}") for n in range(3)},
            "d": own(["KeyError at b.py:1", None], "KeyError: 0"),
            # An earlier release stored no message, and gave a crash and a deadlock this one type.
            **{f"e{n}": own([None, "AssertionError"], "") for n in range(3)},
        }
        self.assertEqual(
            [each.strip() for each in _summary.lines(records.report(tests))[1:]],
            [
                "36 tests (a0, a1 and 34 more): 72 cases failed and none passed, "
                "with one error: OSError: no data",
                "3 tests (b0, b1 and 1 more): all 3 failures have x=1, "
                "with one error: KeyError at b.py:1",
                *(f"c{n}: the only failure has x=1" for n in range(3)),
                "d: the only failure has x=0",
                *(f"e{n}: the only failure has x=1" for n in range(3)),
            ],
        )

    def test_classes_that_one_factory_made_are_told_apart(self):
        source = f"""{HEAD}
def make(limit):
    class Case(parameterized.TestCase):
        @generate(combine(x=[1, 2]))
        def test(self, x): assert x < limit
    return Case
Strict, Loose = make(2), make(3)
{MAIN}"""
        self.assertIn("\n  Strict.test: the only failure has x=2\n", user_runs.run(source).output)

    @parameterized.parameters("absltest", "xdist")
    def test_a_note_reaches_the_summary_of_a_green_run_once(self, runner):
        source = f"""{HEAD}
from combinations._run._state import STATE

class Case(parameterized.TestCase):
    @generate(combine(x=[1, 2, 3]))
    def test(self, x): STATE.note("Look.")
{MAIN}"""
        output = user_runs.run(source, runner).output
        self.assertRegex(output, r"3 cases: 3 passed.\n  Note: Look.\n(-----|3 passed)")

    def test_a_green_run_gives_each_note_once_and_counts_own_references(self):
        cases = [records.case({"x": n}, own_reference=n < 2) for n in range(3)]
        self.assertEqual(
            _summary.lines(records.report({"test": cases}, notes=["Look.", "Look."])),
            ["combinations: 3 cases: 3 passed. 2 were their own reference.", "  Note: Look."],
        )

    def test_users_text_cannot_steer_the_terminal_or_flood_it(self):
        skips = [records.case({"x": n}, "skipped", text=f"\x1b[2J\n{n}" * 999) for n in range(50)]
        lines = _summary.lines(records.report({"test": skips}))
        self.assertTrue(all(each.isprintable() and len(each) < 500 for each in lines))
        self.assertEqual(lines[11:], ["  40 skipped for 40 other reasons.", "  No case ran: test"])


AWKWARD = f"""{HEAD}
from absl import flags
LEVEL = flags.DEFINE_string("level", "", "")

def check(x):
    with open("ran", "a") as log:
        print(ascii(x), LEVEL.value, file=log)
    assert x == 1

MATRIX = combine(x=[1, "é $(it's)", 2], required_gpus=1)
"""
CLASS = """
class Case(parameterized.TestCase):
    @generate(MATRIX)
    def test(self, x): check(x)
"""
FACTORY = f"def make():{textwrap.indent(CLASS, '    ')}    return Case\nMade = make()\n"
FUNCTION = "@generate(MATRIX)\ndef test(x): check(x)\n"
FOLDER = "it's a $folder"


class RerunTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("absltest", CLASS, [f"{FOLDER}/user_test.py", "--level=a b"]),
        ("absltest_factory", FACTORY, [f"{FOLDER}/user_test.py"]),
        ("discover", CLASS, ["-m", "unittest", "discover", "-s", FOLDER, "-p", "*_test.py"]),
        ("discover_factory", FACTORY, ["-m", "unittest", "discover", FOLDER, "*_test.py"]),
        ("pytest_class", CLASS, ["-m", "pytest", "--import-mode=importlib", FOLDER]),
        ("xdist_function", FUNCTION, ["-m", "pytest", "-p", "xdist", "-n", "1", FOLDER]),
    )
    def test_the_command_runs_one_failing_case_with_the_same_options(self, tests, args):
        folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / FOLDER).mkdir()
        (folder / FOLDER / "user_test.py").write_text(AWKWARD + tests + MAIN, encoding="utf-8")
        output = user_runs.python(args, folder, {"COMBINATIONS_SIMULATE": "1"}).output
        command = re.search(r"Rerun one:\n(.*)", output)[1]
        first = (folder / "ran").read_text().splitlines()
        (folder / "ran").unlink()

        env = user_runs.environment(PYTHONPATH="")
        done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True)
        self.assertEqual(done.returncode, 1, done)
        failing = [each for each in first if "xe9" in each]
        self.assertEqual((folder / "ran").read_text().splitlines(), failing, command)

    def test_the_command_has_the_options_that_a_conftest_added(self):
        conftest = """
            def pytest_addoption(parser):
                parser.addoption("--device")
                parser.addoption("--slow", action="store_true")
        """
        source = f"{HEAD}@generate(combine(x=1))\ndef test(x): assert 0"
        args = ["--device", "cuda", "--tb", "no", "-W", "error", "--slow", user_runs.FILE]
        output = user_runs.run(source, "pytest", args, files={"conftest.py": conftest}).output
        self.assertIn(" -W error --device cuda --slow 'user_test.py::test[x_1]'\n", output)

    @parameterized.parameters(
        (["user_test.py", "Case.test_one"], ["Case 1", "Case 2"]),
        (["-m", "unittest", "user_test.Child.test_one"], ["Child 1", "Child 2"]),
        (["-m", "pytest", "-s", "user_test.py::Child::test_one"], ["Child 1", "Child 2"]),
        (
            ["-m", "pytest", "-s", "user_test.py::Case::test_one", "user_test.py::Case::test_two"],
            ["Case 1", "Case 2", "two"],
        ),
    )
    def test_the_name_of_a_generated_test_runs_its_cases(self, args, expected):
        source = f"""{HEAD}
class Case(parameterized.TestCase):
    @generate(combine(x=[1, 2]))
    def test_one(self, x): print(f"<<{{type(self).__name__}} {{x}}>>")

    @generate(combine(x=[3]))
    def test_one_more(self, x): print("<<more>>")

    def test_two(self): print("<<two>>")

class Child(Case): pass
{MAIN}"""
        with user_runs.temporary_folder() as folder:
            (folder / user_runs.FILE).write_text(source)
            done = user_runs.python(args, folder)
        self.assertEqual((done.code, re.findall("<<(.*?)>>", done.output)), (0, expected))

    def test_under_bazel_the_filter_picks_one_failing_case(self):
        env = {"TEST_TARGET": "//a:b", "COMBINATIONS_SIMULATE": "1"}
        output = user_runs.run(AWKWARD + CLASS + MAIN, env=env).output
        *command, only, setting = shlex.split(re.search(r"Rerun one:\n(.*)", output)[1])
        self.assertEqual(command, ["bazel", "test", "//a:b"])
        self.assertEqual(setting, "--test_env=COMBINATIONS_SIMULATE=1")
        env["TESTBRIDGE_TEST_ONLY"] = only.removeprefix("--test_filter=")
        self.assertIn("1 case: 1 failed.", user_runs.run(AWKWARD + CLASS + MAIN, env=env).output)


if __name__ == "__main__":
    absltest.main()
