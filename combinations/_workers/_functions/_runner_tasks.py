"""One process of a MultiProcessRunner: what it was asked, and what it has done so far."""

import math

from combinations._workers._processes import _process
from combinations._workers._processes._messages import Forwarded, Request
from combinations._workers._processes._supervisor import Progress

_LABEL_WIDTH = 14
# SIGINT, SIGKILL and SIGTERM. Windows has no name for the second.
_SENT_SIGNALS = (2, 9, 15)


class TaskProgress(Progress):
    """Unlike a case's worker, a task is over only when it exits, and may exit without a reply.

    Attributes:
        request: What it was asked.
        began_at: When it called the function, by `time.monotonic`.
        raised_at: When it raised or crashed.
        stops_peers: Whether that is a reason to stop the other tasks.
        terminated: Whether the runner killed or signalled it.
        lost_a_peer: Whether the runner killed another task while this one was running well.
        pid_was_given: Whether the test has its id, and so may have signalled it.
        exit_was_seen: Whether the test has found out that it ended.
    """

    def __init__(self, worker: _process.Process, request: Request) -> None:
        super().__init__(worker)
        self.request = request
        self.began_at = self.raised_at = math.inf
        self.stops_peers = self.terminated = self.lost_a_peer = False
        self.pid_was_given = self.exit_was_seen = False

    @property
    def label(self) -> str:
        return self.worker.task.label

    @property
    def is_over(self) -> bool:
        return self.worker.has_ended or self.stopped is not None

    @property
    def is_tearing_down(self) -> bool:
        return False

    @property
    def crashed(self) -> bool:
        was_killed = self.terminated or self.stopped is not None
        return bool(self.worker.exit_code) and not was_killed and self.reply is None

    @property
    def failed_by_itself(self) -> bool:
        """Whether it failed in a way that the test neither brought about nor knows of."""
        if self.crashed:
            signalled = self.pid_was_given and -(self.worker.exit_code or 0) in _SENT_SIGNALS
            return not (self.exit_was_seen or signalled or self.lost_a_peer)
        # A lost peer explains an error, such as a broken connection, but not a failed assertion.
        kinds = ("failure",) if self.lost_a_peer else ("failure", "error")
        return any(each.kind in kinds for each in self.outcomes)

    def update(self, now: float) -> list[Forwarded]:
        failed_at = self.failed_at
        events = super().update(now)
        if self.began:
            self.began_at = min(self.began_at, now)
        if self.crashed or self.outcomes:
            self.raised_at = min(self.raised_at, now)
        has_failed = self.stops_peers and self.raised_at < math.inf
        self.failed_at = min(failed_at, now) if has_failed else math.inf
        return events

    def new_lines(self) -> list[str]:
        """Returns, labelled, the whole lines that it has printed since the last call."""
        label = f"[{self.label}]:".ljust(_LABEL_WIDTH)
        return [f"{label} {line}\n" for line in self.worker.new_lines()]
