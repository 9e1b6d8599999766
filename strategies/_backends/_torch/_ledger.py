"""Every rank's calls, and which of them have met their counterpart.

Each rank appends a line to a shared journal before it makes a call, and reads what the others have
appended. Nobody waits for anybody, so calls overlap just as on a plain group. Still, of two ranks
whose collectives differ, the later one finds out before gloo can crash or mix up their data.
"""

import collections
import dataclasses
import functools
import json
import threading
from typing import Any, Literal, NamedTuple, Protocol

_CHUNK_BYTES = 4096


class Call(NamedTuple):
    """One rank's call.

    Attributes:
        kind: Which kind of call it is. "received" says that a program's "recv" has ended.
        rank: Whose it is.
        group: The id of its process group.
        peers: The other ranks of a collective, or those that a message may come from or go to.
        text: The call, with all that ranks must agree on.
        place: The user's line.
        tag: For a message.
        is_queued: Whether it runs on a device, as on NCCL, while its rank goes on.
    """

    kind: Literal["collective", "send", "recv", "received"]
    rank: int
    group: str
    peers: tuple[int, ...]
    text: str
    place: str
    tag: int = 0
    is_queued: bool = False

    @property
    def route(self) -> tuple[str, int, int, int]:
        """The group, sender, receiver and tag of a message with one peer."""
        ends = (self.rank, self.peers[0]) if self.kind == "send" else (self.peers[0], self.rank)
        return (self.group, *ends, self.tag)

    def __str__(self) -> str:
        return f"{self.text} at {self.place}" if self.place else self.text


# Calls that lack a counterpart, each with the ranks that owe it.
Unanswered = list[tuple[Call, tuple[int, ...]]]


class Exit(NamedTuple):
    """A rank's end of a case.

    Attributes:
        rank: Whose it is.
        destroyed_world: Whether the test destroyed the default group.
        group_count: How many groups the rank has made.
        risked_timeout: Whether it made a call that can have a timeout of its own.
    """

    rank: int
    destroyed_world: bool
    group_count: int
    risked_timeout: bool


@dataclasses.dataclass(frozen=True)
class FinishedCase:
    """A case that all ranks have left."""

    exits: list[Exit]
    unanswered: Unanswered


# A training loop makes the same calls over and over.
@functools.lru_cache(maxsize=1024)
def _encode(entry: Call | Exit) -> bytes:
    return json.dumps(entry).encode()


@functools.lru_cache(maxsize=4096)
def _decode(line: bytes) -> Call | Exit:
    fields: Any = [tuple(each) if isinstance(each, list) else each for each in json.loads(line)]
    entry: Call | Exit = (Exit if len(fields) == len(Exit._fields) else Call)(*fields)
    return entry


class Journal(Protocol):
    """Lines that every rank sees in the same order."""

    def append(self, line: bytes) -> None: ...

    def read_new(self) -> list[bytes]: ...


class FileJournal:
    """For ranks on one machine."""

    def __init__(self, path: str) -> None:
        self._writer = open(path, "ab", buffering=0)  # noqa: SIM115
        self._reader = open(path, "rb", buffering=0)  # noqa: SIM115
        self._unfinished = b""

    def append(self, line: bytes) -> None:
        self._writer.write(line + b"\n")

    def read_new(self) -> list[bytes]:
        data = self._reader.read(_CHUNK_BYTES)
        if len(data) == _CHUNK_BYTES:
            data += self._reader.readall()
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return lines


class Ledger:
    """What the journal says so far. Its methods may be called from any thread.

    Attributes:
        ending: The last case that all ranks have left.
        length: How many lines it has read.
        risked_timeout: For this rank's next `Exit`.
        has_queued: Whether this rank has ever queued a call on a device.
    """

    def __init__(self, journal: Journal, rank_count: int) -> None:
        self.ending: FinishedCase | None = None
        self.length = 0
        self.risked_timeout = self.has_queued = False
        self._journal = journal
        self._rank_count = rank_count
        self._lock = threading.RLock()
        self._counts: collections.Counter[tuple[str, int]] = collections.Counter()
        # The collectives that not all ranks have made alike, by group and number, then by rank.
        self._open: dict[tuple[str, int], dict[int, Call]] = {}
        self._mismatches: dict[str, dict[int, Call]] = {}
        # Unanswered sends and receives, by group, receiver and tag.
        self._messages: dict[tuple[str, int, int], list[Call]] = {}
        self._received: collections.Counter[object] = collections.Counter()
        self._exits: dict[int, Exit] = {}

    def record(self, entry: Call | Exit) -> None:
        with self._lock:
            self.has_queued |= isinstance(entry, Call) and entry.is_queued
            self._journal.append(_encode(entry))
            self.catch_up()

    def catch_up(self) -> None:
        with self._lock:
            for line in self._journal.read_new():
                self.length += 1
                entry = _decode(line)
                if isinstance(entry, Exit):
                    self._add_exit(entry)
                elif entry.kind == "collective":
                    self._add_collective(entry)
                elif entry.kind == "received":
                    self._received[entry.route] += 1
                else:
                    self._add_message(entry)

    def _add_collective(self, call: Call) -> None:
        self._counts[call.group, call.rank] += 1
        key = (call.group, self._counts[call.group, call.rank])
        calls = self._open.setdefault(key, {})
        calls[call.rank] = call
        if call.text != next(iter(calls.values())).text:
            self._mismatches.setdefault(call.group, calls)
        elif len(calls) > len(call.peers) and call.group not in self._mismatches:
            del self._open[key]

    def _add_message(self, call: Call) -> None:
        key = (call.group, call.peers[0] if call.kind == "send" else call.rank, call.tag)
        unanswered = self._messages.setdefault(key, [])
        for other in unanswered:
            if other.kind != call.kind and other.rank in call.peers and call.rank in other.peers:
                unanswered.remove(other)
                break
        else:
            unanswered.append(call)
        if not unanswered:
            del self._messages[key]

    def _add_exit(self, exit: Exit) -> None:
        self._exits[exit.rank] = exit
        if len(self._exits) == self._rank_count:
            self.ending = FinishedCase(list(self._exits.values()), self._unanswered())
            self._exits, self._open, self._messages, self._mismatches = {}, {}, {}, {}
            self._received.clear()

    def received(self, send: Call) -> int:
        """Returns how many messages on this one's route have reached their program in this case."""
        with self._lock:
            self.catch_up()
            return self._received[send.route]

    def mismatch_in(self, group: str) -> list[Call]:
        """Returns the calls of a group's first collective on which ranks disagree, if any."""
        with self._lock:
            return sorted(self._mismatches.get(group, {}).values(), key=lambda call: call.rank)

    def exits(self) -> dict[int, Exit]:
        """Returns, by rank, those that have left the current case."""
        with self._lock:
            return dict(self._exits)

    def unanswered(self) -> Unanswered:
        """Returns every rank's unanswered calls: the collectives, oldest first, then messages."""
        with self._lock:
            self.catch_up()
            return self._unanswered()

    def _unanswered(self) -> Unanswered:
        found = [
            (call, tuple(peer for peer in call.peers if peer not in calls))
            for calls in self._open.values()
            for call in calls.values()
        ]
        return found + [(call, call.peers) for calls in self._messages.values() for call in calls]
