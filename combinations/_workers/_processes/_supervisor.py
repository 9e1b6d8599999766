"""Waits for workers to answer a request, and stops waiting when that is of no use.

A request may have steps, as a pytest case has. All workers end one before any starts the next.

Once a worker has failed, the verdict is known, so its peers are soon stopped. A worker that skips,
or fails as expected, decides nothing: its peers run on, unless they are stuck waiting for it.
Those are asked to unwind, since they may have a failure of their own to report.
"""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from combinations._adapters._task import Task
from combinations._run._clock import Clock
from combinations._run._outcome import Outcome
from combinations._run._state import STATE
from combinations._workers._deadlock._watch import Deadlock, Watch
from combinations._workers._processes import _line_coverage, _process
from combinations._workers._processes._messages import Forwarded, Notice, Proceed, Reply, Unwind
from combinations._workers._processes._payload import Payload
from combinations._workers._processes._process import Process

# How long the peers of a worker that has failed get to give their own verdicts.
GRACE_SECONDS = 0.5
# How long a worker gets for its teardown, once another's failure may have left it waiting.
TEAR_DOWN_SECONDS = 15.0
# How long a worker gets to leave its test, once it is asked to unwind.
_UNWIND_SECONDS = 5.0
_POLL_SECONDS = 0.05

