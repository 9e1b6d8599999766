"""A case in workers has the verdict that it earned, and gets it without a hang."""

import json
import os
import signal
import sys
import time
import unittest
import warnings
from unittest import mock

from absl.testing import absltest, parameterized

from combinations import NamedDistribution, combine, generate, multi_process_runner
from combinations._workers._processes import _servers
from tests import suites


def index():
    return json.loads(os.environ["TF_CONFIG"])["task"]["index"]


def wait_for_peer():
    multi_process_runner.get_barrier().wait()


def succeed(self):
    pass


def fail(self):
    self.assertEqual("left", "right")


def raise_key_error(self):
    raise KeyError("no such key")


def skip(self):
    self.skipTest("not today")


def hang(self):
    wait_for_peer()


def run(*bodies, decorate=lambda function: function, methods=None, **options):
    """Runs one case, in which worker `i` does `bodies[i]`."""

    class Case(parameterized.TestCase):
        @generate(combine(num_workers=len(bodies)))
        @decorate
        def test(self):
            bodies[index()](self)

    for name, method in (methods or {}).items():
        setattr(Case, name, method)
    return suites.run(Case, **{"timeout": 60, **options})


class VerdictTest(parameterized.TestCase):
    @parameterized.parameters(
        (succeed, succeed, "passed"),
        (succeed, fail, "failed"),
        (fail, raise_key_error, "errors"),
        (skip, succeed, "skipped"),
        (skip, skip, "skipped"),
        (skip, fail, "failed"),
        (skip, hang, "skipped"),
        (hang, raise_key_error, "errors"),
    )
    def test_the_worse_verdict_wins_and_the_next_case_passes(self, first, second, expected):
        self.assertEqual(run(first, second).counts, {expected: 1})
        self.assertEqual(run(hang, hang).counts, {"passed": 1})

    def test_each_failure_is_labelled_with_its_traceback_and_type(self):
        outcome = run(fail, raise_key_error)
        self.assertIsInstance(outcome.exceptions[0], KeyError)
        self.assertRegex(outcome.text, r"\[worker-0\].*in fail\n(.*\n)+\[worker-0\] AssertionError")
        self.assertRegex(outcome.text, r"\[worker-1\].*in raise_key_error")

    def test_the_cause_comes_first_and_the_peer_is_cut_short(self):
        message = str(run(hang, fail).exceptions[0])
        self.assertRegex(message, r"^worker-1: AssertionError: .*left.*\nworker-0: cut short")

    @parameterized.parameters(
        (lambda self: os._exit(3), "worker-1: exited with code 3"),
        (lambda self: os._exit(0), "worker-1: exited with code 0"),
        (lambda self: os.kill(os.getpid(), signal.SIGKILL), "worker-1: was killed by SIGKILL"),
    )
    def test_a_death_fails_even_where_failure_is_expected(self, die, words):
        outcome = run(hang, die, decorate=unittest.expectedFailure)
        self.assertEqual(outcome.counts, {"failed": 1})
        self.assertStartsWith(str(outcome.exceptions[0]), words)

    def test_nobody_waits_at_the_barrier_for_a_worker_that_has_passed(self):
        outcome = run(hang, succeed)
        self.assertEqual(outcome.counts, {"errors": 1})
        self.assertIn("worker-1 finished the test without reaching this barrier", outcome.text)

    def test_each_case_has_a_fresh_barrier(self):
        def abort(self):
            multi_process_runner.get_barrier().abort()

        self.assertEqual(run(abort, succeed).counts, {"passed": 1})
        self.assertEqual(run(hang, hang).counts, {"passed": 1})

    def test_sys_exit_is_an_error(self):
        self.assertEqual(run(succeed, lambda self: sys.exit(0)).counts, {"errors": 1})

    @parameterized.parameters(
        (fail, fail, "expected"), (hang, fail, "expected"), (succeed, succeed, "unexpected")
    )
    def test_expected_failure(self, first, second, expected):
        outcome = run(first, second, decorate=unittest.expectedFailure)
        self.assertEqual(outcome.counts, {expected: 1})

    @parameterized.parameters("setUp", "tearDown")
    def test_expected_failure_excuses_no_fixture(self, name):
        outcome = run(
            fail, fail, decorate=unittest.expectedFailure, methods={name: raise_key_error}
        )
        self.assertEqual(outcome.counts, {"errors": 1})

    def test_a_failure_is_told_though_tear_down_waits_for_ever(self):
        outcome = run(fail, lambda self: time.sleep(600), methods={"tearDown": hang})
        self.assertRegex(str(outcome.exceptions[0]), "^worker-0: AssertionError.*\nworker-1: cut")

    def test_subtests_carry_over(self):
        def body(self):
            for n in range(4):
                with self.subTest("step", n=n):
                    if n == 3:
                        self.skipTest("last")
                    self.assertNotEqual((n, index()), (1, 1))
                    {0: 0, 1: 0}[n]

        outcome = run(body, body)
        self.assertEqual(outcome.counts, {"failed": 1, "errors": 1, "skipped": 1})
        self.assertEndsWith(outcome.failures[0][0].id(), "[step] (n=1)")
        self.assertNotIn("worker-0", outcome.failures[0][1])

    def test_the_timeout_shows_where_each_worker_stands(self):
        def spin_in_c(self):
            sum(range(10**12))

        def stop(self):
            os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(600)

        run(succeed, succeed, succeed)
        outcome = run(hang, spin_in_c, stop, timeout=3)
        self.assertEqual(outcome.counts, {"failed": 1})
        self.assertIn("timeout of 3 s", outcome.text)
        for number, name in enumerate(["hang", "spin_in_c", "stop"]):
            self.assertRegex(outcome.text, rf"\[worker-{number}\] .* in {name}\n")

    def test_output_is_labelled_bounded_and_only_the_failing_cases(self):
        def flood(self):
            for _ in range(100):
                print("x" * 1_000_000)
            os.write(2, b"last \xff words\n")
            fail(self)

        run(lambda self: print("earlier"), succeed)
        outcome = run(lambda self: print("hello"), flood)
        self.assertIn("[worker-0] hello", outcome.text)
        self.assertIn("[worker-1] last \ufffd words", outcome.text)
        self.assertNotIn("earlier\n", outcome.text)
        self.assertLess(len(outcome.text), 40_000)

    def test_the_parents_warning_filters_hold(self):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            outcome = run(succeed, lambda self: warnings.warn("careful", stacklevel=1))
        self.assertIsInstance(outcome.exceptions[0], UserWarning)

    def test_an_exception_that_cannot_be_pickled_or_rebuilt_still_arrives(self):
        def odd(self):
            class OddError(UnicodeDecodeError):
                def __init__(self):
                    super().__init__("utf-8", b"\xff", 0, 1, "odd reason")
                    self.lock = (each for each in ())

            raise OddError

        self.assertIn("odd reason", run(succeed, odd).text)
        self.assertIn("invalid syntax", run(succeed, lambda self: compile("1 1", "", "eval")).text)

    def test_a_users_own_distribution_is_built_in_its_workers(self):
        def build():
            task = json.loads(os.environ["TF_CONFIG"])["task"]
            while task["type"] != "chief":  # As a server does.
                time.sleep(1)
            return task

        class Case(parameterized.TestCase):
            @generate(combine(s=NamedDistribution("Ps", build, has_chief=True, num_ps=1), x=[1, 2]))
            def test(self, s, x, num_ps):
                self.assertEqual((s["type"], num_ps, x), ("chief", 1, 1))

        self.assertEqual(suites.run(Case).counts, {"passed": 1, "failed": 1})

    def test_a_lost_server_fails_one_case(self):
        run(succeed, succeed, succeed)  # These are idle, and are lost with it.
        outcome = run(hang, lambda self: os.kill(os.getppid(), signal.SIGKILL) or time.sleep(600))
        self.assertIn("lost with the process that starts workers", outcome.text)
        self.assertEqual(run(hang, hang).counts, {"passed": 1})
        self.assertEqual(run(hang, hang, hang).counts, {"passed": 1})


class SpawnTest(absltest.TestCase):
    def test_spawned_workers_give_the_same_verdicts(self):
        def is_fresh(self):
            self.assertNotIn("combinations._workers._processes._server", sys.modules)

        with mock.patch.object(_servers, "FORKS", False), suites.fresh_pool():
            self.assertEqual(run(is_fresh, is_fresh).counts, {"passed": 1})
            self.assertEqual(run(hang, fail).counts, {"failed": 1})
            self.assertIn("exited with code 3", run(hang, lambda self: os._exit(3)).text)


if __name__ == "__main__":
    absltest.main()
