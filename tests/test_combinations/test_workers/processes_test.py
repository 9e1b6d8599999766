"""How worker processes start and end, whatever they run."""

import contextlib
import os
import pathlib
import select
import socket
import subprocess
import sys
import tempfile
import termios
import threading
import tty
import unittest
from unittest import mock

from absl.testing import absltest

import combinations
from combinations import multi_process_runner as mpr
from combinations._workers._processes import _group, _process, _servers, _worker
from tests import user_runs
from tests.processes import PATIENCE_SECONDS, eventually, is_running

on_linux = unittest.skipUnless(sys.platform == "linux", "Only Linux can find such processes.")


class GroupTest(absltest.TestCase):
    def start(self, **options):
        workers = self.enter_context(contextlib.closing(_group.Group(None)))
        worker = workers.start(_group.Task("worker", 0, {}, workers.folder), **options)
        worker.send(_group.request(_worker.serve))
        return worker

    def call(self, worker, source):
        """Has a worker run `source`, and returns the lines that it printed."""
        worker.send(_group.request(exec, source, {}))
        count = len(worker.inbox) + 1 if worker.inbox else 2  # It first says that it is ready.
        _process.wait_until([worker], lambda: len(worker.inbox) == count, PATIENCE_SECONDS)
        self.assertEqual([each.outcomes for each in worker.inbox], [()] * count)
        return worker.new_lines()

    def test_fresh_workers_take_their_hash_seed_from_the_caller_or_the_user(self):
        def hashes(*seeds, **variables):
            with mock.patch.dict(os.environ, COMBINATIONS_FRESH="1", **variables):
                workers = [self.start(seed=seed) for seed in seeds]
            return [self.call(worker, "print(hash('loss'))") for worker in workers]

        first, same, other = hashes(1, 2**32 + 1, 2, PYTHONHASHSEED="random")
        self.assertEqual(first, same)
        self.assertNotEqual(first, other)
        self.assertEqual(hashes(2, PYTHONHASHSEED="1"), [first])

    def test_new_lines_are_whole_and_come_once(self):
        worker = self.start()
        self.assertEqual(self.call(worker, "print('one\\ntw', end='')"), ["one"])
        self.assertEqual(self.call(worker, "print('o')"), ["two"])
        worker.forget_output()
        self.assertEqual(self.call(worker, "print('three\\nlast', end='')"), ["three"])
        _process.kill([worker])
        self.assertEqual(worker.new_lines(), ["last"])

    def test_a_worker_reads_a_terminal_and_leaves_it_as_it_was(self):
        keyboard, terminal = os.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        modes = termios.tcgetattr(terminal)
        worker = self.start(terminal=(terminal,) * 3)
        os.write(keyboard, b"p 6 * answer\nc\n")
        self.assertEmpty(self.call(worker, "answer = 7\nimport pdb; pdb.Pdb().set_trace()\npass"))
        screen = b""
        while b"42\r\n" not in screen and select.select([keyboard], [], [], PATIENCE_SECONDS)[0]:
            screen += os.read(keyboard, 4096)
        self.assertIn(b"42\r\n", screen)
        tty.setraw(terminal)
        _process.kill([worker])
        worker.close()
        self.assertEqual(termios.tcgetattr(terminal), modes)

    def test_on_macos_descriptors_stay_open_until_the_server_has_them(self):
        open_when_received = []

        def send(server, order, descriptors=(), proceed=_servers.Server.send):
            sent[:] = descriptors
            proceed(server, order, descriptors)

        def pump(workers, seconds, proceed=_process.pump):
            proceed(workers, seconds)
            if threading.current_thread() is threading.main_thread() and workers[0].pid:
                open_when_received.extend(map(os.fstat, sent))

        sent = []
        with (
            mock.patch.object(_servers.Server, "send", send),
            mock.patch.multiple(_process, _AWAITS_RECEIPT=True, pump=pump),
        ):
            worker = self.start()
        self.assertLen(open_when_received, 6)
        self.assertEqual(self.call(worker, "print('alive')"), ["alive"])

    def test_a_default_socket_timeout_does_no_harm(self):
        self.addCleanup(socket.setdefaulttimeout, socket.getdefaulttimeout())
        socket.setdefaulttimeout(1e-6)
        with mock.patch.object(_servers, "_running", {}) as servers:
            worker = self.start()
        self.addCleanup(servers.popitem()[1].stop)
        self.assertEqual(self.call(worker, "print('alive')"), ["alive"])

    @on_linux
    def test_a_killed_workers_child_ends_though_it_has_its_own_session(self):
        self.start()  # With a worker left, orphans are spared: this child must be found otherwise.
        worker = self.start()
        (pid,) = self.call(
            worker,
            "import subprocess\n"
            "print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)",
        )
        self.assertTrue(is_running(pid))
        _process.kill([worker])
        self.assertTrue(eventually(lambda: not is_running(pid)))

    def test_a_server_that_fails_to_start_leaves_no_folder(self):
        combinations.shared_tempdir()  # Its root lasts as long as this process, so it comes first.
        folder = self.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self.enter_context(mock.patch.object(tempfile, "tempdir", folder))
        self.enter_context(mock.patch.object(_servers, "_running", {}))
        with mock.patch.object(subprocess, "Popen", side_effect=BlockingIOError("no more")):
            self.assertRaises(BlockingIOError, mpr.run, print, mpr.create_cluster_spec())
        self.assertEmpty(os.listdir(folder))


