"""A suite that torchrun starts, as two nodes on loopback."""

import pathlib
import re
import socket
import subprocess
import sys
import tempfile

from absl.testing import absltest

from tests import frameworks, user_runs

frameworks.check_installed("torch")

# Node 0's store would listen on every interface. It takes over one that its process already has.
LAUNCHER = """
import sys
import torch.distributed as dist
from torch.distributed import run

port, listener, node = map(int, sys.argv[1:])
if node == 0:
    store = dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False,
                          multi_tenant=True, master_listen_fd=listener)
run.main(["--nnodes=2", "--nproc-per-node=1", f"--node-rank={node}", "--master-addr=127.0.0.1",
          f"--master-port={port}", "--local-addr=127.0.0.1", "suite.py"])
"""

SUITE = """
import os, unittest
import torch
import torch.distributed as dist
from combinations import combine, generate, in_main_process
from strategies import strategy_combinations as fixtures

TWO = combine(strategy=fixtures.multi_worker_mirrored_2x1_cpu)
RANK = int(os.environ["RANK"])

class Case(unittest.TestCase):
    def check(self, strategy):
        self.assertTrue(in_main_process())
        self.assertRaises(ChildProcessError, os.waitpid, -1, os.WNOHANG)
        self.assertEqual(dist.get_rank(), RANK)
        self.assertEqual(float(strategy.reduce("SUM", torch.tensor(RANK + 1), axis=None)), 3)

    @generate(combine(strategy=[
        fixtures.one_device_strategy,
        fixtures.mirrored_strategy_with_two_cpus,
        fixtures.multi_worker_mirrored_2x1_cpu,
        fixtures.multi_worker_mirrored_4x1_cpu,
    ]))
    def test_1_joins(self, strategy):
        self.check(strategy)

    @generate(TWO)
    def test_2_fails_beside_a_collective(self, strategy):
        self.assertEqual(RANK, 0)
        dist.barrier()

    @generate(TWO)
    def test_3_fails_alone(self, strategy):
        self.assertEqual(RANK, 0)

    @generate(TWO)
    def test_3_subtest_fails_alone(self, strategy):
        with self.subTest():
            self.assertEqual(RANK, 0)

    @generate(TWO)
    def test_3_unequal_groups(self, strategy):
        if RANK == 0:
            dist.new_group([0])

    @generate(TWO)
    def test_3_with_a_peer_that_destroys(self, strategy):
        dist.barrier(dist.new_group())
        self.kept = dist.group.WORLD  # As a model does, which keeps its sockets open.
        self.assertEqual(RANK, 0)
        dist.destroy_process_group()

    @generate(TWO)
    def test_4_destroys_the_group(self, strategy):
        self.check(strategy)
        self.addCleanup(dist.destroy_process_group)

    @generate(TWO)
    def test_5_goes_on(self, strategy):
        self.check(strategy)
        self.assertEqual(strategy.cluster_resolver.task_type, ["chief", "worker"][RANK])

    @generate(combine(strategy=fixtures.multi_worker_mirrored_2x1_cpu, only_on=RANK))
    def test_6_differs(self, strategy, only_on):
        self.check(strategy)

unittest.main(verbosity=2, exit=False)
"""


def run_on_two_nodes():
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as server:
        pathlib.Path(folder, "suite.py").write_text(SUITE)
        logs = [pathlib.Path(folder, f"{node}.log") for node in range(2)]
        environment = user_runs.environment(
            GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
            COMBINATIONS_REQUIRE="backend",
            COMBINATIONS_TIMEOUT="60",
            TMPDIR=folder,
        )
        nodes = []
        try:
            for node, log in enumerate(logs):
                arguments = map(str, (server.getsockname()[1], server.fileno(), node))
                with log.open("w") as file:
                    nodes.append(
                        subprocess.Popen(
                            [sys.executable, "-c", LAUNCHER, *arguments],
                            cwd=folder,
                            env=environment,
                            pass_fds=[server.fileno()],
                            stdout=file,
                            stderr=file,
                        )
                    )
            for each in nodes:
                each.wait(180)
        finally:
            for each in nodes:
                each.terminate()  # torchrun passes it on to its ranks.
                each.wait()
        return [log.read_text() for log in logs]


class TorchrunTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.outputs = run_on_two_nodes()

    def assert_verdicts(self, case, *verdicts):
        for output, verdict in zip(self.outputs, verdicts, strict=True):
            found = re.search(rf"(?ms)^{case}\w* .*? \.\.\. (\w+[^\n]*)", output)
            self.assertEqual(found and found[1], verdict, output)

    def test_a_case_with_that_many_replicas_joins_the_group(self):
        for label in ("Mirrored2CPUs", "MultiWorkerMirrored2x1CPU"):
            self.assert_verdicts(f"test_1_joins_test_strategy_{label}", "ok", "ok")

    def test_the_others_skip_with_the_reason(self):
        for label, needs in (("OneDeviceCPU", "1 rank"), ("MultiWorkerMirrored4x1CPU", "4 ranks")):
            verdict = f"skipped 'Needs {needs}, and torchrun started 2.'"
            self.assert_verdicts(f"test_1_joins_test_strategy_{label}", verdict, verdict)

    def test_a_peer_in_a_collective_does_not_wait(self):
        self.assert_verdicts("test_2", "ERROR", "FAIL")
        self.assertIn("Rank 0 called BARRIER after another rank had left", self.outputs[0])

    def test_no_rank_passes_a_case_that_another_fails(self):
        self.assert_verdicts("test_3_fails", "FAIL", "FAIL")
        self.assertEqual(self.outputs[0].count("\nAssertionError: Another rank did not pass"), 3)
        for output in self.outputs:
            self.assertIn("FAIL: test_3_subtest", output)
            self.assertIn("FAIL: test_3_with_a_peer", output)

    def test_ranks_must_make_the_same_groups(self):
        self.assert_verdicts("test_3_unequal", "ERROR", "ERROR")

    def test_later_cases_pass(self):
        self.assert_verdicts("test_4", "ok", "ok")
        self.assert_verdicts("test_5", "ok", "ok")

    def test_ranks_in_different_cases_do_not_pass(self):
        self.assert_verdicts("test_6", "ERROR", "ERROR")
        self.assertIn("The ranks are in different tests", self.outputs[0])


if __name__ == "__main__":
    absltest.main()
