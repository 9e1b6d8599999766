"""The `diagnose` option, as a user meets it under each runner."""

import json
import pathlib
import re
import subprocess
import tempfile
from unittest import mock

from absl.testing import absltest, parameterized

from combinations import combine, cover, generate, mark
from combinations._diagnose import _extra_runs
from combinations._run._state import STATE
from tests import suites, user_runs

HEAD = """
import itertools, unittest, warnings
import pytest
from absl.testing import absltest, parameterized
from combinations import combine, cover, generate, process_index, times

AXES = {key: [0, 1, 2] for key in "abcde"}
ROWS = cover(AXES, where=lambda a, e: (a, e) != (2, 2))
FIRST = {key: ROWS[0][key] for key in "ab"}
# No listed row has these values, but rows that only just lack FIRST do.
HIDDEN = [
    dict(zip("abc", values)) for values in itertools.product(range(3), repeat=3)
    if values[0] == FIRST["a"] and not any(tuple(row.values())[:3] == values for row in ROWS)
]

def check(name, **row):
    with open("ran", "a") as log:
        print(name, *row.values(), file=log)
    assert (row["a"], row["e"]) != (2, 2), "outside where"
    if FIRST.items() <= row.items():
        raise KeyError(row["c"])
    assert not any(each.items() <= row.items() for each in HIDDEN)
"""
METHODS = """
class Case(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.is_set_up = True

    @classmethod
    def tearDownClass(cls):
        cls.is_set_up = False

    @generate(ROWS)
    def test_local(self, **row):
        assert self.is_set_up
        warnings.warn(str(row))
        check("local", **row)

    @generate(times(cover({key: [0, 1] for key in "abc"}), combine(num_workers=2)))
    def test_workers(self, a, b, c):
        with self.subTest(rank=1):
            assert not (a and c and process_index() == 1)
        if not a and not b:
            raise OSError

    @generate(combine(x=[1, 2]))
    def test_flaky(self, x):
        try:
            open(f"flaky{x}", "x").close()
        except FileExistsError:
            return
        assert x == 1

if __name__ == "__main__":
    absltest.main()
"""
FUNCTION = """
@pytest.fixture(scope="module")
def opened():
    state = ["open"]
    yield state
    state.clear()

@pytest.mark.parametrize("z", ["u", "v"])
@generate(ROWS)
def test_function(a, b, c, d, e, z, tmp_path, opened):
    (tmp_path / "new").mkdir()
    assert opened
    assert (z, b, d) != ("v", 0, 1)
"""


class RunnersTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = self.enter_context(user_runs.temporary_folder())

    def shell(self, command):
        """Returns the exit code and output of a printed command, and the rows that it ran."""
        (self.folder / "ran").write_text("")
        env = user_runs.environment(COMBINATIONS_REPORT="r.json")
        done = subprocess.run(
            command, shell=True, cwd=self.folder, env=env, capture_output=True, text=True
        )
        ran = (self.folder / "ran").read_text().splitlines()
        return done.returncode, done.stdout + done.stderr, ran

    def report(self):
        tests = json.loads((self.folder / "r.json").read_text())["tests"]
        return {test["name"].rpartition(".")[2]: test for test in tests}

    @parameterized.parameters("absltest", "xdist")
    def test_causes_are_found_and_no_count_changes(self, runner):
        source = HEAD + METHODS + (FUNCTION if runner == "xdist" else "")
        (self.folder / user_runs.FILE).write_text(source)
        env = {"COMBINATIONS_DIAGNOSE": "1", "COMBINATIONS_REPORT": "r.json"}
        done = user_runs.python(user_runs.RUNNERS[runner], self.folder, env, timeout=600)
        tests = self.report()
        self.assertEqual(done.code, 1, done.output)
        self.assertNotIn("Note:", done.output)
        self.assertEqual(
            tests["test_workers"]["causes"], [{"a": "0", "b": "0"}, {"a": "1", "c": "1"}]
        )
        self.assertRegex(done.output, r"a=0, b=0: OSError at user_test.py:\d+\n")
        self.assertRegex(done.output, r"it is flaky.*\n +x=2: failed with .*, then passed\n")
        self.assertEqual(tests["test_flaky"]["causes"], [])

        local, listed = tests["test_local"], len(tests["test_local"]["cases"])
        ran = (self.folder / "ran").read_text().splitlines()
        self.assertLen(ran, listed + local["extra_runs"])
        self.assertFalse([row for row in ran if re.fullmatch("local 2 . . . 2", row)])
        self.assertIn("\nDiagnosing Case.test_flaky, in at most 200 extra runs: .\n", done.output)

        cases = [case for test in tests.values() for case in test["cases"]]
        if runner == "absltest":
            self.assertIn(f"Ran {len(cases)} tests", done.output)
        else:
            self.assertEqual(tests["test_function"]["causes"], [{"b": "0", "d": "1", "z": "v"}])
            failed = sum(e["outcome"] == "failed" for case in cases for e in case["events"])
            self.assertRegex(done.output, rf"\n{failed} failed, \d+ passed, {listed} warnings")

        unlisted = next(line for line in local["diagnosis"] if "COMBINATIONS_SELECT" in line)
        code, output, ran = self.shell(unlisted)
        self.assertEqual(code, 1, output)
        self.assertIn("1 case: 1 failed.", output)
        values = re.search(r"SELECT=(\S+)", unlisted)[1]
        self.assertEqual(ran, [" ".join(["local", *re.findall(r"\d", values)])])

    @parameterized.parameters(("unittest", METHODS), ("pytest", METHODS), ("pytest", FUNCTION))
    def test_an_ambiguous_summary_gives_the_command_that_diagnoses(self, runner, tests):
        source = HEAD + tests.replace("def test_workers", "def _workers").replace("x == 1", "x")
        (self.folder / user_runs.FILE).write_text(source)
        output = user_runs.python(user_runs.RUNNERS[runner], self.folder).output
        self.assertNotIn("Diagnosing", output)
        _, output, _ = self.shell(re.search(r"To find the exact cause:\n(.*)", output)[1])
        (test,) = self.report().values()
        self.assertNotEmpty(test["causes"], output)
        self.assertIsNone(test["diagnose"])

    @parameterized.parameters("absltest", "pytest")
    def test_a_cache_that_lacks_a_key_is_said_to_depend_on_order(self, runner):
        source = """
cache = {}

class Case(parameterized.TestCase):
    @generate(combine(dtype=["f16", "f32"], size=[1, 2]))
    def test_cached(self, dtype, size):
        assert cache.setdefault(dtype, size) == size

if __name__ == "__main__":
    absltest.main()
"""
        (self.folder / user_runs.FILE).write_text(HEAD + source)
        # The process that runs one case alone must neither diagnose nor write these files.
        options = "--combinations-diagnose --combinations-report=r.json --junitxml=r.xml"
        (self.folder / "pytest.ini").write_text(f"[pytest]\naddopts = {options}")
        env = {"COMBINATIONS_DIAGNOSE": "1", "COMBINATIONS_REPORT": "r.json"}
        env["XML_OUTPUT_FILE"] = str(self.folder / "r.xml")
        done = user_runs.python(user_runs.RUNNERS[runner], self.folder, env)
        self.assertIn("test_cached: it depends on order, so no cause is stated", done.output)
        self.assertIn("\n    dtype=f16, size=2: failed with AssertionError at ", done.output)
        self.assertEqual(self.report()["test_cached"]["causes"], [])
        self.assertEqual((self.folder / "r.xml").read_text().count("<testcase "), 4)

    def test_the_last_failures_alone_are_enough_to_start_from(self):
        (self.folder / user_runs.FILE).write_text(HEAD + FUNCTION)
        user_runs.python(["-m", "pytest"], self.folder)
        args = ["--lf", "-x", "--combinations-diagnose", "--combinations-select=z=v"]
        done = user_runs.python(["-m", "pytest", *args], self.folder)
        self.assertIn("1 case: 1 failed.", done.output)
        self.assertIn("\n    b=0, d=1, z=v: AssertionError at user_test.py:", done.output)

    def test_the_manual_shows_what_its_example_prints(self):
        page = (user_runs.ROOT / "docs" / "diagnosing.md").read_text()
        source, shown, *_ = re.findall(r"(?s)```(?:py|text)\n(.*?)```", page)
        (self.folder / "kernel_test.py").write_text(source)
        args = ["-m", "pytest", "--combinations-diagnose"]
        output = user_runs.python(args, self.folder, user_runs.ALL_PLUGINS).output
        for line in shown.splitlines():
            self.assertIn(line.strip().removeprefix("python"), output)


