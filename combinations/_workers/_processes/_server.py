"""The process that starts workers, and ends them when the parent no longer can.

It imports a backend once and then forks, so a worker is ready in milliseconds. It never starts
the framework, whose threads would not survive a fork. It has a session of its own, so it
outlives a parent that is killed, and then removes the workers and their folder.

An order for a worker comes with five descriptors: a status socket, the worker's channel, and its
stdin, stdout and stderr. The server writes the worker's id and later its exit code to the status
socket, a line each, and kills the worker when the parent closes its end.
"""

import contextlib
import gc
import importlib
import json
import os
import select
import shutil
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from combinations._workers._processes import _descendants, _launch, _worker

_PARENT_CHECK_MILLISECONDS = 500
_DESCRIPTORS_PER_WORKER = 5


class _ServerProcess:
    def __init__(self, settings: _launch.ServerSettings) -> None:
        self.settings = settings
        self.control = socket.socket(fileno=settings.control)
        self.control.set_inheritable(False)
        self.control.setblocking(True)
        self.statuses: dict[int, socket.socket] = {}
        self._tried_modules: set[str] = set()
        self._alarm, self._alarm_writer = socket.socketpair()

    def serve(self) -> None:
        _descendants.adopt_orphans()
        self._alarm_writer.setblocking(False)
        signal.set_wakeup_fd(self._alarm_writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        dismissed: set[int] = set()
        while os.getppid() == self.settings.parent:
            dismissed &= self.statuses.keys()
            watched = {s.fileno(): pid for pid, s in self.statuses.items() if pid not in dismissed}
            poll = select.poll()
            for descriptor in (self.control.fileno(), self._alarm.fileno(), *watched):
                poll.register(descriptor, select.POLLIN)
            ready = {descriptor for descriptor, _ in poll.poll(_PARENT_CHECK_MILLISECONDS)}
            for pid in (watched[descriptor] for descriptor in ready & watched.keys()):
                dismissed.add(pid)
                _descendants.kill_tree(pid)
            if self._alarm.fileno() in ready:
                self._alarm.recv(4096)
                self._reap()
            if self.control.fileno() in ready and not self._take_order():
                return

    def _take_order(self) -> bool:
        """Returns False if the parent has closed its end."""
        header, descriptors, _, _ = socket.recv_fds(
            self.control, _launch.ORDER_HEADER.size, _DESCRIPTORS_PER_WORKER
        )
        if not header:
            return False
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        missing, data = _launch.ORDER_HEADER.unpack(header)[0], b""
        while missing and (part := self.control.recv(missing)):
            missing, data = missing - len(part), data + part
        order = _launch.Order(*json.loads(data))
        self._preload(order.preload)
        if order.describe:
            answer = json.dumps([dict(os.environ), _launch.package_files()])
            self.control.sendall(f"{answer}\n".encode())
        if descriptors:
            self._start(order, *descriptors)
        return True

    def _preload(self, names: Sequence[str]) -> None:
        if self._tried_modules.issuperset(names):
            return
        self._tried_modules.update(names)
        # Modules are never garbage. To search them slows imports, and copies their pages in a fork.
        gc.disable()
        for name in names:
            # A worker will meet the same error, and has a way to report it.
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # A forked server has the program's `-W error`.
                importlib.import_module(name)
        gc.freeze()
        gc.enable()

    def _start(self, order: _launch.Order, status: int, channel: int, *streams: int) -> None:
        # Until there is a worker to end, the signal may stop this process even in an import.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        pid = os.fork()
        if pid == 0:
            try:
                os.close(status)
                self._become_worker(order, channel, streams)
            finally:
                os._exit(1)
        for descriptor in (channel, *streams):
            os.close(descriptor)
        self.statuses[pid] = socket.socket(fileno=status)
        self._tell(pid, pid)

    def _become_worker(self, order: _launch.Order, channel: int, streams: Sequence[int]) -> None:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for each in (self.control, self._alarm, self._alarm_writer, *self.statuses.values()):
            each.close()
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        if order.command:
            os.set_inheritable(channel, True)
            os.execve(order.command[0], [*order.command, str(channel)], order.environment)
        _worker.main(str(channel))

    def _tell(self, pid: int, number: int) -> None:
        with contextlib.suppress(ConnectionError):
            self.statuses[pid].sendall(b"%d\n" % number)

    def _reap(self) -> None:
        """Collects each child that has ended: a worker, or an orphan that one has left."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self.statuses:
                    self._report_exit(*ended)

    def _report_exit(self, pid: int, status: int) -> None:
        _launch.kill_group(pid)
        if len(self.statuses) == 1:  # Until now, an orphan could be a running worker's daemon.
            _descendants.end_orphans()
        self._tell(pid, os.waitstatus_to_exitcode(status))
        self.statuses.pop(pid).close()

    def end_workers(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # An impatient parent must not stop this.
        for pid in self.statuses:
            _descendants.kill_tree(pid)
        for pid in list(self.statuses):
            self._report_exit(*os.waitpid(pid, 0))


def run(settings: _launch.ServerSettings) -> NoReturn:
    server = _ServerProcess(settings)
    try:
        server.serve()
    except Exception:
        traceback.print_exc()
    finally:
        server.end_workers()
        shutil.rmtree(settings.folder, ignore_errors=True)
        os._exit(0)  # A framework takes a second to shut down, and this one never started.


def main(argument: str) -> NoReturn:
    run(_launch.ServerSettings(*json.loads(argument)))
