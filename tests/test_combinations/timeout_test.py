"""`combinations.timeout` limits a case wherever it runs."""

import datetime
import io
import math
import os
import pdb
import re
import signal
import sys
import threading
import time
import unittest
from unittest import mock

from absl.testing import absltest, parameterized

from combinations import combine, generate, mark, timeout
from combinations._run import _timeout
from strategies import runtime
from strategies import strategy_combinations as fixtures
from tests import suites, user_runs

BRIEF = 0.2


def run(body, matrix=None, seconds=BRIEF, **methods):
    class Case(unittest.TestCase):
        @timeout(seconds)
        @generate(matrix or combine(size=1))
        def test(self, **values):
            body(self, **values)

    for name, method in methods.items():
        setattr(Case, name, method)
    return suites.run(Case)


def hang(self=None, **_):
    time.sleep(600)


def catch_everything(self, **_):
    try:
        hang()
    except BaseException:
        return


def backtrack(self, **_):
    re.match(r"(a*)*b", "a" * 100)  # It holds the GIL.


class TimeoutTest(parameterized.TestCase):
    def assert_timed_out(self, outcome, function):
        self.assertEqual(outcome.counts, {"failed": 1}, outcome.text)
        self.assertRegex(outcome.text, r"timeout of [\d.]+ s \(combinations.timeout\)")
        self.assertRegex(outcome.text, rf"line \d+,? in {function}\n")

    def test_it_is_refused_on_a_test_that_it_would_not_limit(self):
        class Case(unittest.TestCase):
            @timeout(30)
            def test(self):
                pass

        outcome = suites.run(Case)
        self.assertEqual(outcome.counts, {"errors": 1})
        self.assertRegex(outcome.text, "test has combinations.timeout.*Put generate")

    def test_it_is_refused_on_a_class_that_has_no_cases(self):
        @timeout(30)
        class Case(unittest.TestCase):
            def setUp(self):
                self.is_set_up = True

            def test(self):
                pass

        class WithCases(Case):
            @generate(combine(size=1))
            def test_sized(self, size):
                self.assertTrue(self.is_set_up)

        outcome = suites.run(Case)
        self.assertEqual(outcome.counts, {"errors": 1})
        self.assertRegex(outcome.text, "Case has combinations.timeout.*Put generate")
        self.assertEqual(suites.run(WithCases).counts, {"passed": 2})

    @parameterized.parameters((hang, "hang"), (catch_everything, "hang"), (backtrack, "backtrack"))
    def test_in_the_main_process(self, body, function):
        torn_down = []
        self.assert_timed_out(run(body, tearDown=lambda _: torn_down.append(1)), function)
        self.assertEqual(torn_down, [1])

    def test_in_workers(self):
        self.assert_timed_out(run(hang, combine(num_workers=2), seconds=3), "hang")

    def test_in_a_thread(self):
        def spin(self, **_):
            while True:
                time.sleep(0.01)

        outcomes = []
        thread = threading.Thread(target=lambda: outcomes.append(run(spin)), daemon=True)
        thread.start()
        thread.join(60)
        self.assert_timed_out(outcomes[0], "spin")

    def test_set_up_counts(self):
        outcome = run(lambda self, **_: None, setUp=hang)
        self.assertFalse(outcome.wasSuccessful())
        self.assertIn("timeout of 0.2 s", outcome.text)

    def test_an_expected_failure_does_not_excuse_it(self):
        outcome = run(hang, mark(combine(size=1), unittest.expectedFailure))
        self.assertFalse(outcome.wasSuccessful(), outcome.counts)

    def test_replicas_that_hold_a_lock_around_a_collective(self):
        lock = threading.Lock()

        def step():
            with lock:
                runtime.get_replica_context().all_reduce("SUM", 1.0)

        matrix = combine(strategy=fixtures.mirrored_strategy_with_two_cpus)
        self.assert_timed_out(run(lambda _, strategy: strategy.run(step), matrix, 2), "step")

    def test_a_stay_in_the_debugger_turns_it_off(self):
        def debug(self, **_):
            commands = io.StringIO("import time; time.sleep(3)\ncontinue\n")
            pdb.Pdb(stdin=commands, stdout=io.StringIO(), nosigint=True).set_trace()
            time.sleep(BRIEF)

        self.addCleanup(sys.settrace, sys.gettrace())
        outcome = run(debug, seconds=2)
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

    def test_the_nearest_one_counts(self):
        @timeout(BRIEF)
        class Case(unittest.TestCase):
            @generate(combine(size=1) + mark(combine(size=2), timeout(600)))
            def test(self, size):
                time.sleep(600 if size == 1 else 3 * BRIEF)

        self.assertEqual(suites.run(Case).counts, {"failed": 1, "passed": 1})

    def test_a_pass_leaves_no_trace(self):
        def look():
            return signal.getsignal(signal.SIGVTALRM), signal.getitimer(signal.ITIMER_VIRTUAL)

        before, count = look(), threading.active_count()
        outcome = run(
            lambda self, **_: self.assertLessEqual(threading.active_count(), count),
            seconds=datetime.timedelta(minutes=5),
        )
        self.assertEqual((outcome.counts, look()), ({"passed": 1}, before))

    @parameterized.parameters(
        (hang, TypeError),
        ("5", TypeError),
        (True, TypeError),
        (0, ValueError),
        (math.nan, ValueError),
    )
    def test_bad_seconds_are_refused(self, seconds, error):
        self.assertRaisesRegex(error, "seconds", timeout, seconds)

    def test_under_pytest_a_hang_that_cannot_be_interrupted_ends_the_run(self):
        done = user_runs.run(
            """
            import ctypes, time
            import combinations
            from combinations._run import _watchdog

            _watchdog._EXIT_SECONDS = 4

            @combinations.generate(combinations.combine(size=1))
            @combinations.timeout(0.2)
            def test_sleeps(size):
                time.sleep(600)

            @combinations.timeout(0.2)
            @combinations.generate(combinations.combine(size=1))
            def test_locks(size):
                mutex = ctypes.create_string_buffer(128)
                ctypes.CDLL(None).pthread_mutex_init(mutex, None)
                while True:
                    ctypes.CDLL(None).pthread_mutex_lock(mutex)
            """,
            "pytest",
        )
        self.assertEqual(done.code, 1, done.output)
        self.assertRegex(done.output, r"(?s)F\n.*in test_locks\n.*cannot be interrupted")


