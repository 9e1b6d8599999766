"""What a parent and a worker say to each other."""

from typing import NamedTuple, Protocol

from combinations._run._outcome import Outcome
from combinations._workers._deadlock._snapshot import Snapshot
from combinations._workers._processes._context import ParentState
from combinations._workers._processes._line_coverage import Measured
from combinations._workers._processes._payload import Payload

# For the worker's main thread.


class Request(NamedTuple):
    """Asks a worker to call a function.

    Attributes:
        call: The function and its arguments.
        context: The state to take on first; None to stay as it is.
    """

    call: Payload
    context: ParentState | None = None


class Proceed(NamedTuple):
    """Lets a worker go on with its request, from where it has waited for its peers.

    Attributes:
        has_lost_a_peer: Whether one of them was stopped, and so is out of step.
        skips_step: Whether it is to leave out its next step, since the case has failed.
    """

    has_lost_a_peer: bool = False
    skips_step: bool = False


class Stop(NamedTuple):
    """Ends a worker's loop."""


# For the thread that listens in a worker, whatever its main thread is doing.


class Probe(NamedTuple):
    """Asks for a snapshot. The other fields are the arguments of `_snapshot.take`."""

    serial: int
    has_finished: bool
    seconds_left: float


class Unwind(NamedTuple):
    """Has a worker give up the wait that it is stuck in."""


class Answer(NamedTuple):
    serial: int
    value: object


# From a worker.


class Forwarded(Protocol):
    """Something that a worker would have shown the user, such as a warning or a log record."""

    def show(self, label: str) -> None:
        """Shows it in the parent. `label` names the worker."""


class Notice(NamedTuple):
    """Tells the parent something ahead of the reply, since the call may never return.

    Attributes:
        outcomes: What has happened. The reply does not repeat them.
        body_ended: How the test's body ended. It counts only if the runner's own word never comes.
        is_held: Whether the worker now waits for its peers to end their bodies.
        event: Something to show.
    """

    outcomes: tuple[Outcome, ...] = ()
    body_ended: Outcome | None = None
    is_held: bool = False
    event: Forwarded | None = None


class Reply(NamedTuple):
    """Says how a call ended, or one step of it.

    Attributes:
        outcomes: All that went wrong, and the outcomes of a test.
        value: What it returned or raised, where the caller wants that and it can travel.
        coverage: What coverage.py measured, if the parent is measuring.
        notes: Lines for the run's summary.
    """

    outcomes: tuple[Outcome, ...] = ()
    value: Payload | None = None
    coverage: Measured | None = None
    notes: tuple[str, ...] = ()


class Probed(NamedTuple):
    serial: int
    snapshot: Snapshot | None


class Question(NamedTuple):
    """Calls a method of an object that the parent keeps for all workers, such as their barrier.

    Attributes:
        serial: What its `Answer` will have.
        service: The object's class.
        method: The method's name. It is given an `Asker`, and then `args`.
        args: Plain data.
    """

    serial: int
    service: type
    method: str
    args: tuple[object, ...]