HEADER = """
import importlib, os, pathlib, subprocess, sys, unittest
import combinations
from combinations import multi_process_runner as mpr
"""
DAEMONS = """
def start_daemon():
    command = "sleep 600 > /dev/null 2>&1 & echo $! >> daemons"
    subprocess.run(command, shell=True, start_new_session=True, check=True)

class Case(unittest.TestCase):
    @combinations.generate(combinations.combine(num_workers=2))
    def test_case(self):
        start_daemon()

    def test_task(self):
        mpr.run(start_daemon, mpr.create_cluster_spec())
        for pid in pathlib.Path("daemons").read_text().split()[:2]:
            os.kill(int(pid), 0)  # Those of the warm workers live on.

if __name__ == "__main__":
    print("passed", unittest.main(exit=False).result.wasSuccessful())
    print("daemons", *pathlib.Path("daemons").read_text().split())
"""
CLOSED_STREAMS = """
class Case(unittest.TestCase):
    @combinations.generate(combinations.combine(num_workers=2))
    def test(self):
        print("a worker has its own streams")
        pathlib.Path(f"{os.getpid()}.ran").touch()

    def test_task(self):
        result = mpr.run(lambda: print(1) or 2, mpr.create_cluster_spec())
        self.assertEqual(result.return_value, [2])

if __name__ == "__main__":
    unittest.main()
"""
MANY_CLUSTERS = """
import resource, signal

class Case(unittest.TestCase):
    @combinations.generate(combinations.combine(num_workers=list(range(7, 12))))
    def test(self):
        mpr.get_barrier().wait()

    def test_too_many_for_the_limit(self):
        with self.assertRaisesRegex(OSError, "ulimit -n"):
            mpr.run(signal.pause, mpr.create_cluster_spec(num_workers=50))

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    unittest.main()
"""
RELOADS = """
TEST = '''
import unittest, combinations
class Case(unittest.TestCase):
    @combinations.generate(combinations.combine(num_workers=2))
    def test(self):
        import helper
        self.assertEqual(helper.VALUE, %d)
'''

def passes():
    suite = unittest.defaultTestLoader.loadTestsFromModule(edited)
    return suite.run(unittest.TestResult()).wasSuccessful()

if __name__ == "__main__":
    pathlib.Path("edited.py").write_text(TEST % 1)
    pathlib.Path("helper.py").write_text("VALUE = 1")
    importlib.invalidate_caches()
    import edited
    verdicts = [passes()]
    pathlib.Path("helper.py").write_text("VALUE = 22")
    import helper
    verdicts.append(passes())
    pathlib.Path("edited.py").write_text(TEST % 22)
    importlib.reload(edited)
    verdicts.append(passes())
    pathlib.Path("helper.py").write_text("VALUE = 333")
    importlib.reload(helper)
    verdicts.append(passes())
    pathlib.Path("helper.py").write_text("VALUE = 22")
    importlib.reload(helper)
    verdicts.append(passes())
    pathlib.Path("edited.py").write_text(TEST % 4444)
    del sys.modules["edited"]
    import edited
    print("verdicts", *verdicts, passes())
"""
WINDOWS = """
import os, pathlib, select, signal, socket, sys, tempfile, types, unittest
from absl.testing import parameterized
import cloudpickle, numpy.random

# Paths are still this system's.
sys.modules[pathlib.Path.__module__].os = types.SimpleNamespace(**vars(os))
for name in ("fcntl", "resource", "termios"):
    sys.modules[name] = None
for module, names in {
    os: "fork register_at_fork killpg mkfifo pread setsid WNOHANG",
    select: "poll POLLIN",
    signal: "SIGKILL SIGSTOP SIGURG SIGCHLD",
    socket: "send_fds AF_UNIX",
}.items():
    for name in names.split():
        delattr(module, name)
os.name, sys.platform = "nt", "imitated-windows"

import combinations
from combinations import multi_process_runner as mpr
from strategies import strategy_combinations as fixtures

class Case(unittest.TestCase):
    @combinations.generate(combinations.combine(strategy=[fixtures.topology(n) for n in (1, 2)]))
    def test_case(self, strategy): pass

    def test_run(self):
        fixtures.topology(2).run(print)

    def test_runner(self):
        self.assertRaisesRegex(mpr.NotInitializedError, "WSL", mpr.run, print, {"worker": ["a:1"]})

unittest.main(verbosity=2)
"""
DEBUGGED = """
import signal
from strategies import strategy_combinations as fixtures

def stop_here():
    answer = 21
    pathlib.Path(f"{os.getpid()}_{os.getppid()}.pids").touch()
    mpr.get_barrier().wait()
    breakpoint()
    signal.pause()

if __name__ == "__main__":
    import fcntl, termios
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fixtures.topology(2).run(stop_here)
"""


