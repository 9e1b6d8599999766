"""The pool's guarantees, as tests that run on a framework's own collectives.

Each backend has a file that mixes these into a parameterized TestCase:

    class FaultTest(faults.on("jax", draw=lambda: ...), parameterized.TestCase):
        pass
"""

import contextlib
import ipaddress
import json
import os
import pathlib
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from unittest import mock

import numpy as np
from absl.testing import parameterized

from combinations import combine, generate, multi_process_runner
from combinations._workers._processes import _group
from strategies import strategy_combinations
from tests import suites, user_runs
from tests.processes import eventually, is_running

LABELS = ("chief-0", "worker-0")
TWO_WORKERS = strategy_combinations.multi_worker_mirrored_2x1_cpu

_STUCK_PROGRAM = """
import os, pathlib, time
import numpy as np
from absl.testing import absltest
from strategies import strategy_combinations as fixtures

class Case(absltest.TestCase):
    @fixtures.generate(fixtures.combine(strategy=fixtures.multi_worker_mirrored_2x1_cpu))
    def test(self, strategy):
        pathlib.Path(f"{os.getpid()}_{os.getppid()}.pids").touch()
        if strategy.cluster_resolver.task_type == "chief":
            one = strategy.experimental_distribute_values_from_function(lambda _: np.float32(1))
            float(strategy.reduce("SUM", one, axis=None))
        time.sleep(120)

if __name__ == "__main__":
    absltest.main()
"""


def rank():
    """This worker's place in its cluster, the chief first."""
    config = json.loads(os.environ["TF_CONFIG"])
    after_chief = config["task"]["type"] == "worker" and "chief" in config["cluster"]
    return config["task"]["index"] + after_chief


def all_reduce(self, strategy):
    ones = strategy.experimental_distribute_values_from_function(lambda _: np.float32(1))
    total = strategy.reduce("SUM", strategy.run(lambda x: x + 0, args=(ones,)), axis=None)
    self.assertEqual(float(total), strategy.num_replicas_in_sync)


def fail(self, strategy):
    self.assertEqual(1, 2)


def raise_key_error(self, strategy):
    raise KeyError("no such key")


def skip(self, strategy):
    self.skipTest("not today")


def exit_with_3(self, strategy):
    os._exit(3)


def be_killed(self, strategy):
    os.kill(os.getpid(), signal.SIGKILL)


def hang(self, strategy):
    time.sleep(600)


_FAILURES = {
    "fails": (fail, "AssertionError: 1 != 2"),
    "exits": (exit_with_3, "exited with code 3"),
    "is killed": (be_killed, "was killed by SIGKILL"),
}


def run(backend, *bodies, fixture=TWO_WORKERS, methods=None, **options):
    """Runs one case, in which the worker of rank `i` calls `bodies[i](self, strategy)`."""

    class Case(parameterized.TestCase):
        @generate(combine(strategy=fixture))
        def test(self, strategy):
            all_reduce(self, strategy)  # A framework may connect its workers only now.
            multi_process_runner.get_barrier().wait()
            bodies[rank()](self, strategy)

    for name, method in (methods or {}).items():
        setattr(Case, name, method)
    return suites.run(Case, **{"backend": backend, "timeout": 120, **options})


def observe(backend, look, fixture=TWO_WORKERS, **options):
    """Runs one case, and returns what `look(strategy)` gave in each worker, by rank."""
    with tempfile.TemporaryDirectory() as folder:

        def note(self, strategy):
            pathlib.Path(folder, str(rank())).write_text(json.dumps(look(strategy)))

        outcome = run(backend, *[note] * 4, fixture=fixture, **options)
        assert outcome.counts == {"passed": 1}, outcome.text
        return [json.loads(path.read_text()) for path in sorted(pathlib.Path(folder).iterdir())]


def listening_hosts():
    """The address of each TCP socket on which this process listens."""
    hosts = []
    for name in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/dev/fd/{name}").startswith("socket:"):
                with socket.socket(fileno=os.dup(int(name))) as copy:
                    is_ip = copy.family in (socket.AF_INET, socket.AF_INET6)
                    if is_ip and copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                        hosts.append(copy.getsockname()[0].removeprefix("::ffff:"))
    return hosts


fresh_pool = suites.fresh_pool


