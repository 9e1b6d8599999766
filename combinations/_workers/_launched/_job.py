"""The ranks of a launch, from their meeting to their exit code."""

import atexit
import contextlib
import dataclasses
import itertools
import os
import queue
import socket
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from combinations import _options
from combinations._adapters import _launcher
from combinations._adapters._launcher import Launch
from combinations._matrix import _words
from combinations._run import _shared_folders
from combinations._run._case import CaseRun
from combinations._run._state import STATE
from combinations._workers._launched import _rendezvous, _seats
from combinations._workers._launched._link import Link, Stream
from combinations._workers._processes import _context, _parent, _ports, _servers
from combinations._workers._processes._channel import Channel
from combinations._workers._processes._servers import Kind, Order

__tracebackhide__ = True

_EXIT_SECONDS = 30.0


class _Start(NamedTuple):
    worker: int
    kind: Kind
    order: Order


class _FindPort(NamedTuple):
    taken: list[int]


class _CaseOver(NamedTuple):
    name: str


class _RunOver(NamedTuple):
    was_stopped: bool


class _Farewell(NamedTuple):
    """What failed in a follower's own tests, by name, and the cases that it left to the leader."""

    problems: Mapping[str, str]
    followed: set[str]


class _Host:
    """The leader's end of one follower."""

    def __init__(self, rank: int, channel: Channel) -> None:
        self.rank = rank
        self._ports: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.others: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.link = Link(channel, self._on_message)
        self.link.start()

    def _on_message(self, message: object) -> None:
        if message is None or isinstance(message, int):
            self._ports.put(message)
        if not isinstance(message, int):
            self.others.put(message)

    @property
    def absence(self) -> str:
        reason = self.link.loss or f"it did not answer in time ({_options.TIMEOUT.variable})"
        return f"the launcher's rank {self.rank} is gone: {reason}. See its output."

    def find_port(self, taken: list[int]) -> int:
        self.link.send(_FindPort(taken))
        if isinstance(port := self.take(self._ports, _options.TIMEOUT.value()), int):
            return port
        raise ConnectionError(f"No cluster can form, since {self.absence}")

    def take(self, messages: queue.SimpleQueue[object], seconds: float) -> object:
        with contextlib.suppress(queue.Empty):
            return messages.get(timeout=0 if self.link.loss else seconds)
        self.link.close()
        return None


@dataclasses.dataclass(frozen=True)
class _RemoteSource:
    host: _Host
    kind: Kind
    worker: int

    def send(self, order: Order, descriptors: Sequence[int] = ()) -> None:
        own = {stream: os.dup(descriptors[stream]) for stream in Stream}
        self.host.link.relay(self.worker, own, True, _Start(self.worker, self.kind, order))

    def after_loss(self, pid: int | None) -> str:
        if self.host.link.loss:
            return f"was lost, since {self.host.absence}"
        return f"was lost with the process that starts workers for rank {self.host.rank}"


class Leader:
    """Rank 0. Making it waits for every follower.

    Attributes:
        seats: The place of each rank.
        known: The names of the cases that it has run, or is to.
    """

    def __init__(self, launch: Launch) -> None:
        channels, arrivals, self._ips = _rendezvous.lead(launch)
        self.seats = _seats.assign(arrivals, self._ips)
        self.known: set[str] = set()
        self._given_addresses = launch.addresses
        self._workers = itertools.count()
        self._hosts = [_Host(rank, channel) for rank, channel in enumerate(channels, 1)]
        self._tell_all(_shared_folders.path())
        STATE.on_run_end = self._on_run_end

    def _tell_all(self, message: object) -> None:
        for host in self._hosts:
            host.link.send(message)

    def _on_run_end(self, run: CaseRun) -> None:
        if not (run.is_extra or run.case.test.plain):
            self.known.add(run.name)
            self._tell_all(_CaseOver(run.name))

    def source(self, place: int, kind: Kind) -> _servers.Source:
        return _RemoteSource(self._hosts[place - 1], kind, next(self._workers))

    def new_addresses(self) -> list[str]:
        """Returns one for each task of a new cluster. The launcher's own serve only the first."""
        addresses, self._given_addresses = self._given_addresses, ()
        if not addresses:
            ports = [_ports.find_lasting([])]
            for host in self._hosts:
                ports.append(host.find_port(ports))
            addresses = tuple(zip(self._ips, ports, strict=True))
        return list(map(_launcher.joined, addresses))

    def collect_problems(self, was_stopped: bool, knows_all_cases: bool) -> dict[str, str]:
        """Waits for the followers to end their runs. Returns what failed in them, by name."""
        self._tell_all(_RunOver(was_stopped))
        found: dict[str, tuple[list[int], str]] = {}
        for host in self._hosts:
            # Time for a slow test that a rank runs alone.
            farewell = host.take(host.others, 2 * _options.TIMEOUT.value() + _EXIT_SECONDS)
            if not isinstance(farewell, _Farewell):
                farewell = _Farewell({"the run": f"It did not finish: {host.absence}"}, set())
            problems = dict(farewell.problems)
            for name in sorted(farewell.followed - self.known) if knows_all_cases else ():
                problems[name] = "Rank 0 does not have this case. Give every rank the same tests."
            for name, text in problems.items():
                found.setdefault(name, ([], text))[0].append(host.rank)
        return {f"{name}, on {_words.ranks(ranks)}": text for name, (ranks, text) in found.items()}

    def share_exit_code(self, code: int) -> None:
        self._tell_all(code)

    def leave(self) -> None:
        """A launcher kills every rank as soon as one fails, so all print before any exits."""
        _servers.stop_all()
        for host in self._hosts:
            host.take(host.others, _EXIT_SECONDS)
        for host in self._hosts:
            host.link.close()