class ProgramTest(absltest.TestCase):
    @on_linux
    def test_no_daemon_outlives_the_run(self):
        output = user_runs.run(HEADER + DAEMONS).output
        self.assertIn("passed True", output)
        daemons = output.rpartition("daemons")[2].split()
        self.assertLen(daemons, 3)
        self.assertEmpty([*filter(is_running, daemons)])

    @on_linux
    def test_ctrl_c_at_a_workers_debugger_ends_everything(self):
        def read_until(words):
            screen = b""
            while words not in screen and select.select([keyboard], [], [], PATIENCE_SECONDS)[0]:
                screen += os.read(keyboard, 4096)
            self.assertIn(words, screen)

        folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "a_test.py").write_text(HEADER + DEBUGGED)
        keyboard, terminal = os.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        modes = termios.tcgetattr(terminal)
        parent = subprocess.Popen(
            [sys.executable, "a_test.py"],
            cwd=folder,
            env=user_runs.environment(COMBINATIONS_DEBUG="1", TERM="dumb"),
            start_new_session=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], terminal),
        )
        self.addCleanup(parent.kill)
        read_until(b"(Pdb) ")
        os.write(keyboard, b"p 2 * answer\n")
        read_until(b"42\r\n(Pdb) ")
        os.write(keyboard, b"\x03")
        read_until(b"KeyboardInterrupt")
        self.assertNotEqual(parent.wait(PATIENCE_SECONDS), 0)
        pids = {pid for path in folder.glob("*.pids") for pid in path.stem.split("_")}
        self.assertLen(pids, 4)
        self.assertTrue(eventually(lambda: not any(map(is_running, pids))))
        self.assertEqual(termios.tcgetattr(terminal), modes)

    def test_stdin_and_stdout_may_be_closed(self):
        folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "a_test.py").write_text(HEADER + CLOSED_STREAMS)
        done = subprocess.run(
            ["sh", "-c", '"$0" a_test.py <&- >&-', sys.executable],
            cwd=folder,
            env=user_runs.environment(),
            stderr=subprocess.PIPE,
            text=True,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertLen([*folder.glob("*.ran")], 2)

    def test_idle_clusters_make_room_under_a_limit_on_open_files(self):
        done = user_runs.run(HEADER + MANY_CLUSTERS)
        self.assertRegex(done.output, r"Ran 6 tests .*\s+OK\n")

    def test_on_an_imitated_windows_what_needs_workers_skips_unless_required(self):
        self.assertRegex(user_runs.run(WINDOWS).output, r"(?s)use WSL.*OK \(skipped=2\)")
        required = user_runs.run(WINDOWS, env={"COMBINATIONS_REQUIRE": "backend"})
        self.assertIn("FAILED (failures=2)", required.output)

    def test_workers_run_the_code_that_was_loaded_last(self):
        done = user_runs.run(HEADER + RELOADS, env={"PYTHONDONTWRITEBYTECODE": "1"})
        self.assertIn("verdicts True False True False True False", done.output)


if __name__ == "__main__":
    absltest.main()