class LimitTest(parameterized.TestCase):
    def limit(self, elapsed=0, **variables):
        with (
            suites.options(),
            mock.patch.dict(os.environ, variables),
            mock.patch.object(_timeout, "_PROCESS_STARTED", 0),
            mock.patch.object(_timeout.Clock, "monotonic", return_value=elapsed),
        ):
            return _timeout.limit_of(None)[0]

    @parameterized.parameters(
        ("300", 0, 270), ("300", 100, 170), ("300", 280, 10), ("3600", 0, 300), ("soon", 0, 300)
    )
    def test_the_default_stays_inside_bazels(self, bazels, elapsed, expected):
        self.assertEqual(self.limit(elapsed, TEST_TIMEOUT=bazels, TEST_TARGET="//a"), expected)

    def test_another_tools_variable_does_not_shrink_it_to_nothing(self):
        with mock.patch.dict(os.environ):
            os.environ.pop("TEST_TARGET", None)
            self.assertEqual(self.limit(1000, TEST_TIMEOUT="60"), 30)

    def test_the_option_is_taken_as_given(self):
        self.assertEqual(self.limit(TEST_TIMEOUT="60", COMBINATIONS_TIMEOUT="100"), 100)

    def test_none_runs_under_the_debug_option(self):
        self.assertEqual(self.limit(COMBINATIONS_DEBUG="0"), math.inf)


if __name__ == "__main__":
    absltest.main()
