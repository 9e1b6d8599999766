"""The `debug` option, on a real terminal."""

import os
import pathlib
import select
import subprocess
import sys
import tempfile
import time

from absl.testing import absltest, parameterized

from tests import user_runs
from tests.test_combinations.test_parity import runs

SOURCE = """
import os
from absl.testing import absltest
from combinations import combine, generate, multi_process_runner, process_index

class Case(absltest.TestCase):
    @generate(combine(num_workers=3))
    def test(self):
        secret = 1000 + process_index()
        if os.environ["WAY"] == "breakpoint":
            breakpoint()
        self.assertFalse(os.environ["WAY"] == "fail" and process_index() == 1)
        multi_process_runner.get_barrier().wait()

if __name__ == "__main__":
    absltest.main()
"""

NEVER_SET_UP_HERE = """
import unittest
from combinations import combine, generate

class Case(unittest.TestCase):
    def setUp(self): self.ready = True
    def tearDown(self): assert self.ready

    @generate(combine(num_workers=2) + combine(required_gpus=99))
    def test(self): pass
"""


@absltest.skipUnless(os.name == "posix", "It needs a pty.")
class DebugTest(parameterized.TestCase):
    def start(self, args, way):
        folder = self.enter_context(tempfile.TemporaryDirectory())
        pathlib.Path(folder, user_runs.FILE).write_text(SOURCE)
        self.terminal, theirs = os.openpty()
        self.addCleanup(os.close, self.terminal)
        env = user_runs.environment(
            WAY=way, COMBINATIONS_TIMEOUT="1", TERM="dumb", **runs.plugins()
        )
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        process = subprocess.Popen([sys.executable, *args], cwd=folder, env=env, **streams)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        os.close(theirs)
        return process

    def read_until(self, text):
        seen, deadline = "", time.monotonic() + 120
        while text not in seen and time.monotonic() < deadline:
            if select.select([self.terminal], [], [], 1)[0]:
                try:
                    seen += os.read(self.terminal, 65536).decode(errors="replace")
                except OSError:  # Every process has closed it.
                    break
        self.assertIn(text, seen)
        return seen

    @parameterized.parameters(
        ("absltest", ["--combinations_debug=1"], "breakpoint", 0),
        ("pytest", ["--combinations-debug=1"], "breakpoint", 0),
        ("pytest", ["--combinations-debug", "1", "--pdb"], "fail", 1),
    )
    def test_the_rank_stops_in_the_tests_own_frame(self, runner, args, way, code):
        process = self.start([*user_runs.RUNNERS[runner], *args], way)
        self.read_until("(Pdb) ")
        time.sleep(1.6)  # Longer than the timeout, and than it takes to find a deadlock.
        os.write(self.terminal, b"p secret * 2\n")
        self.read_until("2002")
        os.write(self.terminal, b"continue\n")
        self.assertNotIn("(Pdb) \r\n(Pdb)", self.read_until("combinations: 1 case"))
        self.assertEqual(process.wait(60), code)

    def test_without_the_option_a_breakpoint_names_it(self):
        done = user_runs.run(SOURCE, env={"WAY": "breakpoint"})
        self.assertEqual(done.code, 1)
        self.assertRegex(done.output, r"COMBINATIONS_DEBUG=\d")

    def test_a_rank_that_the_case_lacks_is_refused(self):
        done = user_runs.run(SOURCE, env={"WAY": "", "COMBINATIONS_DEBUG": "3"})
        self.assertIn("this case's ranks end at 2", done.output)

    def test_pdb_calls_no_tear_down_where_there_was_no_set_up(self):
        done = user_runs.run(NEVER_SET_UP_HERE, "pytest", ["--pdb"], runs.plugins())
        self.assertIn("1 passed, 1 skipped", done.output)
        self.assertEqual(done.code, 0, done.output)


if __name__ == "__main__":
    absltest.main()
