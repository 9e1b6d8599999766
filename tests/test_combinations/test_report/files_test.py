"""Reports are written whole, keep their format, and merge."""

import dataclasses
import json
import os
import pathlib
import unittest
from unittest import mock

from absl.testing import absltest, parameterized

from combinations import combine, generate
from combinations._report import _destination, _page, _record
from tests import suites, user_runs
from tests.test_combinations.test_report import records

SAMPLE = pathlib.Path(__file__).with_name("version_1.json").read_text()
# Written by the first release, in a pytest run with workers, a comparison and diagnosis.
EARLIER = pathlib.Path(__file__).with_name("earlier_release.json").read_text()
FILE = """
import os, tempfile
from absl.testing import absltest, parameterized
from combinations import combine, generate
from combinations._report._record import Compared, ModuleDifference
from combinations._run._case import Watcher, watch

class Measures(Watcher):
    def before(self, run, execute):
        run.compared = [Compared("loss", 0.5, 4e-6, 1e-6)]
        run.modules = [ModuleDifference("mlp", "Linear", "forward", None, True)]

class Case(parameterized.TestCase):
    @generate(combine(x=[1, "1", "\\ud800"], y=[[], (2, 3)]))
    @lambda test: watch(test, Measures())
    def test(self, x, y):
        os.chdir(tempfile.gettempdir())
        if y == []:
            y.append("changed")
        self.assertNotEqual(x, "1", "no \\ud800 strings")

    def test_ordinary(self):
        assert False

if __name__ == "__main__":
    absltest.main()
"""


class FolderTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = self.enter_context(user_runs.temporary_folder())

    def python(self, *args, source=FILE, **env):
        (self.folder / user_runs.FILE).write_text(source)
        return user_runs.python(args, self.folder, env)

    def read(self, name):
        return _record.from_json((self.folder / name).read_text())


class FormatTest(parameterized.TestCase):
    def test_version_1_is_read_and_written_as_it_always_was(self):
        report = _record.from_json(SAMPLE)
        expected = {**json.loads(SAMPLE), "notes": []}
        for test in expected["tests"]:
            test.update(causes=[], extra_runs=0, diagnosis=[], diagnose=None, matrix_size=0)
            for case in test["cases"]:
                case.update(compared=[], own_reference=False, error=None, modules=[])
                case.update(own_harness="")
                for event in case["events"]:
                    event.update(message="")
        for event in expected["events"]:
            event.update(message="")
        self.assertEqual(json.loads(_record.to_json(report)), expected)
        self.assertIn("the only failure has strategy=Mirrored2GPUs", _page.render([report]))

    def test_a_report_of_the_first_release_is_read_whole(self):
        def known(now, then):
            if isinstance(then, dict):
                return {key: known(now[key], then[key]) for key in then}
            if isinstance(then, list):
                return [known(*pair) for pair in zip(now, then, strict=True)]
            return now

        written, earlier = _record.to_json(_record.from_json(EARLIER)), json.loads(EARLIER)
        self.assertEqual(known(json.loads(written), earlier), earlier)

    def test_the_optional_fields_are_read_back(self):
        compared = [_record.Compared("loss", 0.5, 4.0, 1.0), _record.Compared("grads", None, 0.0)]
        modules = [_record.ModuleDifference("mlp", "Linear", "backward", 44.0, True)]
        case = records.case({}, "failed", compared=compared, own_reference=True, modules=modules)
        test = _record.TestRecord("a.py", "test", [case], [{"x": "1"}], 3)
        report = dataclasses.replace(records.report({}), tests=[test], notes=["Look."])
        self.assertEqual(_record.from_json(_record.to_json(report)), report)

    def test_joining_keeps_each_cause_once_unless_a_pass_contradicts_it(self):
        passed = records.case({"x": 2, "y": 1})
        (joined,) = _record.grouped(
            [
                _record.TestRecord("a.py", "test", [], [{"x": "1"}, {"x": "2"}], 3),
                _record.TestRecord("a.py", "test", [passed], [{"x": "1"}, {"y": "2"}], 4),
            ]
        )
        self.assertEqual((joined.causes, joined.extra_runs), ([{"x": "1"}, {"y": "2"}], 7))

    def test_a_field_from_a_later_release_is_ignored(self):
        later = SAMPLE.replace('"position"', '"new": [], "position"')
        self.assertEqual(_record.from_json(later), _record.from_json(SAMPLE))

    @parameterized.parameters(
        ('"version": 1', '"version": 2', "Its version is 2"),
        ('"format"', '"other"', "not one that the report option wrote"),
        ('"tests": [', '"tests": ', "not JSON"),
        ('"outcome": "passed"', '"outcome": "fine"', "report.tests[0].cases[0].outcome"),
        ("0.0135", "NaN", "report.tests[0].cases[1].seconds"),
        ('"mode": "eager"', '"mode": 1', "report.tests[0].cases[0].values.mode"),
        ('"complete": true,', "", "report.complete is missing"),
    )
    def test_a_damaged_report_is_refused_with_the_place(self, good, bad, words):
        with self.assertRaises(ValueError) as caught:
            _record.from_json(SAMPLE.replace(good, bad))
        self.assertIn(words, str(caught.exception))

    def test_a_huge_text_keeps_both_ends(self):
        text = _record.event("failed", "", "start" + "x" * 10**6 + "end").text
        self.assertRegex(text, r"^startx+\n\[950,008 characters left out\]\nx+end$")


