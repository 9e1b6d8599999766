"""The pool's guarantees, on TensorFlow's collectives and servers."""

import os
import signal
import socket
import sys
import threading
import time
import unittest
from unittest import mock

from absl.testing import absltest, parameterized

from combinations import combine, generate
from combinations._workers._cases import _pool
from combinations._workers._processes import _group
from strategies import strategy_combinations as fixtures
from tests import frameworks, suites
from tests.test_strategies import faults

tf = frameworks.need("tensorflow")

EVERY_INTERFACE = ["::", "0.0.0.0"]
PARAMETER_SERVER = fixtures.parameter_server_strategy_fn("Small", num_workers=1, num_ps=1)


class FaultTest(
    faults.on("tensorflow", draw=lambda: tf.random.uniform([]), other_hosts=EVERY_INTERFACE),
    parameterized.TestCase,
):
    pass


class OwnClusterTest(absltest.TestCase):
    def test_a_case_that_builds_its_own_strategy_finds_tensorflow_unstarted(self):
        class Case(parameterized.TestCase):
            @generate(combine(num_workers=2))
            def test_a_starts_tensorflow(self):
                self.assertEqual(tf.add(1, 2), 3)

            @generate(combine(num_workers=2))
            def test_b_joins_a_cluster(self):
                faults.all_reduce(self, tf.distribute.MultiWorkerMirroredStrategy())

        outcome = suites.run(Case, backend="tensorflow", timeout=120)
        self.assertEqual(outcome.counts, {"passed": 2}, outcome.text)


def run_on_chief(body):
    class Case(parameterized.TestCase):
        @generate(combine(strategy=PARAMETER_SERVER))
        def test(self, strategy):
            body(self, strategy)

    return suites.run(Case, backend="tensorflow", timeout=120)


def count_to_two(self, strategy):
    with strategy.scope():
        count = tf.Variable(1)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    self.assertEqual(coordinator.schedule(tf.function(lambda: count.assign_add(1))).fetch(), 2)


class ServerTest(parameterized.TestCase):
    def assert_passes(self, body):
        outcome = run_on_chief(body)
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

    @parameterized.parameters("worker-0", "ps-0")
    def test_a_killed_server_fails_the_case_by_name(self, label):
        self.assert_passes(count_to_two)
        cluster = _pool.current().idle[-1]
        (pid,) = (each.pid for each in cluster.workers if each.task.label == label)

        def kill_then_count(self, strategy):
            os.kill(pid, signal.SIGKILL)
            count_to_two(self, strategy)

        outcome = run_on_chief(kill_then_count)
        self.assertEqual(outcome.counts, {"failed": 1}, outcome.text)
        self.assertStartsWith(str(outcome.exceptions[0]), f"{label}: was killed by SIGKILL")

    def test_a_coordinator_ends_with_its_case(self):
        def leave_work_queued(self, strategy):
            coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
            step = tf.function(lambda: tf.constant(1))
            for _ in range(200):
                coordinator.schedule(step)
            self.assertNotEmpty(dispatchers())

        def dispatchers():
            return [each for each in threading.enumerate() if "WorkerClosure" in each.name]

        def find_none(self, strategy):
            deadline = time.monotonic() + 30
            while dispatchers() and time.monotonic() < deadline:
                time.sleep(0.05)
            self.assertEmpty(dispatchers())
            count_to_two(self, strategy)

        self.assert_passes(leave_work_queued)
        self.assert_passes(find_none)

    @parameterized.parameters(
        ("worker", lambda: faults.run("tensorflow", faults.all_reduce, faults.all_reduce)),
        ("ps", lambda: run_on_chief(count_to_two)),
    )
    @unittest.skipUnless(sys.platform == "linux", "Needs a second loopback address.")
    def test_a_port_that_only_grpc_finds_taken_is_replaced(self, job, run):
        specs = []

        def taking_the_first(jobs, pick=_group.loopback_spec):
            specs.append(pick(jobs))
            if len(specs) == 1:  # The pool's own probe looks at 127.0.0.1 alone.
                thief.bind(("127.0.0.2", int(specs[0][job][0].split(":")[1])))
                thief.listen()
            return specs[-1]

        patch = mock.patch.object(_group, "loopback_spec", taking_the_first)
        with socket.socket() as thief, patch, faults.fresh_pool():
            outcome = run()
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)
        self.assertLen(specs, 2)


if __name__ == "__main__":
    absltest.main()
