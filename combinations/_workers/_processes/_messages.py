"""What a parent and a worker say to each other, and how it is framed."""

import dataclasses
import functools
import pickle
import struct
from typing import Any, NamedTuple, Protocol

from combinations._run._outcome import Outcome
from combinations._workers._processes._context import ParentState
from combinations._workers._processes._payload import Payload

# How much to receive at once. Python would map and unmap a larger buffer for each message.
CHUNK_BYTES = 64 << 10
_LENGTH = struct.Struct("!Q")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Request:
    """Asks a worker to call a function.

    Attributes:
        call: The function and its arguments.
        context: The state to take on first; None to stay as it is.
        last: Whether to exit afterwards.
    """

    call: Payload
    context: ParentState | None
    last: bool = False

    @functools.cached_property
    def encoded(self) -> bytes:
        """Made once, since one request goes to every worker."""
        return encode(dataclasses.replace(self))


class Forwarded(Protocol):
    """Something that a worker would have shown the user, such as a warning or a log record."""

    def show(self, label: str) -> None:
        """Shows it in the parent. `label` names the worker."""


class Notice(NamedTuple):
    """Tells the parent something ahead of the reply, since the call may never return.

    Attributes:
        outcomes: What has happened. The reply does not repeat them.
        body_ended: How the test's body ended. It counts only if the runner's own word never comes.
        event: Something to show.
    """

    outcomes: tuple[Outcome, ...] = ()
    body_ended: Outcome | None = None
    event: Forwarded | None = None


class Reply(NamedTuple):
    """Says how a call ended.

    Attributes:
        outcomes: All that went wrong, and the outcomes of a test.
        value: What it returned or raised, where the caller wants that and it can travel.
        coverage: What coverage.py measured, if the parent is measuring.
        notes: Lines for the run's summary.
        is_held: Whether the call is not over, and waits for its peers to end their test's body.
    """

    outcomes: tuple[Outcome, ...] = ()
    value: Payload | None = None
    coverage: bytes | None = None
    notes: tuple[str, ...] = ()
    is_held: bool = False


def encode(message: Request | Notice | Reply) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


def take(received: bytearray) -> Any:
    """Removes and returns the first message, or returns None if it has not all arrived."""
    if len(received) < _LENGTH.size:
        return None
    end = _LENGTH.size + _LENGTH.unpack_from(received)[0]
    if len(received) < end:
        return None
    message = pickle.loads(received[_LENGTH.size : end])
    del received[:end]
    return message