def on(backend, draw=None, other_hosts=()):
    """Returns the mixin that tests the pool with the backend of this name.

    Args:
        backend: Such as "jax".
        draw: Returns a float from the framework's global random generator, if it has one.
        other_hosts: Addresses besides loopback on which the framework cannot be kept from
            listening.
    """

    def with_fault(fault, culprit, **options):
        def once_the_peer_waits(self, strategy):
            time.sleep(0.2)
            fault(self, strategy)

        bodies = [all_reduce, all_reduce]
        bodies[culprit] = once_the_peer_waits
        return run(backend, *bodies, **options)

    class Faults:
        def assert_next_case_passes(self):
            outcome = run(backend, all_reduce, all_reduce)
            self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

        # A framework's coordinator lives in the chief, so its loss is another event.
        @generate(combine(how=list(_FAILURES), culprit=[0, 1]))
        def test_a_fault_beside_a_collective_is_a_failure_told_first(self, how, culprit):
            fault, words = _FAILURES[how]
            outcome = with_fault(fault, culprit)
            self.assertEqual(outcome.counts, {"failed": 1}, outcome.text)
            self.assertStartsWith(str(outcome.exceptions[0]), f"{LABELS[culprit]}: {words}")
            self.assertNotIn("timeout of", outcome.text)
            self.assert_next_case_passes()

        def test_an_error_beside_a_collective_keeps_its_type(self):
            outcome = with_fault(raise_key_error, 1)
            self.assertEqual(outcome.counts, {"errors": 1}, outcome.text)
            self.assertIsInstance(outcome.exceptions[0], KeyError)
            self.assertStartsWith(str(outcome.exceptions[0]), "worker-0: KeyError")
            self.assert_next_case_passes()

        def test_a_skip_beside_a_collective_is_a_skip(self):
            outcome = with_fault(skip, 1)
            self.assertEqual(outcome.counts, {"skipped": 1}, outcome.text)
            self.assert_next_case_passes()

        def test_a_hang_beside_a_collective_times_out_with_the_stacks(self):
            self.assert_next_case_passes()  # The start is not to count against the limit.
            outcome = with_fault(hang, 1, timeout=4)
            self.assertEqual(outcome.counts, {"failed": 1}, outcome.text)
            self.assertIn("timeout of 4 s", outcome.text)
            self.assertRegex(outcome.text, r"\[chief-0\] .* in all_reduce\n")
            self.assertRegex(outcome.text, r"\[worker-0\] .* in hang\n")
            self.assert_next_case_passes()

        def test_each_of_two_failures_is_labelled(self):
            outcome = run(backend, fail, raise_key_error)
            self.assertEqual(outcome.counts, {"errors": 1}, outcome.text)
            self.assertRegex(outcome.text, r"\[chief-0\] .* in fail\n")
            self.assertRegex(outcome.text, r"\[worker-0\] .* in raise_key_error\n")

        def test_workers_are_reused_after_a_pass_and_gone_after_a_fault(self):
            first, second = (observe(backend, lambda _: os.getpid()) for _ in range(2))
            self.assertLen({os.getpid(), *first}, 3)
            self.assertEqual(first, second)
            self.assertEqual(with_fault(fail, 1).counts, {"failed": 1})
            self.assertEmpty([pid for pid in first if is_running(pid)])

        def test_each_case_starts_from_the_parents_environment(self):
            def look(strategy):
                seen = [os.environ.get("FROM_PARENT"), os.environ.get("LEAK")]
                os.environ["LEAK"] = "1"
                return seen

            observe(backend, look)
            with mock.patch.dict(os.environ, FROM_PARENT="yes"):
                self.assertEqual(observe(backend, look), [["yes", None]] * 2)

        def test_new_workers_draw_their_own_random_numbers(self):
            sources = [lambda: random.random(), lambda: np.random.random(), *filter(None, [draw])]
            with fresh_pool():
                drawn = observe(backend, lambda _: [float(source()) for source in sources])
            for first, second in zip(*drawn, strict=True):
                self.assertNotEqual(first, second)

        def test_a_port_that_is_taken_is_replaced(self):
            specs = []

            def taking_the_first(jobs, pick=_group.loopback_spec):
                specs.append(pick(jobs))
                if len(specs) == 1:
                    thief.bind(("127.0.0.1", int(specs[0]["chief"][0].split(":")[1])))
                return specs[-1]

            patch = mock.patch.object(_group, "loopback_spec", taking_the_first)
            with socket.socket() as thief, patch, fresh_pool():
                self.assert_next_case_passes()
            self.assertLen(specs, 2)

        @unittest.skipUnless(sys.platform == "linux", "Reads the links in /dev/fd.")
        def test_workers_listen_on_loopback(self):
            hosts = {x for each in observe(backend, lambda _: listening_hosts()) for x in each}
            self.assertNotEmpty(hosts)
            for host in hosts.difference(other_hosts):
                self.assertTrue(ipaddress.ip_address(host).is_loopback, host)

        def test_a_parent_that_is_killed_leaves_nothing_behind(self):
            folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
            (folder / "t").mkdir()
            (folder / "a_test.py").write_text(_STUCK_PROGRAM)
            parent = subprocess.Popen(
                [sys.executable, "a_test.py"],
                cwd=folder,
                env=user_runs.environment(TMPDIR=str(folder / "t"), COMBINATIONS_BACKEND=backend),
                stderr=subprocess.DEVNULL,
            )
            self.addCleanup(parent.wait)
            self.addCleanup(parent.kill)
            self.assertTrue(eventually(lambda: len([*folder.glob("*.pids")]) == 2))
            pids = {int(pid) for path in folder.glob("*.pids") for pid in path.stem.split("_")}
            self.assertLen([pid for pid in pids if is_running(pid)], 4)
            parent.kill()
            self.assertTrue(eventually(lambda: not any(map(is_running, pids))))
            self.assertEmpty([*(folder / "t").glob("workers-*")])

    return Faults