class WriteTest(FolderTest):
    @parameterized.parameters("absltest", "unittest", "pytest", "xdist")
    def test_every_runner_writes_the_same_cases(self, runner):
        # xdist cannot send a lone surrogate in a message of its own.
        source = FILE.replace("no \\ud800", "no") if runner == "xdist" else FILE
        done = self.python(
            *user_runs.RUNNERS[runner], source=source, COMBINATIONS_REPORT="new/r.json"
        )
        self.assertIn("6 cases: 4 passed, 2 failed. Report: new/r.json", done.output)
        self.assertEqual(os.listdir(self.folder / "new"), ["r.json"])
        report = self.read("new/r.json")
        (test,) = report.tests
        self.assertEqual(
            (test.file, test.name, report.complete), ("user_test.py", "Case.test", True)
        )
        self.assertEqual(
            [(case.values["x"], case.values["y"], case.outcome) for case in test.cases],
            [
                (x, y, "failed" if x == "'1'" else "passed")
                for x in ("1", "'1'", r"'\ud800'")
                for y in ("[]", "(2, 3)")
            ],
        )
        self.assertIn("self.assertNotEqual(x", test.cases[2].events[0].text)
        self.assertNotIn("lifecycle", test.cases[2].events[0].text)
        self.assertTrue(all(case.seconds > 0 for case in test.cases))
        self.assertEqual(test.cases[2].compared, [_record.Compared("loss", 0.5, 4e-6, 1e-6)])
        self.assertEqual(
            test.cases[2].modules,
            [_record.ModuleDifference("mlp", "Linear", "forward", None, True)],
        )
        (outside,) = report.events
        self.assertEndsWith(outside.where, "test_ordinary")
        self.assertStartsWith(test.cases[2].events[0].message, "AssertionError: '1' == '1' : no ")
        self.assertRegex(outside.message, r"^AssertionError(: assert False| at user_test.py:\d+)$")

    def test_a_run_in_which_no_case_starts_still_replaces_the_old_report(self):
        (self.folder / "r.json").write_text(SAMPLE)
        source = "def setUpModule(): raise OSError('no disk')" + FILE
        done = self.python(user_runs.FILE, "--combinations_report=r.json", source=source)
        self.assertIn("No case ran: Case.test", done.output)
        self.assertIn("no disk", self.read("r.json").events[0].text)

    @parameterized.parameters("absltest", "pytest")
    def test_an_interrupted_run_keeps_the_cases_that_ended(self, runner):
        source = FILE.replace(
            "os.chdir(", "if next(calls) == 2: raise KeyboardInterrupt\n        ("
        )
        source = "calls = iter(range(6))" + source
        self.python(*user_runs.RUNNERS[runner], source=source, COMBINATIONS_REPORT="r.json")
        report = self.read("r.json")
        self.assertFalse(report.complete)
        self.assertLen(list(report.cases()), 2)

    @parameterized.parameters(
        ("r.txt", "ends in .html or .json"),
        ("folder.html", "not a regular file"),
        ("file/r.html", "file is not a folder"),
        ("x" * 300 + ".html", "too long"),
    )
    def test_a_bad_path_is_refused_before_any_case(self, name, words):
        class Case(unittest.TestCase):
            @generate(combine(x=[1, 2]))
            def test(self, x):
                pass

        (self.folder / "folder.html").mkdir()
        (self.folder / "file").touch()
        self.enter_context(mock.patch.dict(os.environ, TEST_TOTAL_SHARDS="1"))  # No suffix.
        outcome = suites.run(Case, report=self.folder / name)
        self.assertEqual(outcome.counts, {"errors": 1})
        self.assertIn(words, outcome.text)

    def test_bazel_and_torchrun_choose_the_folder_and_the_name(self):
        env = {"TORCHELASTIC_RUN_ID": "a", "RANK": "3", "TEST_UNDECLARED_OUTPUTS_DIR": "kept"}
        self.python(user_runs.FILE, "--combinations_report=r.html", **env)
        self.assertEqual(os.listdir(self.folder / "kept"), ["r.rank-3.html"])

    def test_a_run_id_with_no_rank_leaves_the_name_alone(self):
        self.python(user_runs.FILE, "--combinations_report=r.html", TORCHELASTIC_RUN_ID="a")
        self.assertIn("r.html", os.listdir(self.folder))

    def test_pytest_refuses_a_bad_path_before_any_test(self):
        done = self.python("-m", "pytest", "--combinations-report", "user_test.py/r.html")
        self.assertEqual(done.code, 4)
        self.assertRegex(done.output, "(?m)^ERROR: The report cannot be written")

    @parameterized.parameters(
        [[user_runs.FILE, "--combinations_select=z=1"]],
        [["-m", "pytest", "--combinations-select=z=1"]],
        [["-m", "pytest", "--collect-only"]],
    )
    def test_a_run_that_is_refused_or_only_looks_keeps_the_old_report(self, args):
        (self.folder / "r.json").write_text(SAMPLE)
        self.python(*args, COMBINATIONS_REPORT="r.json")
        self.assertEqual((self.folder / "r.json").read_text(), SAMPLE)

    def test_a_write_that_fails_leaves_the_old_report_and_no_litter(self):
        def fill_the_disk(draft, text, encoding):
            draft.write_bytes(b"half")
            raise OSError(28, "No space left on device")

        path = self.folder / "r.json"
        path.write_text(SAMPLE)
        with (
            mock.patch.object(pathlib.Path, "write_text", fill_the_disk),
            self.assertRaisesRegex(ValueError, "No space left"),
        ):
            _destination.write(path, records.report({}))
        self.assertEqual((path.read_text(), os.listdir(self.folder)), (SAMPLE, ["r.json"]))

    @parameterized.parameters("absltest", "pytest")
    def test_a_report_that_cannot_be_written_at_the_end_fails_the_run(self, runner):
        source = FILE.replace("os.chdir(", "return os.makedirs('r.html', exist_ok=True)\n        (")
        source = source.replace("assert False", "pass")
        done = self.python(*user_runs.RUNNERS[runner], source=source, COMBINATIONS_REPORT="r.html")
        self.assertIn("6 cases: 6 passed.", done.output)
        self.assertIn("The report cannot be written", done.output)
        self.assertNotEqual(done.code, 0)


