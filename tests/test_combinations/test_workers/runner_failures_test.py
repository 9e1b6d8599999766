"""No failure of a MultiProcessRunner's task is lost, and each arrives as what it was."""

import dataclasses
import os
import pathlib
import signal
import socket
import tempfile
import threading
import time
import traceback
import unittest
import urllib.error

from absl.testing import absltest, parameterized

from combinations import multi_process_runner as mpr
from tests import suites, user_runs
from tests.processes import eventually


def one():
    return mpr.create_cluster_spec()


def throw(make):
    raise make()


class FormatsItsArgument(Exception):
    def __init__(self, step):
        super().__init__(f"diverged at step {step}")


class NeedsKeywords(Exception):
    def __init__(self, *, step):
        super().__init__(step)
        self.step, self.lock = step, threading.Lock()


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    step: int


class ReducesToText(Exception):
    def __reduce__(self):
        return str, ("no error",)


class ShowsItsLock(Exception):
    def __init__(self):
        self.lock = threading.Lock()

    def __str__(self):
        return f"locked: {self.lock.locked()}"


class Unprintable(Exception):
    def __str__(self):
        raise KeyError("no text")


def http_error():
    return urllib.error.HTTPError("/", 404, "Not Found", {}, socket.socket().makefile("rb"))


class ExceptionTest(parameterized.TestCase):
    @parameterized.parameters(
        (http_error, urllib.error.HTTPError, "HTTP Error 404: Not Found", {"code": 404}),
        (lambda: FormatsItsArgument(3), FormatsItsArgument, "diverged at step 3", {}),
        (lambda: NeedsKeywords(step=3), NeedsKeywords, "3", {"step": 3}),
        (lambda: Frozen(3), Frozen, "3", {"step": 3}),
        (lambda: ReducesToText("odd"), ReducesToText, "odd", {}),
        (ShowsItsLock, ShowsItsLock, "locked: False", {}),
        (lambda: OSError(2, "gone", "f"), FileNotFoundError, "[Errno 2] gone: 'f'", {"errno": 2}),
        (Unprintable, Unprintable, None, {}),
        (lambda: KeyError(threading.Lock()), KeyError, None, {}),
        (KeyboardInterrupt, RuntimeError, "KeyboardInterrupt", {}),
    )
    def test_an_awkward_exception_keeps_its_type_and_text(self, make, kind, text, attributes):
        try:
            mpr.run(throw, one(), args=[make])
        except kind as error:
            self.assertIn("in throw", "".join(traceback.format_exception(error)))
            self.assertEqual(error.mpr_result.return_value, [])
            self.assertEqual({name: getattr(error, name) for name in attributes}, attributes)
            if text:
                self.assertEqual(str(error), text)
        else:
            self.fail("Nothing was raised.")

    def test_a_closures_traceback_has_its_source(self):
        with self.assertRaises(ZeroDivisionError) as caught:
            mpr.run(lambda: 12 / 0, one())
        self.assertIn("lambda: 12 / 0", str(caught.exception.__cause__))


def has_ended(runner, index=0):
    """Looks as a test cannot, so that the runner does not count the end as seen."""
    return eventually(lambda: runner._tasks["worker", index].worker.has_ended)


class ReplacedTaskTest(parameterized.TestCase):
    @parameterized.parameters(
        (lambda: 1 / 0, ZeroDivisionError), (lambda: os._exit(3), mpr.UnexpectedSubprocessExitError)
    )
    def test_a_failure_before_terminate_outlives_the_restart(self, fn, kind):
        runner = mpr.MultiProcessRunner(fn, one())
        runner.start()
        self.assertTrue(has_ended(runner))
        runner.terminate("worker", 0)
        runner.start_single_process("worker", 0, fn=int)
        self.assertRaises(kind, runner.join)

    def test_an_exit_that_the_test_saw_or_caused_is_no_failure(self):
        runner = mpr.MultiProcessRunner(lambda: os._exit(42), one())
        runner.start()
        self.assertTrue(eventually(lambda: runner.get_process_exit_code("worker", 0) == 42))
        runner.start_single_process("worker", 0, fn=signal.pause)
        os.kill(runner.get_process_id("worker", 0), signal.SIGKILL)
        self.assertTrue(has_ended(runner))
        runner.start_single_process("worker", 0, fn=int)
        self.assertEqual(runner.join().return_value, [0])

    @parameterized.parameters((ConnectionError, True), (AssertionError, False))
    def test_a_killed_peer_explains_an_error_but_not_an_assertion(self, kind, passes):
        def fail_later():
            while not os.listdir(folder):
                time.sleep(0.01)
            raise kind

        folder = self.enter_context(tempfile.TemporaryDirectory())
        runner = mpr.MultiProcessRunner(signal.pause, mpr.create_cluster_spec(num_workers=2))
        runner.start_single_process("worker", 0, fn=fail_later)
        runner.start_single_process("worker", 1)
        runner.terminate("worker", 1)
        pathlib.Path(folder, "killed").touch()
        self.assertTrue(has_ended(runner))
        runner.start_single_process("worker", 0, fn=int)
        if passes:
            self.assertEqual(runner.join().return_value, [0])
        else:
            self.assertRaises(kind, runner.join)

    def test_a_spec_past_the_limit_is_refused_at_once(self):
        spec = {"worker": ["localhost:1"] * 100, "ps": ["localhost:1"] * 30}
        self.assertRaisesRegex(ValueError, "130 tasks.*128", mpr.MultiProcessRunner, int, spec)