class InProcessTest(parameterized.TestCase):
    def run_class(self, test_class, **options):
        """Returns the runner's counts, and the report."""
        STATE.take_notes()  # Those of earlier tests, whose runs had no summary.
        path = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()), "r.json")
        self.enter_context(mock.patch.dict("os.environ", TEST_TOTAL_SHARDS="1"))  # Under Bazel too.
        outcome = suites.Outcome()
        outcome.stream = mock.Mock(spec=["write", "writeln", "flush"])
        with suites.options(backend="numpy", report=path, **{"diagnose": 1, **options}):
            absltest.TestLoader().loadTestsFromTestCase(test_class).run(outcome)
            outcome.stopTestRun()
        return outcome.counts, json.loads(path.read_text()) if path.exists() else None

    def sparse(self, body):
        class Case(parameterized.TestCase):
            @generate(cover({key: [0, 1, 2] for key in "abcd"}))
            def test(self, **row):
                body(**row)

        return Case

    def test_a_selected_run_is_diagnosed_within_the_whole_matrix(self):
        counts, report = self.run_class(
            self.sparse(lambda a, b, **_: self.assertFalse(a == b == 1)), select="a=1,b=1"
        )
        self.assertEqual(counts, {"failed": 1})
        self.assertEqual(report["tests"][0]["causes"], [{"a": "1", "b": "1"}])

    def test_only_diagnose_lets_select_name_an_unlisted_combination(self):
        ran = []
        test_class = self.sparse(lambda **row: ran.append(row))
        suites.run(test_class)
        row = {**ran[0], "d": (ran[0]["d"] + 1) % 3}
        select = ",".join(f"{key}={value}" for key, value in row.items())
        ran.clear()
        self.assertEqual(self.run_class(test_class, select=select, diagnose=0)[0], {"errors": 1})
        counts, report = self.run_class(test_class, select=select)
        self.assertEqual((counts, ran), ({"passed": 1}, [row]))
        self.assertIn("does not list the selected combination", report["notes"][0])

    def test_the_budget_ends_it_and_what_is_open_is_said(self):
        self.enter_context(mock.patch.object(_extra_runs, "MAX_RUNS", 2))
        _, report = self.run_class(self.sparse(lambda a, b, **_: self.assertFalse(a == b == 1)))
        (test,) = report["tests"]
        self.assertEqual((test["causes"], test["extra_runs"]), ([], 2))
        self.assertStartsWith(test["diagnosis"][0], "the diagnosis stopped after 2 extra runs")
        self.assertStartsWith(test["diagnosis"][-1], "Still open: ")

    def test_ctrl_c_keeps_the_results_of_the_cases(self):
        calls = iter(range(99))

        def body(a, b, **_):
            if next(calls) == 11:
                raise KeyboardInterrupt
            assert not a == b == 1

        counts, report = self.run_class(self.sparse(body))
        self.assertEqual(counts, {"passed": 8, "failed": 1})
        self.assertEndsWith(report["tests"][0]["diagnosis"][0], "it was interrupted")

    def test_a_class_that_cannot_be_set_up_twice_gives_a_note(self):
        test_class = self.sparse(lambda a, **_: self.assertTrue(a))
        test_class.setUpClass = mock.Mock(side_effect=[None, OSError("taken")])
        counts, report = self.run_class(test_class)
        self.assertEqual(counts, {"passed": 6, "failed": 3})
        self.assertEqual(report["notes"], ["The diagnosis of Case.test met OSError: taken"])

    def test_marks_hold_in_extra_runs_and_a_key_may_be_absent(self):
        ran = []
        skipped = mark(combine(s="skipped"), absltest.skip("no"))

        class Case(parameterized.TestCase):
            @generate(cover({key: [0, 1] for key in "abc"}, skipped + combine(s=["x", "y"]) + [{}]))
            def test(self, a, b, c, s=None):
                ran.append(s)
                assert s or not a

        _, report = self.run_class(Case)
        self.assertNotIn("skipped", ran)
        self.assertEqual(report["tests"][0]["causes"], [{"a": "1", "s": "(absent)"}])
        self.assertStartsWith(report["tests"][0]["diagnosis"][1], "a=1, no s: AssertionError")


if __name__ == "__main__":
    absltest.main()
