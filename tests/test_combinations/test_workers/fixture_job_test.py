"""`run` and `start` on a strategy fixture."""

import os
import pathlib
import signal
import tempfile
import threading
import time
import unittest
import warnings
from unittest import mock

from absl.testing import absltest, parameterized

import combinations
from combinations import backend, multi_process_runner, process_index
from strategies import runtime
from strategies import strategy_combinations as fixtures
from tests import suites
from tests.processes import eventually

THREE = fixtures.topology(3)


def count_replicas(fixture=THREE):
    strategy = fixture.strategy
    return float(strategy.reduce("SUM", strategy.run(lambda: 1.0), axis=None))


def wait_at_barrier():
    multi_process_runner.get_barrier().wait()


def by_rank(*functions):
    return functions[process_index()]()


def fail():
    raise AssertionError("planted")


def skip():
    raise unittest.SkipTest("planted")


class OnNumpy(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.dict(os.environ, COMBINATIONS_BACKEND="numpy"))


class RunTest(OnNumpy):
    def test_each_topology_has_its_group_and_gives_results_by_rank(self):
        def look(fixture):
            return process_index() or None, combinations.process_count(), count_replicas(fixture)

        self.assertEqual(THREE.run(look, THREE), [(None, 3, 3), (1, 3, 3), (2, 3, 3)])
        mirrored = fixtures.mirrored_strategy_with_two_cpus
        self.assertEqual(mirrored.run(look, mirrored), [(None, 1, 2)])
        self.assertEqual(THREE.run(by_rank, int, list, lambda: None), [0, [], None])

    def test_only_the_chief_of_a_parameter_server_fixture_calls_it(self):
        self.assertEqual(fixtures.parameter_server_strategy_1worker_2ps_cpu.run(process_index), [0])

    @parameterized.parameters(
        (lambda: {}[0], KeyError, "worker-1: KeyError: 0 .rank 2."),
        (lambda: os._exit(0), AssertionError, "worker-1: exited with code 0"),
        (skip, unittest.SkipTest, "planted"),
        (int, Exception, "replica 2: reached the end"),
    )
    def test_one_ranks_trouble_is_raised_though_its_peers_wait(self, last, kind, words):
        with self.assertRaisesRegex(kind, words):
            THREE.run(by_rank, count_replicas, count_replicas, last)

    def test_a_skip_hides_no_later_failure(self):
        with self.assertRaisesRegex(AssertionError, "planted"):
            THREE.run(by_rank, skip, int, lambda: time.sleep(1) or fail())

    def test_a_deadlock_is_named(self):
        with self.assertRaisesRegex(AssertionError, "(?i)deadlock"):
            THREE.run(by_rank, count_replicas, count_replicas, wait_at_barrier)

    def test_a_check_at_the_end_fails_it(self):
        self.assertRaisesRegex(AssertionError, "planted", THREE.run, backend.check_at_end, fail)

    def test_warnings_come_back(self):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            THREE.run(lambda: warnings.warn("planted", stacklevel=1))
        self.assertEqual([str(each.message) for each in caught], ["planted"])

    def test_it_takes_the_cases_mode_and_shared_folder(self):
        class Case(parameterized.TestCase):
            @combinations.generate(combinations.combine(mode=["graph", "eager"]))
            def test(self, mode):
                seen = THREE.run(
                    lambda: (runtime.executing_eagerly(), combinations.shared_tempdir())
                )
                self.assertEqual(seen, [(mode == "eager", combinations.shared_tempdir())] * 3)

        self.assertEqual(suites.run(Case).counts, {"passed": 2})

    def test_misuse_names_the_fix(self):
        self.assertRaisesRegex(ValueError, "without calling it", THREE.run, 3)
        self.assertRaisesRegex(TypeError, "cannot be sent.*lock", THREE.run, id, threading.Lock())
        self.assertRaisesRegex(TypeError, "cannot be sent back", THREE.run, threading.Lock)
        job = THREE.start(int)
        self.assertRaisesRegex(ValueError, "from 0 to 2", job.kill, 3)
        job.join()
        self.assertRaisesRegex(ValueError, "twice", job.join)
        self.assertRaisesRegex(ValueError, "before join", job.kill, 0)


class KillTest(OnNumpy):
    def test_survivors_may_recover_lose_their_connection_or_wait(self):
        def recover():
            self.assertRaises(runtime.UnavailableError, count_replicas)
            return "recovered"

        for survivor, result in [(recover, "recovered"), (count_replicas, None)]:
            job = THREE.start(by_rank, survivor, signal.pause, survivor)
            job.kill(1)
            self.assertEqual(job.join(), [result, None, result])
        job = THREE.start(by_rank, wait_at_barrier, signal.pause, lambda: time.sleep(1) or "slow")
        job.kill(1)
        self.assertEqual(job.join(), [None, None, "slow"])

    @parameterized.parameters((fail, "planted"), (lambda: os._exit(3), "exited with code 3"))
    def test_a_kill_excuses_no_failure_before_or_after_it(self, trouble, words):
        folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        job = THREE.start(
            by_rank, int, signal.pause, lambda: eventually((folder / "x").exists) and trouble()
        )
        job.kill(1)
        (folder / "x").touch()
        self.assertRaisesRegex(AssertionError, words, job.join)

        job = THREE.start(by_rank, int, trouble, int)
        self.assertTrue(eventually(job._poll))
        job.kill(1)
        self.assertRaisesRegex(AssertionError, words, job.join)

    def test_a_job_that_is_never_joined_fails_its_test(self):
        class Case(unittest.TestCase):
            def test_failed(self):
                eventually(THREE.start(fail)._poll)

            def test_running(self):
                THREE.start(signal.pause)

            def test_correct(self):
                THREE.start(signal.pause).kill(0)

        outcome = suites.run(Case)
        self.assertEqual(outcome.counts, {"passed": 1, "failed": 2})
        self.assertRegex(outcome.text, r"(?s)planted.*start\(pause\) was still running")


if __name__ == "__main__":
    absltest.main()
