"""Whole programs with multi-process cases: every runner, and every way to end."""

import collections
import json
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
import textwrap

from absl.testing import absltest, parameterized

from tests import frameworks, user_runs
from tests.processes import eventually, is_running

LIFECYCLE = """
import enum, os
from absl import flags
from absl.testing import absltest, parameterized
import combinations

Size = enum.Enum("Size", "SMALL LARGE")
SIZE = flags.DEFINE_enum_class("size", Size.SMALL, Size, "")

def log(event):
    with open(os.environ["LOG"], "a") as file:
        print("main" if combinations.in_main_process() else "worker", event, file=file)
    if os.environ.get("BREAK") == event and not combinations.in_main_process():
        raise KeyError(event)

def setUpModule(): log("setUpModule")
def tearDownModule(): log("tearDownModule")

class Case(parameterized.TestCase):
    @classmethod
    def setUpClass(cls): log("setUpClass")
    @classmethod
    def tearDownClass(cls): log("tearDownClass")
    def setUp(self): log("setUp")
    def tearDown(self): log("tearDown")

    @combinations.generate(combinations.combine(num_workers=2, x=[1, 2, 3]))
    def test(self, x):
        print("noise")
        log(f"test-{SIZE.value is Size.LARGE}")

if __name__ == "__main__":
    absltest.main()
"""

FUNCTIONS = """
import os, pytest
from combinations import combine, generate, in_main_process

TWO = combine(num_workers=2)

@pytest.fixture
def data(): return {"sizes": [1, 2]}

@generate(TWO)
def test_data(tmp_path, data):
    assert not in_main_process() and tmp_path.is_dir() and data == {"sizes": [1, 2]}

@generate(TWO)
def test_live(monkeypatch): pass

@generate(TWO)
def test_values_are_shown():
    answer = 41
    assert answer == 42

@generate(TWO)
def test_skip(): pytest.skip("from a worker")

@generate(TWO)
def test_xfail(): pytest.xfail("from a worker")

@pytest.mark.xfail(raises=KeyError, strict=True)
@generate(TWO)
def test_type(): {}[0]

class TestPlain:
    def setup_method(self): self.pid = os.getpid()

    @generate(TWO)
    def test_method(self, data):
        assert self.pid == os.getpid() and not in_main_process() and data
"""

HANGS = """
import os, pathlib, signal, subprocess, sys, time
from absl.testing import absltest
import combinations

class Case(absltest.TestCase):
    @combinations.generate(combinations.combine(num_workers=2))
    def test(self):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
        self.create_tempdir().create_file("left")
        pathlib.Path(combinations.shared_tempdir(), "left").touch()
        pathlib.Path(f"{os.getpid()}_{os.getppid()}_{child.pid}.pids").touch()
        if '"index": 1' in os.environ["TF_CONFIG"]:
            os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(120)

if __name__ == "__main__":
    absltest.main()
"""


class RunnerTest(parameterized.TestCase):
    def lifecycle(self, runner, args=(), **env):
        with tempfile.NamedTemporaryFile("r") as log:
            done = user_runs.run(LIFECYCLE, runner, args, {"LOG": log.name, **env})
            return done, collections.Counter(log.read().splitlines())

    @parameterized.parameters("absltest", "unittest", "pytest", "importlib")
    def test_fixtures_run_in_workers_and_a_passing_run_is_quiet(self, runner):
        done, events = self.lifecycle(runner)
        self.assertEqual(done.code, 0, done.output)
        self.assertNotIn("noise", done.output)
        once = ["setUpModule", "tearDownModule", "setUpClass", "tearDownClass"]
        expected = {f"main {event}": 1 for event in once}
        expected |= {f"worker {event}": 2 for event in once}
        expected |= {f"worker {event}": 6 for event in ("setUp", "tearDown", "test-False")}
        self.assertEqual(events, expected)

    def test_xdist(self):
        done, events = self.lifecycle("xdist")
        self.assertIn("3 passed", done.output)
        self.assertEqual(events["worker test-False"], 6)

    def test_parsed_flags_reach_the_workers(self):
        _, events = self.lifecycle("absltest", ["--size=large"])
        self.assertEqual(events["worker test-True"], 6)

    @parameterized.product(
        runner=["absltest", "pytest"], event=["setUpClass", "tearDownClass", "tearDownModule"]
    )
    def test_a_fixture_that_breaks_in_a_worker_fails_the_run(self, runner, event):
        done, _ = self.lifecycle(runner, BREAK=event, DB_PASSWORD="hunter2")
        self.assertEqual(done.code, 1, done.output)
        self.assertIn(f"worker-1: KeyError: '{event}'", done.output)
        self.assertNotIn("hunter2", done.output)

    @parameterized.parameters("pytest", "importlib", "xdist")
    def test_functions_and_plain_classes(self, runner):
        done = user_runs.run("", runner, ["deep/er"], files={"deep/er/x_test.py": FUNCTIONS})
        self.assertIn("1 failed, 3 passed, 1 skipped, 2 xfailed", done.output)
        self.assertIn("[worker-0] AssertionError: assert 41 == 42", done.output)

    def test_a_main_with_no_guard_names_the_fix(self):
        source = HANGS.replace('if __name__ == "__main__":\n    ', "")
        done = user_runs.run(source)
        self.assertEqual(done.code, 1)
        self.assertIn('under `if __name__ == "__main__":`', done.output)

    def test_a_matrix_that_differs_in_a_worker_names_the_fix(self):
        source = LIFECYCLE.replace("x=[1, 2, 3]", "x=os.getpid()")
        self.assertIn("must be the same", user_runs.run(source, env={"LOG": os.devnull}).output)

    def test_coverage_sees_lines_that_ran_in_workers(self):
        frameworks.check_installed("coverage")
        folder = self.enter_context(tempfile.TemporaryDirectory())
        pathlib.Path(folder, "a_test.py").write_text(LIFECYCLE)
        for args in (["run", "--branch", "--source=.", "a_test.py"], ["json"]):
            done = user_runs.python(["-m", "coverage", *args], folder, {"LOG": os.devnull})
            self.assertEqual(done.code, 0, done.output)
        report = json.loads(pathlib.Path(folder, "coverage.json").read_text())
        missed = [
            LIFECYCLE.split("\n")[n - 1] for n in report["files"]["a_test.py"]["missing_lines"]
        ]
        self.assertEqual(missed, ["        raise KeyError(event)"])


class EndingTest(parameterized.TestCase):
    @parameterized.parameters(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
    def test_nothing_is_left_behind(self, number):
        folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        (folder / "t").mkdir()
        # A shell starts a background job with this signal ignored.
        heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        (folder / "a_test.py").write_text(heed + textwrap.dedent(HANGS))
        parent = subprocess.Popen(
            [sys.executable, "a_test.py"],
            cwd=folder,
            env=user_runs.environment(TMPDIR=str(folder / "t")),
            stderr=subprocess.DEVNULL,
        )
        self.addCleanup(parent.kill)
        self.assertTrue(eventually(lambda: len([*folder.glob("*.pids")]) == 2))
        pids = {int(pid) for path in folder.glob("*.pids") for pid in path.stem.split("_")}
        self.assertLen([pid for pid in pids if is_running(pid)], 6)
        parent.send_signal(number)
        self.assertNotEqual(parent.wait(30), 0)
        self.assertTrue(eventually(lambda: not any(map(is_running, pids))))
        self.assertTrue(eventually(lambda: os.listdir(folder / "t") == ["absl_testing"]))
        self.assertEmpty(os.listdir(folder / "t" / "absl_testing"))


if __name__ == "__main__":
    absltest.main()
