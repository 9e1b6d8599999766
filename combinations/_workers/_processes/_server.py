"""The process that starts workers, and ends them when the parent no longer can.

It imports a backend once and then forks, so a worker is ready in milliseconds. It never starts
the framework, whose threads would not survive a fork. It has a session of its own, so it
outlives a parent that is killed, and then removes the workers and their folder.

An order for a worker comes with six descriptors: a status socket, the worker's channel, the file
for its stacks, and its stdin, stdout and stderr. The server writes the worker's id and later its
exit code to the status socket, a line each. Each byte that it reads there is a signal to send to
the worker, which it kills when the parent closes its end.
"""

import contextlib
import json
import os
import pickle
import select
import shutil
import signal
import socket
import sys
import traceback
from typing import NoReturn

from combinations._workers._processes import (
    _channel,
    _context,
    _descendants,
    _preloading,
    _servers,
    _worker,
)

_PARENT_CHECK_MILLISECONDS = 500
_DESCRIPTORS_PER_WORKER = 6


class _ServerProcess:
    def __init__(self, settings: _servers.ServerSettings) -> None:
        self.settings = settings
        self.control = socket.socket(fileno=settings.control)
        self.control.set_inheritable(False)
        self.control.setblocking(True)
        self.statuses: dict[int, socket.socket] = {}
        self._imports = _preloading.Imports()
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
                if not self._pass_on_signals(pid):
                    dismissed.add(pid)
                    _descendants.kill_tree(pid)
            if self._alarm.fileno() in ready:
                self._alarm.recv(4096)
                self._reap()
            if self.control.fileno() in ready and not self._take_order():
                return

    def _pass_on_signals(self, pid: int) -> bool:
        """Returns False if the parent has dismissed the worker."""
        numbers = b""
        with contextlib.suppress(ConnectionError):
            numbers = self.statuses[pid].recv(64)
        for number in numbers:
            os.kill(pid, number)
        return bool(numbers)

    def _take_order(self) -> bool:
        """Returns False if the parent has closed its end."""
        header, descriptors, _, _ = socket.recv_fds(
            self.control, _channel.LENGTH.size, _DESCRIPTORS_PER_WORKER
        )
        if not header:
            return False
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        order = pickle.loads(_channel.Channel(self.control).read(*_channel.LENGTH.unpack(header)))
        self._imports.take(order)
        if descriptors:
            self._start(order, *descriptors)
        return True

    def _start(self, order: _servers.Order, status: int, *others: int) -> None:
        # Until there is a worker to end, the signal may stop this process even in an import.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        pid = os.fork()
        if pid == 0:
            try:
                os.close(status)
                self._become_worker(order, *others)
            finally:
                os._exit(1)
        for descriptor in others:
            os.close(descriptor)
        self.statuses[pid] = socket.socket(fileno=status)
        self._tell(pid, pid)

    def _become_worker(
        self, order: _servers.Order, channel: int, stack_file: int, *streams: int
    ) -> None:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for each in (self.control, self._alarm, self._alarm_writer, *self.statuses.values()):
            each.close()
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        _context.set_variables({**os.environ, **order.variables})
        if order.spawns:
            os.set_inheritable(channel, True)
            os.set_inheritable(stack_file, True)
            command = [*_servers.command(_worker.__name__), f"{channel},{stack_file}"]
            os.execve(command[0], command, _servers.with_hash_seed(os.environ, order.hash_seed))
        _worker.main(f"{channel},{stack_file}", self._imports.refusal)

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
        _servers.kill_group(pid)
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


def main(argument: str) -> NoReturn:
    settings = _servers.ServerSettings(*json.loads(argument))
    server = _ServerProcess(settings)
    try:
        server.serve()
    except Exception:
        traceback.print_exc()
    finally:
        server.end_workers()
        shutil.rmtree(settings.folder, ignore_errors=True)
        os._exit(0)  # A framework takes a second to shut down, and this one never started.
