import contextlib
import io
import json
import os
import pathlib
import signal
import sys
import tempfile
import threading
import time
import unittest

from absl.testing import absltest, parameterized

from combinations import combine, generate
from combinations import multi_process_runner as mpr
from strategies import runtime
from strategies import strategy_combinations as fixtures
from tests import suites, user_runs


class QuotaError(Exception):
    pass


def task():
    return "{type}-{index}".format(**json.loads(os.environ["TF_CONFIG"])["task"])


def two():
    return mpr.create_cluster_spec(num_workers=2)


def on_worker_1(action):
    """Returns a function in which worker 1 does `action` while worker 0 waits for it."""
    return lambda: action() if task() == "worker-1" else mpr.get_barrier().wait()


class RunTest(parameterized.TestCase):
    def test_a_closure_runs_in_every_task_and_values_come_in_order(self):
        spec = mpr.create_cluster_spec(has_chief=True, num_workers=2, num_ps=1, has_eval=True)
        self.prefix = "!"

        def fn(a, b):
            self.assertEqual(json.loads(os.environ["TF_CONFIG"])["cluster"], spec)
            self.assertEqual(json.loads(os.environ["TF_CONFIG"])["rpc_layer"], "grpc")
            mpr.get_barrier().wait()
            return None if task() == "ps-0" else f"{self.prefix}{task()}{a}{b}"

        result = mpr.run(fn, spec, "grpc", args=("a",), kwargs={"b": "b"})
        names = ["chief-0", "worker-0", "worker-1", "evaluator-0"]
        self.assertEqual(result.return_value, [f"!{name}ab" for name in names])

    def test_output_is_labelled_streamed_and_returned(self):
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            result = mpr.run(lambda: print("one\ntwo", end=""), two(), return_output=True)
        lines = [f"[worker-{i}]:    {word}\n" for i in (0, 1) for word in ("one", "two")]
        self.assertCountEqual(result.stdout, lines)
        self.assertCountEqual(shown.getvalue().splitlines(True), lines)

    def test_an_error_is_raised_again_as_itself_with_its_traceback(self):
        def overspend():
            raise QuotaError("spent", 3)

        with self.assertRaises(QuotaError) as caught:
            mpr.run(on_worker_1(overspend), two())
        self.assertEqual(caught.exception.args, ("spent", 3))
        self.assertEqual(caught.exception.mpr_result.return_value, [])
        self.assertRegex(str(caught.exception.__cause__), r"\[worker-1\].*in overspend")

    def test_a_failure_beats_a_skip(self):
        def fn(other):
            raise unittest.SkipTest("no") if task() == "worker-0" else other

        self.assertRaises(KeyError, mpr.run, fn, two(), args=[KeyError()])
        self.assertRaises(unittest.SkipTest, mpr.run, fn, two(), args=[unittest.SkipTest()])

    @parameterized.parameters(
        (lambda: os._exit(3), "exited with code 3"),
        (lambda: sys.exit(42), "exited with code 42"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed by SIGKILL"),
    )
    def test_a_death_is_named(self, die, words):
        with self.assertRaisesRegex(mpr.UnexpectedSubprocessExitError, f"worker-1 {words}"):
            mpr.run(on_worker_1(die), two())

    def test_a_timeout_shows_stacks_and_keeps_the_results(self):
        mpr.run(task, two())
        with self.assertRaisesRegex(mpr.SubprocessTimeoutError, r"\[worker-0\].*in wait") as caught:
            mpr.run(on_worker_1(task), two(), timeout=3)
        self.assertEqual(caught.exception.mpr_result.return_value, ["worker-1"])

    def test_max_run_time_and_the_chiefs_end_stop_the_rest(self):
        self.assertEqual(mpr.run(lambda: time.sleep(600), two(), max_run_time=0.2).return_value, [])
        serve = lambda: task() if task() == "chief-0" else time.sleep(600)  # noqa: E731
        self.assertEqual(mpr.run(serve, mpr.create_cluster_spec(True)).return_value, ["chief-0"])

    def test_what_cannot_travel_is_named(self):
        with self.assertRaisesRegex(TypeError, "cannot be sent.*lock"):
            mpr.run(print, two(), args=[threading.Lock()])
        with self.assertRaisesRegex(TypeError, "lock"):
            mpr.run(threading.Lock, two())

    def test_the_barrier_holds_each_round_and_can_time_out(self):
        def fn(folder):
            for step in range(20):
                pathlib.Path(folder, f"{step}-{task()}").touch()
                mpr.get_barrier().wait()
                assert len([*pathlib.Path(folder).glob(f"{step}-*")]) == 2
            if task() == "worker-0":
                self.assertRaises(threading.BrokenBarrierError, mpr.get_barrier().wait, 0.05)
                return mpr.get_barrier().broken

        with tempfile.TemporaryDirectory() as folder:
            self.assertEqual(mpr.run(fn, two(), args=[folder]).return_value, [True])
        self.assertRaisesRegex(ValueError, "main process", mpr.get_barrier)

    def test_tasks_take_the_cases_mode(self):
        class Case(parameterized.TestCase):
            @generate(combine(mode=["graph", "eager"], backend=fixtures.numpy_backend))
            def test(self, mode):
                eager = mpr.run(runtime.executing_eagerly, two()).return_value
                self.assertEqual(eager, [mode == "eager"] * 2)

        self.assertEqual(suites.run(Case).counts, {"passed": 2})

    def test_a_main_programs_flags_and_classes_travel_both_ways(self):
        done = user_runs.run(
            """
            from absl import flags
            from absl.testing import absltest
            from combinations import multi_process_runner as mpr

            RATE = flags.DEFINE_float("rate", 1.0, "")
            class Mine(Exception): pass

            class Case(absltest.TestCase):
                def test(self):
                    def fn():
                        raise Mine(RATE.value)
                    with self.assertRaisesRegex(Mine, "0.5"):
                        mpr.run(fn, mpr.create_cluster_spec())

            if __name__ == "__main__":
                mpr.test_main()
            """,
            args=["--rate=0.5"],
        )
        self.assertEqual(done.code, 0, done.output)


class RunnerTest(absltest.TestCase):
    def test_a_terminated_task_can_be_started_again(self):
        runner = mpr.MultiProcessRunner(on_worker_1(lambda: time.sleep(600)), two())
        runner.start()
        first = runner.get_process_id("worker", 1)
        self.assertRaisesRegex(
            ValueError, "still running", runner.start_single_process, "worker", 1
        )
        runner.terminate("worker", 1)
        self.assertEqual(runner.get_process_exit_code("worker", 1), -signal.SIGKILL)
        self.assertFalse(runner.process_exists("worker", 1))
        self.assertRaises(ProcessLookupError, os.kill, first, 0)
        runner.start_single_process("worker", 1, fn=lambda: mpr.get_barrier().wait())
        self.assertCountEqual(runner.join().return_value, [0, 1])

    def test_auto_restart(self):
        def flaky(folder):
            tries = len(os.listdir(folder))
            pathlib.Path(folder, str(tries)).touch()
            return [lambda: os._exit(1), lambda: 1 / 0, lambda: "done"][tries]()

        with tempfile.TemporaryDirectory() as folder:
            spec = mpr.create_cluster_spec()
            runner = mpr.MultiProcessRunner(flaky, spec, auto_restart=True, args=[folder])
            runner.start()
            self.assertEqual(runner.join().return_value, ["done"])

    def test_misuse_names_the_fix(self):
        runner = mpr.MultiProcessRunner(task, two())
        self.assertRaisesRegex(ValueError, "start", runner.join)
        runner.start()
        self.assertRaisesRegex(ValueError, "already started", runner.start)
        self.assertRaisesRegex(ValueError, "ps-0 does not exist", runner.terminate, "ps", 0)
        runner.join()
        self.assertRaisesRegex(ValueError, "twice", runner.join)
        for spec in ({}, {"worker": 2}, {"worker": "localhost:1"}):
            self.assertRaisesRegex(ValueError, "create_cluster_spec", mpr.run, task, spec)


if __name__ == "__main__":
    absltest.main()