class Follower:
    """Any other rank. Making it waits for all.

    Attributes:
        should_stop: Whether the leader has stopped its run early, or is gone.
    """

    def __init__(self, launch: Launch) -> None:
        channel = _rendezvous.follow(launch)
        STATE.folder_of_launch = str(channel.receive())
        self.should_stop = self._is_run_over = self._has_finished = False
        self._changed = threading.Condition()
        self._over: set[str] = set()
        self._ahead: set[str] = set()
        self._seen: set[str] = set()
        self._followed: set[str] = set()
        self._exit_codes: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._link = Link(channel, self._on_message)
        STATE.follow, STATE.on_run_end = self._follow, self._on_run_end

    def start(self) -> None:
        self._link.start()

    def _on_message(self, message: object) -> None:
        with self._changed:
            match message:
                case _Start():
                    self._start(*message)
                case _FindPort(taken):
                    self._link.send(_ports.find_lasting(taken))
                case _CaseOver(name):
                    self._over.add(name)
                    self._ahead |= {name} - self._seen
                case _RunOver(was_stopped):
                    self._is_run_over, self.should_stop = True, was_stopped
                case int():  # A program may go on to another suite.
                    self._is_run_over = self.should_stop = False
                    for names in (self._over, self._ahead, self._seen):
                        names.clear()
                    self._exit_codes.put(message)
                case None:
                    self._is_run_over = self.should_stop = True
                    self._exit_codes.put(1)
            self._changed.notify_all()

    def _start(self, worker: int, kind: Kind, order: Order) -> None:
        pairs = [*(_descriptors(socket.socketpair()) for _ in range(2)), os.pipe(), os.pipe()]
        ours, theirs = zip(*pairs, strict=True)
        self._link.relay(worker, dict(zip(Stream, ours, strict=True)), is_leader=False)
        nothing = os.open(os.devnull, os.O_RDONLY)
        try:
            # A test of this rank's own may have changed the environment.
            order = order._replace(variables={**_context.first_values(), **order.variables})
            _servers.server_for(kind).send(order, [*theirs[:3], nothing, theirs[3], theirs[3]])
        finally:
            for descriptor in (nothing, *theirs):
                os.close(descriptor)

    def _on_run_end(self, run: CaseRun) -> None:
        with self._changed:
            self._seen.add(run.name)
            self._ahead.discard(run.name)

    def _follow(self, run: CaseRun) -> None:
        """Waits until the leader is past a case, so that no test competes with its workers."""
        self._followed.add(run.name)
        with self._changed:
            self._changed.wait_for(
                lambda: run.name in self._over or self._ahead or self._is_run_over
            )

    def finish(self, problems: Mapping[str, str]) -> tuple[int, str]:
        """Serves the leader until it has an exit code. Returns that, and a reason for a failure."""
        self._link.send(_Farewell(problems, self._followed))
        self._followed, self._has_finished = set(), True
        code = 1 if self._link.loss and self._exit_codes.empty() else self._exit_codes.get()
        if self._link.loss:
            return code, f"Rank 0 is gone: {self._link.loss}. See its output."
        return code, "The run failed. Rank 0 has the summary."

    def leave(self) -> None:
        if self._has_finished:
            self._link.send("leaving")
            with self._changed:
                self._changed.wait_for(lambda: self._link.loss, _options.TIMEOUT.value())


def _descriptors(sockets: Iterable[socket.socket]) -> tuple[int, ...]:
    def detach(end: socket.socket) -> int:
        end.setblocking(True)  # Whatever default timeout a test has set.
        return end.detach()

    return tuple(map(detach, sockets))


_job: Leader | Follower | ValueError | None = None


def join() -> Leader | Follower:
    """Returns this rank's part. The first call waits for every rank.

    Raises:
        ValueError: If the ranks cannot meet. It is not tried twice.
    """
    global _job
    if _job is None:
        launch = _launcher.current()
        assert launch is not None
        try:
            _job = Follower(launch) if launch.rank else Leader(launch)
        except ValueError as error:
            _job = error
            raise
        _settle(launch, _job)
    if isinstance(_job, ValueError):
        raise _job.with_traceback(None)
    return _job


def _settle(launch: Launch, job: Leader | Follower) -> None:
    if isinstance(job, Leader):
        launch = dataclasses.replace(launch, card_sharers=job.seats[0].cards.sharers)
    _launcher.keep(launch)
    _context.begin({})  # A follower's workers keep their own machine's environment.
    if isinstance(job, Follower):
        job.start()
    process = os.getpid()

    @atexit.register
    def leave() -> None:
        if os.getpid() == process:
            _parent.flush()
            job.leave()


def leader() -> Leader:
    job = join()
    assert isinstance(job, Leader)
    return job
