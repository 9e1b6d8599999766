"""What the ranks share for a whole run."""

import atexit
import contextlib
import dataclasses
import itertools
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from combinations import _options
from combinations._adapters import _launcher
from combinations._adapters._launcher import Address, Launch
from combinations._adapters._task import Task
from combinations._adapters._topology import ClusterShape
from combinations._launched import _rendezvous
from combinations._matrix import _words
from combinations._run import _identity, _stacks, _watchdog
from combinations._run._outcome import Outcome
from combinations._run._state import STATE
from combinations._workers._deadlock import _waits
from combinations._workers._processes import _ports

__tracebackhide__ = True

# How much longer than a case's limit the ranks wait for one that must by then be lost. It is more
# than a rank that cannot be interrupted takes to end its own process.
MARGIN_SECONDS = 30.0


@dataclasses.dataclass(frozen=True)
class Farewell:
    """What a rank says when it has no more tests.

    Attributes:
        problems: What failed in it outside the tests that the ranks shared, by name.
        passed_over: Each scope, such as a class, whose tests it left out, and why.
    """

    problems: Mapping[str, str] = dataclasses.field(default_factory=dict)
    passed_over: Mapping[str, Outcome] = dataclasses.field(default_factory=dict)


class _Bystanders(_waits.WaitReader):
    """Has deadlock detection ignore the timeout's thread, and any that began before the tests."""

    def __init__(self) -> None:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        self._outermost = [list(_stacks.walk(frame))[-1] for frame in frames.values()]

    def is_background(self, thread: _waits.ThreadState) -> bool:
        if not thread.frames:
            return False
        outermost = thread.frames[-1]
        return outermost in self._outermost or _stacks.module_of(outermost) == _watchdog.__name__