Fate = Literal["answered", "died", "cut short", "cut in teardown", "timed out", "deadlocked"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Limit:
    """A timeout that has begun. `source` names where it was set."""

    seconds: float
    source: str
    since: float = dataclasses.field(default_factory=Clock.monotonic)

    @property
    def deadline(self) -> float:
        return self.since + self.seconds


class WorkerResult(NamedTuple):
    """How one worker's part of a request ended.

    Attributes:
        task: Who it is.
        fate: Whether it answered, and if not, why.
        outcomes: What it reported.
        headline: One line on how it died or timed out, or the whole story of a deadlock.
        stacks: Where it stood, if it timed out.
        output: The end of what it printed.
        value: What its reply carried.
        was_unwound: Whether it was asked to unwind, after which its collectives no longer work.
    """

    task: Task
    fate: Fate
    outcomes: Sequence[Outcome] = ()
    headline: str = ""
    stacks: str = ""
    output: str = ""
    value: Payload | None = None
    was_unwound: bool = False

    @property
    def is_clean(self) -> bool:
        return self.fate == "answered" and not any(
            outcome.is_problem or outcome.ends_test for outcome in self.outcomes
        )


class Progress:
    """What one worker has said in one step of its request.

    Attributes:
        worker: The worker.
        outcomes: What it has reported.
        reply: Its reply, once that has come.
        began: Whether it has said anything.
        body_ended: How its test's body ended, if it has.
        is_held: Whether it waits to tear down until every other body has ended.
        failed_at: When it failed or died, by `time.monotonic`.
        left_at: When it skipped, or failed as expected.
        unwound_at: When it was asked to unwind.
        stopped: Why this process gave up on it.
    """

    def __init__(self, worker: Process) -> None:
        self.worker = worker
        self.outcomes: list[Outcome] = []
        self.reply: Reply | None = None
        self.began = self.is_held = False
        self.body_ended: Outcome | None = None
        self.failed_at = self.left_at = self.unwound_at = math.inf
        self.stopped: Fate | None = None

    @property
    def is_over(self) -> bool:
        return self.reply is not None or self.worker.has_ended or self.stopped is not None

    @property
    def is_tearing_down(self) -> bool:
        return self.body_ended is not None or min(self.failed_at, self.left_at) < math.inf

    def update(self, now: float) -> list[Forwarded]:
        """Takes in the worker's messages, and returns those that are to be shown."""
        events: list[Forwarded] = []
        while self.worker.inbox and self.reply is None:
            message = self.worker.inbox.popleft()
            self.began = True
            self.outcomes += message.outcomes
            news = list(message.outcomes)
            if isinstance(message, Notice):
                self.is_held |= message.is_held
                self.body_ended = message.body_ended or self.body_ended
                news += filter(None, [message.body_ended])
                events += filter(None, [message.event])
            else:
                self._take_reply(message, now)
            for outcome in (each for each in news if each.ends_test):
                # An error that only echoes a peer's leaving is no reason to stop the others.
                if outcome.is_problem and not outcome.caused_by_peer:
                    self.failed_at = min(self.failed_at, now)
                else:
                    self.left_at = min(self.left_at, now)
        if self.worker.has_ended and self.reply is None and self.stopped is None:
            if self.unwound_at < math.inf and not self.is_tearing_down:
                self.stopped = "cut short"  # A framework may abort when its connections break.
            else:
                self.failed_at = min(self.failed_at, now)
        return events

    def _take_reply(self, reply: Reply, now: float) -> None:
        self.reply = reply
        if any(each.is_problem and not each.caused_by_peer for each in self.outcomes):
            self.failed_at = min(self.failed_at, now)
        if reply.coverage:
            _line_coverage.add(reply.coverage)
        for note in reply.notes:
            STATE.note(note)

    def all_outcomes(self) -> list[Outcome]:
        """Returns its outcomes, with the body's if its runner never got to report that."""
        body = self.body_ended
        # unittest drops an expected failure if `tearDown` raises, as it does for a lost peer.
        is_reported = self.reply and not any(each.caused_by_peer for each in self.outcomes)
        if is_reported or not body or not body.ends_test:
            return self.outcomes
        return (
            self.outcomes
            if any(e.kind == body.kind for e in self.outcomes)
            else [body, *self.outcomes]
        )


class Rules(NamedTuple):
    """How to supervise one request.

    Attributes:
        limit: When to give up.
        optional: Workers that may never answer, since they serve the others.
        debugged: The worker that has the terminal. With one, nothing times out or is accused.
        is_teardown: Whether all are tearing down, so that a failure of one stops no other at once.
        is_set_up: Whether all are setting up. One that is stopped there could not undo its work.
        must_live: Whether it is a failure for a worker to end after it has answered.
        finds_deadlocks: False if something else, such as a restart, may yet free a worker.
        unwinds: Whether workers that wait for one that has left can be asked to unwind.
        has_next_step: Whether one follows. Those that wait for it take it early if the rest are
            stuck, since it may be what those wait for.
        show: Called with each event that a worker sends.
        stream: Called with a worker's new lines as they come.
    """

    limit: Limit
    optional: Collection[Process] = ()
    debugged: Process | None = None
    is_teardown: bool = False
    is_set_up: bool = False
    must_live: bool = False
    finds_deadlocks: bool = True
    unwinds: bool = False
    has_next_step: bool = False
    show: Callable[[Task, Forwarded], None] | None = None
    stream: Callable[[Task, list[str]], None] | None = None


class Supervisor:
    """Follows the workers of one cluster through one request. Call `poll` until it returns True.

    Attributes:
        parts: The progress of each worker.
    """

    def __init__(self, workers: Iterable[Process], rules: Rules) -> None:
        self.parts = {worker: Progress(worker) for worker in workers}
        self._deadlock: Deadlock[Process] | None = None
        self._stacks: dict[Process, str] = {}
        self._begin_step(rules)

    def _begin_step(self, rules: Rules) -> None:
        self._rules = rules
        self._deadline = math.inf if rules.debugged else rules.limit.deadline
        self._watch = Watch(self.parts, self._deadline)
        self._others_done_at = math.inf
        # How this step went for those that have begun the next.
        self._ahead: dict[Process, Progress] = {}

    def next_step(
        self, workers: Collection[Process], takers: Collection[Process], go: Proceed, rules: Rules
    ) -> None:
        """Follows only `workers` from now on, and has `takers` among them go on."""
        self.parts = {worker: self.parts[worker] for worker in workers}
        for worker in (each for each in workers if each in takers and each not in self._ahead):
            self.parts[worker] = Progress(worker)
            worker.send(go)
        self._begin_step(rules)

    def wait(self) -> list[WorkerResult]:
        while not self.poll():
            pass
        return self.results()

    def poll(self, seconds: float = _POLL_SECONDS) -> bool:
        """Waits `seconds` at most for news, acts on it, and returns whether the request is over."""
        _process.pump(list(self.parts), min(seconds, self._deadline - Clock.monotonic()))
        now = Clock.monotonic()
        for part in self.parts.values():
            self._listen(part, now)
        if self._unfinished():
            self._stop_peers_after_failure(now)
        if self._unfinished():
            self._stop_the_stuck(now)
            self._resume_teardowns()
        return not self._unfinished()

    def _unfinished(self) -> list[Progress]:
        return [p for p in self.parts.values() if not p.is_over and p.worker not in self._ahead]

    def _listen(self, part: Progress, now: float) -> None:
        worker, rules = part.worker, self._rules
        for event in part.update(now):
            if rules.show:
                rules.show(worker.task, event)
        if rules.must_live and worker.has_ended and part.reply:  # A server answers at once.
            part.reply, part.failed_at = None, min(part.failed_at, now)
        if rules.stream and (lines := worker.new_lines()):
            rules.stream(worker.task, lines)
        worker.trim_output()

    def _stop_peers_after_failure(self, now: float) -> None:
        """Stops those whose answer can no longer change the verdict."""
        unfinished = self._unfinished()
        if all(part.worker in self._rules.optional for part in unfinished):
            self._others_done_at = min(self._others_done_at, now)
        since_failure = now - min(part.failed_at for part in self.parts.values())
        for part in unfinished:
            if part.worker is self._rules.debugged or part.worker.must_tear_down:
                continue
            if self._rules.is_teardown or part.is_tearing_down:
                if since_failure >= TEAR_DOWN_SECONDS:
                    self._stop(part, "cut in teardown")
            elif self._rules.is_set_up and part.unwound_at == math.inf:
                if since_failure >= TEAR_DOWN_SECONDS:
                    self._stop(part, "cut short")
            elif (
                max(since_failure, now - self._others_done_at) >= GRACE_SECONDS
                or now - part.unwound_at >= _UNWIND_SECONDS
            ):
                self._stop(part, "cut short")

    def _stop_the_stuck(self, now: float) -> None:
        parts, unfinished = self.parts.values(), self._unfinished()
        has_failed = any(part.failed_at < math.inf for part in parts)
        has_left = any(part.left_at < math.inf for part in parts)
        is_debugging = self._deadline == math.inf
        if now >= self._deadline:
            late = [part.worker for part in unfinished if not part.is_held]
            self._stacks = dict(zip(late, _process.stacks(late), strict=True))
            for part in unfinished:
                self._stop(part, "cut in teardown" if part.is_held else "timed out")
        elif self._rules.finds_deadlocks and (not is_debugging or has_failed or has_left):
            deadlock = self._watch.check([p.worker for p in parts if p.is_over or p.is_held])
            leavers = [part.worker for part in parts if part.left_at < math.inf or part.stopped]
            # A skip must not hide workers that are stuck for a reason of their own.
            if deadlock and (has_failed or deadlock.is_all_due_to(leavers)):
                stuck = [self.parts[each] for each in deadlock.stuck]
                self._stop_those_left_waiting(stuck, has_failed, now)
            elif deadlock and not self._send_ahead():
                self._deadlock = deadlock
                for worker in deadlock.stuck:
                    self._stop(self.parts[worker], "deadlocked")

    def _resume_teardowns(self) -> None:
        testing = [part for part in self._unfinished() if part.worker not in self._rules.optional]
        if all(part.is_tearing_down for part in testing):
            for part in (each for each in self._unfinished() if each.is_held):
                part.is_held = False
                has_lost_one = any(
                    each.stopped or each.unwound_at < math.inf for each in self.parts.values()
                )
                part.worker.send(Proceed(has_lost_a_peer=has_lost_one))

    def _send_ahead(self) -> bool:
        """Returns whether any worker was waiting for the next step, which it now takes."""
        waiting = [p for p in self.parts.values() if p.reply and p.worker not in self._ahead]
        waiting = [
            p for p in waiting if self._rules.has_next_step and not p.worker.task.only_serves
        ]
        for part in waiting:
            self._ahead[part.worker], self.parts[part.worker] = part, Progress(part.worker)
            part.worker.send(Proceed())
            self._watch = Watch(self.parts, self._deadline)
        return bool(waiting)

    def _stop_those_left_waiting(self, stuck: list[Progress], has_failed: bool, now: float) -> None:
        """Those in their test go first, which may free those that wait for them in a teardown."""
        in_test = [part for part in stuck if not (self._rules.is_teardown or part.is_tearing_down)]
        for part in in_test or stuck:
            has_more_to_do = not has_failed or part.worker.must_tear_down
            if in_test and self._rules.unwinds and has_more_to_do and part.unwound_at == math.inf:
                part.unwound_at = now
                part.worker.send(Unwind())
                self._watch = Watch(self.parts, self._deadline)
            else:
                self._stop(part, "cut short" if in_test else "cut in teardown")

    def _stop(self, part: Progress, why: Fate) -> None:
        part.stopped = why
        part.worker.dismiss()

    def results(self) -> list[WorkerResult]:
        """Returns how it ended for each worker, the cause of any trouble first."""
        if any(part.stopped or part.worker.has_ended for part in self.parts.values()):
            parts = [*self._ahead.values(), *self.parts.values()]  # The cause may be a step ahead.
        else:
            parts = list({**self.parts, **self._ahead}.values())
        results = [(self._result(part), min(part.failed_at, part.left_at)) for part in parts]
        results.sort(key=lambda each: (each[0].fate != "died", each[1]))
        return [result for result, _ in results]

    def _result(self, part: Progress) -> WorkerResult:
        worker, limit = part.worker, self._rules.limit
        fate: Fate = part.stopped or ("answered" if part.reply else "died")
        headline = ""
        if fate == "died":
            headline = f"{worker.describe_exit()} before the test ended"
        elif fate == "timed out":
            headline = f"was still running at the timeout of {limit.seconds:g} s ({limit.source})"
        elif fate == "deadlocked" and self._deadlock:
            headline = self._deadlock.message
        return WorkerResult(
            worker.task,
            fate,
            part.all_outcomes(),
            headline,
            self._stacks.get(worker, ""),
            worker.output(),
            part.reply.value if part.reply else None,
            part.unwound_at < math.inf,
        )
