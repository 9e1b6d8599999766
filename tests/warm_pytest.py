"""Runs `python -m pytest` in a fork of a process that has imported pytest and NumPy.

Those imports are half of a small run. Plugins, absl and this library are not imported ahead: each
run loads them for itself, in its own folder and environment, and ends as an interpreter does.
"""

import atexit
import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
from multiprocessing import connection, reduction

_PRELOAD = ("pytest", "numpy", "asyncio", "unittest.mock")


class Server:
    """Starts the process that forks. `env` gives it the variables that Python reads at start-up."""

    def __init__(self, env):
        self._channel, theirs = connection.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, __file__, str(theirs.fileno())],
                env=env,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # Of the same kind as a run's, which takes its place.
                stderr=subprocess.STDOUT,
            )
        atexit.register(self._stop)

    def _stop(self):
        self._channel.close()
        self._process.communicate()

    def run(self, args, folder, env, timeout):
        """Returns the exit code of pytest with these arguments, and all that it printed."""
        pipe = subprocess.PIPE
        with subprocess.Popen(["cat"], stdin=pipe, stdout=pipe, errors="replace") as output:
            self._channel.send((args, folder, env))
            reduction.send_handle(self._channel, output.stdin.fileno(), self._process.pid)
            pid = self._channel.recv()
            try:
                text, _ = output.communicate(timeout=timeout)
            except BaseException:
                os.kill(pid, signal.SIGKILL)
                output.kill()
                raise
            finally:
                self._channel.send("Collect it.")  # Only now, so that its id was safe to kill.
                code = self._channel.recv()
        return code, text


def _serve(channel):
    """Returns in each fork, with what it is to run."""
    while True:
        try:
            order = channel.recv()
        except EOFError:
            sys.exit()
        output = reduction.recv_handle(channel)
        if (pid := os.fork()) == 0:
            return output, *order
        os.close(output)
        channel.send(pid)
        channel.recv()
        channel.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _main():
    del sys.path[0]
    for name in _PRELOAD:
        importlib.import_module(name)
    gc.freeze()
    with connection.Connection(int(sys.argv[1])) as channel:
        output, args, folder, env = _serve(channel)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    os.close(output)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, os.getcwd())
    sys.argv[1:], sys.orig_argv[1:] = args, ["-m", "pytest", *args]
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