class LaunchedJob:
    """The ranks of a launch, once they have met. Making one waits until they have.

    Attributes:
        launch: This rank's place.
        link: To the others.
        folder: A folder on rank 0's disk.
        ranks_without_folder: The ranks that cannot see it.
        clusters: By backend: what this process last joined, if that is still fit for use.
    """

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.link, self._hosts = _rendezvous.meet(launch)
        self.clusters: dict[str, tuple[Hashable, Task]] = {}
        self._meetings = itertools.count()
        self._runs_ended = 0  # A program may run one suite after another.
        self._has_used_given_addresses = False
        self._process = os.getpid()
        _waits.add_wait_reader(_Bystanders())
        _launcher.keep(launch)
        _export(launch)
        atexit.register(self._at_exit)
        self._find_folder()

    def _find_folder(self) -> None:
        own = ""
        if self.launch.rank == 0:
            own = tempfile.mkdtemp(prefix="launched-")
        self.folder: str = self.gather(own).get(0, "")
        seen = self.gather(os.path.isdir(self.folder))
        self.ranks_without_folder = [rank for rank, sees in seen.items() if not sees]

    def next_meeting(self) -> Hashable:
        """Returns the topic of the next meeting. Every rank goes through the same ones."""
        return next(self._meetings)

    def gather(
        self, value: Any, seconds: float | None = None, topic: Hashable = None
    ) -> dict[int, Any]:
        """Returns every rank's value, less those of ranks that are lost or have no more tests."""
        topic = self.next_meeting() if topic is None else topic
        self.link.post(topic, value)
        self._wait(topic, seconds, excusing_ended=isinstance(topic, int))
        found = self.link.posted(topic)
        if topic != self._farewell:
            self.link.discard(topic)
        return found

    def _wait(self, topic: Hashable, seconds: float | None, excusing_ended: bool) -> None:
        if seconds is None:
            # Time for a reference that rank 0 runs, or for a slow test that a rank runs alone.
            seconds = 2 * _options.TIMEOUT.value() + MARGIN_SECONDS
        late = self.link.wait(topic, seconds, lambda r: excusing_ended and r in self.farewells())
        for rank in late:
            self.link.give_up_on(rank, f"the other ranks waited {seconds:g} s for it, and gave up")

    @property
    def _farewell(self) -> Hashable:
        return "farewell", self._runs_ended

    def farewells(self) -> dict[int, Farewell]:
        return self.link.posted(self._farewell)

    def gone(self) -> set[int]:
        """Returns the ranks that will come to no more meetings."""
        return self.link.lost.keys() | self.farewells().keys()

    def why_absent(self, rank: int) -> str:
        """Says why a rank did not come to a meeting."""
        farewell = self.farewells().get(rank)
        if farewell is None:
            return self.link.lost[rank]
        problems = [f"{name}:\n{text}" for name, text in farewell.problems.items()]
        return "\n".join(["it has ended its run. Give every rank the same tests.", *problems])

    def task_in(self, cluster: ClusterShape) -> Task:
        """Returns this rank's task in a new cluster. Every rank must ask."""
        if self.launch.addresses and not self._has_used_given_addresses:
            # A server may keep its port until the process ends, so they serve only once.
            self._has_used_given_addresses = True
            addresses = self.launch.addresses
        else:
            addresses = self._free_addresses()
        if len(addresses) < self.launch.count:
            raise ConnectionError("A rank was lost while the cluster was forming.")
        return tasks_of(cluster, addresses, self.folder)[self.launch.rank]

    def _free_addresses(self) -> tuple[Address, ...]:
        host = self._hosts[self.launch.rank]
        # Held until every rank has chosen, so that no two on a machine choose the same.
        with contextlib.closing(socket.SocketType(_rendezvous.family_of(host))) as probe:
            _ports.bind_to_lasting(probe)
            return tuple(self.gather((host, probe.getsockname()[1])).values())

    def end(self, own: Farewell) -> dict[str, str]:
        """Waits for every rank to finish. Returns the problems that only other ranks had."""
        was_lost = set(self.link.lost)
        farewells: dict[int, Farewell] = self.gather(own, topic=self._farewell)
        ranks_of: dict[str, list[int]] = {}
        for rank, farewell in farewells.items():
            for name in farewell.problems.keys() - own.problems.keys():
                ranks_of.setdefault(name, []).append(rank)
        problems = {
            f"{name}, on {_words.ranks(ranks)}": farewells[ranks[0]].problems[name]
            for name, ranks in sorted(ranks_of.items())
        }
        for rank in sorted(self.link.lost.keys() - was_lost - farewells.keys()):
            problems[f"rank {rank}"] = f"Rank {rank} did not finish: {self.link.lost[rank]}."
        return problems

    def agree_on_exit_code(self, own: int) -> int:
        """Returns the lowest code other than 0 that any rank has, or else 0. Follows `end`."""
        found = self.gather((own, self.next_meeting()), topic=("exit code", self._runs_ended))
        self._runs_ended += 1
        self._meetings = itertools.count(max(meeting for _, meeting in found.values()) + 1)
        codes = [code for code, _ in found.values() if code]
        return min(codes, default=0 if len(found) == self.launch.count else 1)

    def _at_exit(self) -> None:
        if os.getpid() != self._process:
            return
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        was_whole = not self.link.lost.keys() - self.link.posted("exit").keys()
        if self._runs_ended:
            # A launcher kills every rank as soon as one exits with a failure.
            self.gather(None, MARGIN_SECONDS, "exit")
        if self.launch.rank == 0:
            _identity.remove(self.folder)
        if self._runs_ended and not was_whole and self.clusters:
            os._exit(1)  # A framework's own shutdown would wait for the rank that is lost.


def tasks_of(cluster: ClusterShape, addresses: Sequence[Address], folder: str = "") -> list[Task]:
    """Returns each rank's task: the chief, then the workers, then the parameter servers."""
    names = [(job, index) for job, size in cluster.jobs.items() for index in range(size)]
    spec: dict[str, list[str]] = {job: [] for job in cluster.jobs}
    for (job, _), address in zip(names, addresses, strict=True):
        spec[job].append(_launcher.joined(address))
    return [Task(job, index, spec, folder, len(names)) for job, index in names]


def _export(launch: Launch) -> None:
    """Sets torchrun's variables, which libraries and tests read, under any launcher."""
    found = {
        "RANK": launch.rank,
        "WORLD_SIZE": launch.count,
        "LOCAL_RANK": launch.local_rank,
        "LOCAL_WORLD_SIZE": launch.local_count,
        "MASTER_ADDR": launch.master[0],
        "MASTER_PORT": launch.master[1],
    }
    os.environ.update({name: str(value) for name, value in found.items()})


_failure: Exception | None = None


def current() -> LaunchedJob:
    """Returns the job. The first call waits for every rank.

    Raises:
        ValueError: If the ranks cannot meet. It is not tried twice.
    """
    global _failure
    if STATE.job is None:
        launch = _launcher.current()
        assert launch is not None
        if _failure:
            raise _failure.with_traceback(None)
        try:
            STATE.job = LaunchedJob(launch)
        except _rendezvous.RendezvousError as error:
            _failure = error
            raise
    job: LaunchedJob = STATE.job
    return job