class MergeTest(FolderTest):
    def merge(self, *args):
        return self.python("-m", "combinations", "merge", *args)

    def test_shards_write_apart_and_merge_into_one_page(self):
        for index in "01":
            env = {"TEST_TOTAL_SHARDS": "2", "TEST_SHARD_INDEX": index}
            self.python(user_runs.FILE, "--combinations_report=r.json", **env)
        first, second = "r.shard-0-of-2.json", "r.shard-1-of-2.json"
        done = self.merge(first, second, f"./{first}", "--output", "all.html")
        self.assertEqual(done.code, 0, done.output)
        self.assertIn("6 cases: 4 passed, 2 failed.", done.output)
        self.assertNotIn("missing", done.output)
        self.assertIn("both failures have x='1'", (self.folder / "all.html").read_text())
        self.assertIn(
            "Shards are missing: of 2, this has only 1.", self.merge(second, "-o", "a.html").output
        )

    def test_runs_on_two_backends_gain_that_axis(self):
        runs = [
            records.report({"test": [records.case({"x": 1}, outcome, backend=backend)]})
            for backend, outcome in (("jax", "passed"), ("torch", "failed"))
        ]
        self.assertIn("the only failure has (backend)=torch", _page.render(runs))

    @parameterized.parameters(
        (["good.json", "absent.json", "-o", "old.html"], "absent.json cannot be read"),
        (["good.json", "old.html", "-o", "old.html"], "old.html cannot be merged. It is not JSON"),
        (["-o", "good.json", "good.json"], "must end in .html"),
    )
    def test_bad_input_changes_no_file(self, args, words):
        files = {"good.json": SAMPLE, "old.html": "<p>old"}
        for name, text in files.items():
            (self.folder / name).write_text(text)
        done = self.merge(*args)
        self.assertEqual(done.code, 2)
        self.assertIn(words, done.output)
        self.assertEqual({name: (self.folder / name).read_text() for name in files}, files)


if __name__ == "__main__":
    absltest.main()
