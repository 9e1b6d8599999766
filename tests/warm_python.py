"""Runs a Python command in a fork of an interpreter that has done the slow imports. Linux only.

Those imports are half of a small run. The server is the command itself, held in `sitecustomize`
before its first line. Each fork goes on from there, in its own folder and environment, so it starts
and ends as the command does. It imports absltest, this library and pytest's plugins for itself.
"""

import atexit
import gc
import importlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

_PRELOAD = ("absl.flags", "asyncio", "numpy", "unittest.mock", "xml.sax.saxutils")
_LONGEST_ORDER = 1 << 20


class Server:
    """Starts the interpreter.

    Args:
        command: `-m` and a module, or a script. Python fixes a script's path when it starts.
        folder: Where it starts.
        env: Its environment, with the variables that Python and NumPy read only once.
    """

    def __init__(self, command, folder, env):
        self._hook = tempfile.mkdtemp()
        shutil.copy(__file__, os.path.join(self._hook, "sitecustomize.py"))
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *command],
                cwd=folder,
                env={**env, "PYTHONPATH": os.pathsep.join([self._hook, env["PYTHONPATH"]])},
                stdin=theirs,
                stdout=subprocess.PIPE,  # Of the same kind as a run's, which takes its place.
                stderr=subprocess.STDOUT,
            )
        atexit.register(self._stop)

    def _stop(self):
        self._channel.close()
        self._process.communicate()
        shutil.rmtree(self._hook)

    def run(self, args, folder, env, timeout):
        """Returns the exit code of the command with these arguments, and all that it printed."""
        order = json.dumps([args, folder, env], default=os.fspath).encode()
        pipe = subprocess.PIPE
        with subprocess.Popen(["cat"], stdin=pipe, stdout=pipe, errors="replace") as output:
            socket.send_fds(self._channel, [order], [output.stdin.fileno()])
            pid = int(self._channel.recv(32))
            try:
                text, _ = output.communicate(timeout=timeout)
            except BaseException:
                os.kill(pid, signal.SIGKILL)
                output.kill()
                raise
            finally:
                self._channel.send(b"wait")  # Only now, so that its id was safe to kill.
                code = int(self._channel.recv(32))
        return code, text


def _fork_for_each_order():
    """Returns only in a fork, with its order and the descriptor of its output."""
    with socket.socket(fileno=os.dup(0)) as channel:
        while True:
            order, descriptors, _, _ = socket.recv_fds(channel, _LONGEST_ORDER, 1)
            if not order:
                os._exit(0)
            if (pid := os.fork()) == 0:
                return json.loads(order), descriptors[0]
            os.close(descriptors[0])
            channel.send(b"%d" % pid)
            channel.recv(32)
            channel.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _serve():
    sys.path.remove(os.path.dirname(__file__))
    for name in (*_PRELOAD, *{"pytest"}.intersection(sys.orig_argv)):
        importlib.import_module(name)
    gc.freeze()
    (args, folder, env), output = _fork_for_each_order()
    with open(os.devnull, "rb") as nothing:
        for number, descriptor in enumerate([nothing.fileno(), output, output]):
            os.dup2(descriptor, number)
    os.close(output)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv += args
    sys.orig_argv += args


if __name__ == "sitecustomize":
    try:
        _serve()
    except Exception:  # Python would only warn, and run the command.
        sys.excepthook(*sys.exc_info())
        os._exit(70)
