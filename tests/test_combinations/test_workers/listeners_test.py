"""Another host cannot reach a server that a local worker starts."""

import subprocess
import sys
import unittest

from absl.testing import absltest, parameterized

from tests import frameworks, launches, user_runs

SOURCE = """
import json, os, socket, subprocess, sys, time
from absl.testing import absltest, parameterized
from combinations import combine, generate, process_index
from strategies.strategy_combinations import topology

def connects(port, *prefix):
    program = f"import socket; socket.create_connection(('{os.environ['HOST']}', {port}), 1)"
    return not subprocess.run([*prefix, sys.executable, "-c", program]).returncode

def port_of_server(backend):
    if backend == "tensorflow":
        return json.loads(os.environ["TF_CONFIG"])["cluster"]["chief"][0].rpartition(":")[2]
    global kept
    kept = socket.create_server(("", 0))
    time.sleep(0.5)
    return kept.getsockname()[1]

class T(parameterized.TestCase):
    @generate(combine(strategy=topology(2)))
    def test(self):
        if process_index() == 0:
            port = port_of_server(os.environ["COMBINATIONS_BACKEND"])
            self.assertTrue(connects(port))
            is_open = connects(port, "ip", "netns", "exec", os.environ["OTHER"])
            self.assertEqual(is_open, os.environ["COMBINATIONS_OPEN_PORTS"] == "1")

if __name__ == "__main__":
    absltest.main()
"""

UNABLE = """
import unittest
from combinations import combine, generate
from combinations._workers._processes import _listeners
from combinations.backend import servers

_listeners._close = lambda descriptor: False

class T(unittest.TestCase):
    @generate(combine(num_workers=2))
    def test(self):
        with servers.on_loopback():
            pass
"""


class ListenersTest(parameterized.TestCase):
    @parameterized.parameters(("numpy", "0"), ("numpy", "1"), ("tensorflow", "0"))
    def test_only_open_ports_lets_another_host_in(self, backend, open_ports):
        frameworks.check_installed(backend)
        here, other = self.enter_context(launches.two_machines())
        if not here.namespace:
            raise unittest.SkipTest("Needs the right to make network namespaces.")
        folder = self.enter_context(user_runs.temporary_folder())
        (folder / user_runs.FILE).write_text(SOURCE)
        options = {"COMBINATIONS_BACKEND": backend, "COMBINATIONS_OPEN_PORTS": open_ports}
        done = subprocess.run(
            [*here.prefix, sys.executable, user_runs.FILE],
            cwd=folder,
            env=user_runs.environment(HOST=here.host, OTHER=other.namespace, **options),
            capture_output=True,
            text=True,
            timeout=300,
        )
        self.assertIn("1 case: 1 passed", done.stderr)

    def test_where_ports_cannot_be_closed_a_cluster_fails_and_names_the_option(self):
        self.assertIn("COMBINATIONS_OPEN_PORTS=1", user_runs.run(UNABLE, "unittest").output)
        self.assertEqual(
            user_runs.run(UNABLE, "unittest", env={"COMBINATIONS_OPEN_PORTS": "1"}).code, 0
        )


if __name__ == "__main__":
    absltest.main()