PROGRAM = """
import atexit, os, pathlib, pytest, threading, time
from combinations import multi_process_runner as mpr

def start(fn):
    runner = mpr.MultiProcessRunner(fn, mpr.create_cluster_spec())
    runner.start()
    return runner

@pytest.fixture(scope="module")
def joined_by_its_fixture():
    runner = start(lambda: 1 / 0)
    yield
    with pytest.raises(ZeroDivisionError):
        runner.join()

@pytest.fixture
def forgotten():
    start(lambda: os._exit(3))

def test_function():
    start(lambda: {}["planted"])

def test_fixture(forgotten): pass

def test_thread():
    thread = threading.Thread(target=start, args=[lambda: {}["in a thread"]])
    thread.start()
    thread.join()

def fail_when_told():
    while not os.path.exists("now"):
        time.sleep(0.01)
    raise KeyError("after its test")

def test_fails_later():
    global late
    late = start(fail_when_told)

def test_tells_it_to():
    pathlib.Path("now").touch()
    while late.process_exists("worker", 0):
        time.sleep(0.01)

def test_correct(joined_by_its_fixture): pass

if __name__ == "__main__":
    atexit.register(print, "other exit functions ran")
    start(lambda: {}["planted"])
"""


class UnjoinedTest(absltest.TestCase):
    def test_the_test_or_class_that_started_the_runner_fails(self):
        def start(fn):
            runner = mpr.MultiProcessRunner(fn, one())
            runner.start()
            return runner

        class Case(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                start(lambda: {}["of the class"])

            def test_forgets(self):
                start(lambda: {}["of the test"])

            def test_terminates_too_late(self):
                runner = start(lambda: {}["before terminate"])
                has_ended(runner)
                runner.terminate_all()

            def test_correct_joins_in_a_cleanup(self):
                self.addCleanup(self.assertRaises, ZeroDivisionError, start(lambda: 1 / 0).join)

            def test_correct_terminates_a_server(self):
                start(signal.pause).terminate_all()

            def test_correct_never_starts(self):
                mpr.MultiProcessRunner(int, one())

        outcome = suites.run(Case)
        self.assertEqual(outcome.counts, {"passed": 3, "failed": 2, "errors": 1})
        for words in ("of the class", "of the test", "before terminate"):
            self.assertIn(f"[worker-0] KeyError: '{words}'", outcome.text)

    def test_under_pytest_with_xdist(self):
        done = user_runs.run(PROGRAM, "xdist", ["-n", "1"])
        self.assertIn("6 passed, 4 errors", done.output)
        self.assertRegex(done.output, r"teardown of test_thread(.*\n)+.*KeyError: 'in a thread'")
        self.assertIn("KeyError: 'after its test'", done.output)
        self.assertRegex(done.output, r"teardown of test_function(.*\n)+.*KeyError: 'planted'")
        self.assertIn("worker-0 exited with code 3", done.output)

    def test_outside_any_test_the_program_fails_at_exit(self):
        done = user_runs.run(PROGRAM)
        self.assertEqual(done.code, 1)
        self.assertRegex(done.output, r"never joined(.*\n)+.*KeyError: 'planted'")
        self.assertIn("other exit functions ran", done.output)


if __name__ == "__main__":
    absltest.main()
