"""One test on all of a launcher's ranks: they enter it together, and agree on its verdict.

The test is cut into steps by meetings: at its entry, at the end of its body, and wherever its
runner calls `agree`. A rank that a failure has taken past a meeting goes through it late, so every
rank goes through the same ones.
"""

import contextlib
import dataclasses
import itertools
import math
import os
import pickle
import threading
import unittest
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any

from combinations import _options
from combinations._adapters._protocol import Clusters, Launchers, part_of
from combinations._adapters._task import Task
from combinations._adapters._topology import ClusterShape
from combinations._launched import _job
from combinations._launched._monitor import Monitor
from combinations._matrix import _words
from combinations._run import _identity, _outcome, _timeout, _watchdog
from combinations._run._case import CaseRun, Watcher
from combinations._run._outcome import Outcome
from combinations._workers._cases import _seeds, _verdict
from combinations._workers._cases._verdict import Verdict, Verdicts
from combinations._workers._processes._supervisor import WorkerResult

__tracebackhide__ = True

# Why a rank does not run a test itself. Its verdict is then that of the others.
WAITS_FOR_PEER = "Another rank cannot run this test."
_SERVES = "This rank serves the chief."
# The watchdog of the timeout acts first, since it shows where the threads stand.
_AFTER_WATCHDOG_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class _AtStart:
    """What a rank says as it comes to a test."""

    name: str
    is_ready: bool
    joins: str
    seed: int
    scopes: Collection[str]
    passed_over: Mapping[str, Outcome]


@dataclasses.dataclass(frozen=True)
class _AtStepEnd:
    """What a rank says at the end of a step."""

    has_failed: bool
    left_early: bool
    was_interrupted: bool


@contextlib.contextmanager
def _tf_config(task: Task) -> Iterator[None]:
    """Gives a case the TF_CONFIG that a worker would have."""
    before, os.environ["TF_CONFIG"] = os.environ.get("TF_CONFIG"), task.tf_config
    try:
        yield
    finally:
        os.environ.pop("TF_CONFIG", None)
        if before is not None:
            os.environ["TF_CONFIG"] = before


@dataclasses.dataclass(frozen=True)
class _RankBarrier:
    """What `get_barrier()` gives a launcher's rank."""

    test: "SharedTest"
    parties: int

    def wait(self, timeout: float | None = None) -> int:
        return self.test.wait_for_peers(timeout)


class SharedTest(Watcher):
    """This rank's part in one test.

    Args:
        name: The test's name, which all ranks must give alike.
        run: Its run, if it is a generated case.
        scopes: The scopes that it is in, such as its class.
        passed_over: The scopes whose tests this rank has left out, and why.
        has_runner: Whether a runner will call `agree` and `close`.

    Attributes:
        task: This rank's task, while the case is in a cluster.
        folder: The path of the case's `shared_tempdir()`.
        has_peer_raised: Whether the body raised on another rank.
        ends_run: Whether a rank is gone, so that no later test can run.
    """

    def __init__(
        self,
        name: str,
        run: CaseRun | None,
        scopes: Collection[str] = (),
        passed_over: Mapping[str, Outcome] = {},
        has_runner: bool = True,
    ) -> None:
        self.task: Task | None = None
        self.folder = ""
        self.has_peer_raised = self.ends_run = False
        self._name, self._run, self._has_runner = name, run, has_runner
        self._scopes, self._passed_over = scopes, passed_over
        self._outcomes: list[Outcome] = []
        self._has_entered = self._is_in_body = self._has_left_body = self._has_ended_step = False
        # The verdict, if the ranks are not all in this test. They then hold no more meetings in it.
        self._early_verdict: Verdicts | None = None
        self._backend = Launchers()
        self._monitor: Monitor | None = None
        self._has_told_interruption = False
        self._exits = contextlib.ExitStack()

    @property
    def is_shared(self) -> bool:
        """Without the option, torchrun's ranks share only the cases that join their group."""
        return self._has_entered or _options.LAUNCHED.value() or self._joins is not None

    @property
    def _joins(self) -> Any:
        return self._run and self._run.joins

    # Entering.

    @contextlib.contextmanager
    def around_case(self, run: CaseRun) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if not self._has_runner:
                stack.callback(self.close)
            if self.is_shared and not self.enter(is_ready=True):
                if self._early_verdict and not self._has_runner:
                    self._early_verdict.whole.deliver()
                raise unittest.SkipTest(WAITS_FOR_PEER)
            if self._joins:
                self._join(run)
                if self._is_limited_by_option(run):
                    stack.enter_context(_watchdog.limiting(run, *_timeout.limit_of(run)))
            yield

    def around_body(self, run: CaseRun) -> contextlib.AbstractContextManager[Any]:
        is_limited = self._joins and self._is_limited_by_option(run)
        return _watchdog.body_of(run) if is_limited else contextlib.nullcontext()

    def _is_limited_by_option(self, run: CaseRun) -> bool:
        seconds, source = _timeout.limit_of(run)
        return _options.LAUNCHED.value() and seconds < math.inf and source != "combinations.timeout"

    def enter(self, is_ready: bool) -> bool:
        """Waits for every rank to come to the test. Returns whether all are ready to run it."""
        self._has_entered = True
        self._seconds, _ = _timeout.limit_of(self._run)
        try:
            self._job = _job.current()
            seed = _seeds.choose(None).case or 1
        except ValueError as error:
            self._early_verdict, self.ends_run = Verdicts(Verdict("error", error)), True
            return False
        joins = f"{self._joins.backend_name} {self._joins.cluster.jobs}" if self._joins else ""
        own = _AtStart(self._name, is_ready, joins, seed, self._scopes, self._passed_over)
        entries = self._gather_entries(own)
        if self._early_verdict:
            return False
        self._meeting = self._job.next_meeting()
        self._barriers = itertools.count()
        self.folder = os.path.join(self._job.folder, f"case-{self._meeting}")
        if self._run:
            self._run.seed = entries[0].seed
        if not all(each.is_ready for each in entries.values()):
            return False
        if len({each.joins for each in entries.values()}) > 1:
            told = "; ".join(f"rank {r}: {each.joins or 'none'}" for r, each in entries.items())
            self._fail_all(
                f"The ranks need different clusters ({told}). Give each the same options."
            )
        return self._early_verdict is None

    def _gather_entries(self, own: _AtStart) -> dict[int, _AtStart]:
        """Meets the others. A rank that has left out a class waits while they go through it."""
        rank = self._job.launch.rank
        while True:
            entries: dict[int, _AtStart] = self._job.gather(own)
            absent = sorted(set(range(self._job.launch.count)) - entries.keys())
            farewells = {r: each for r, each in self._job.farewells().items() if r in absent}
            everyone: dict[int, Any] = {**entries, **farewells}
            excuses = {
                behind: {
                    ahead: [other.passed_over[scope]]
                    for ahead, other in everyone.items()
                    for scope in entry.scopes
                    if scope in other.passed_over
                }
                for behind, entry in entries.items()
            }
            if excuses[rank]:
                self._early_verdict = self._judge(excuses[rank], [])
            elif any(excuses.values()):
                continue
            elif absent:
                self._early_verdict, self.ends_run = self._judge({}, absent), True
            elif len(names := [each.name for each in entries.values()]) > names.count(own.name):
                self._fail_all(
                    f"The ranks are in different tests: {', '.join(names)}. Give each the same "
                    "tests, in the same order."
                )
            return entries

    def _fail_all(self, message: str) -> None:
        self._early_verdict = Verdicts(Verdict("error", RuntimeError(message)))

    def _join(self, run: CaseRun) -> None:
        placement, backend = self._joins, run.backend()
        launchers, clusters = part_of(backend, Launchers), self._job.clusters
        key, task = clusters.get(backend.name, (None, None))
        is_new = task is None or key != placement
        if task is None or is_new:
            task = self._job.task_in(placement.cluster)
        clusters[backend.name] = (None, task)  # Until this case is known to have left it whole.
        self.task = task
        self._exits.enter_context(_tf_config(task))
        has_joined = False
        try:
            seconds = _options.TIMEOUT.value()
            launchers.join_launched(placement.topology, placement.simulated, task, is_new, seconds)
            has_joined = True
        finally:
            joined = self._job.gather(has_joined, self._patience, self._meeting)
            self._meeting = self._job.next_meeting()
        if sum(joined.values()) < self._job.launch.count:
            raise unittest.SkipTest(WAITS_FOR_PEER)
        clusters[backend.name] = (placement, task)
        self._backend = launchers
        has_limit = _options.LAUNCHED.value() or _timeout.limit_of(run)[1] == "combinations.timeout"
        deadline = monotonic() + self._seconds + _AFTER_WATCHDOG_SECONDS if has_limit else math.inf
        self._monitor = Monitor(self._job, launchers, self._tasks(), deadline)
        self._monitor.begin_step(self._meeting)
        self._exits.callback(self._monitor.stop)
        if task.task_type == "ps" or (placement.cluster.num_ps and task.rank):
            raise unittest.SkipTest(_SERVES)

    @property
    def _patience(self) -> float:
        return self._seconds + _job.MARGIN_SECONDS

    def _tasks(self) -> list[Task]:
        count = self._job.launch.count
        cluster = self._joins.cluster if self._joins else ClusterShape(num_workers=count)
        tasks = _job.tasks_of(cluster, [("", 0)] * count)
        return [dataclasses.replace(each, is_known_by_rank=not cluster.num_ps) for each in tasks]

    # The steps.

    def note(self, outcome: Outcome, error: BaseException | None) -> None:
        """Takes an outcome of this rank, for the next `agree`."""
        if outcome.kind == "skip" and outcome.summary == _SERVES:
            return
        if outcome.kind == "skip" and outcome.summary == WAITS_FOR_PEER:
            outcome = outcome._replace(caused_by_peer=True)
        elif error is not None and self._joins:
            is_own = isinstance(error, AssertionError) or outcome.kind == "skip"
            if self._monitor and self._monitor.has_interrupted and not is_own:
                if self._tell_interruption(outcome):
                    return
                outcome = outcome._replace(caused_by_peer=True)
            elif self._is_caused_by_peer(error):
                outcome = outcome._replace(caused_by_peer=True)
        self._outcomes.append(outcome)

    def _is_caused_by_peer(self, error: BaseException) -> bool:
        assert self._run is not None
        is_barrier = isinstance(error, threading.BrokenBarrierError)
        return is_barrier or part_of(self._run.backend(), Clusters).is_caused_by_peer(error)

    def _tell_interruption(self, effect: Outcome | None = None) -> bool:
        """Notes why the monitor interrupted, in place of the error that this led to."""
        reason = self._monitor and self._monitor.reason
        if not reason or self._has_told_interruption:
            return False
        self._has_told_interruption = True
        outcome = _outcome.of_exception(reason, caused_by_peer=True)
        if effect and effect.trace and not isinstance(reason, AssertionError):
            frames = effect.trace.removesuffix("\n").removesuffix(effect.summary)
            trace = f"{frames.rstrip()}\n{outcome.summary}"
            outcome = outcome._replace(trace=trace, place=effect.place)
        self._outcomes.append(outcome)
        return True

    def call_body(self, body: Callable[[], Any]) -> Any:
        """Calls the body, waits for it to end on every rank, and has rank 0's watchers check it."""
        if self._has_left_body and self._joins:
            raise RuntimeError(
                "Something called this case a second time, when the ranks had left it. "
                "Put a decorator that repeats a test on the test itself."
            )
        if not self._has_entered or self._is_in_body or self._has_left_body:
            return body()
        self._is_in_body = True
        try:
            result = body()
        except BaseException as error:
            if not isinstance(error, KeyboardInterrupt):
                kind = _outcome.kind_of(error)
                self._leave_body(has_failed=kind != "skip", left_early=True)
            raise
        recorded = self._post_recorded()
        has_passed = self._leave_body(has_failed=False, left_early=False)
        by_rank = self._job.link.posted(recorded)
        self._job.link.discard(recorded)
        if not self._has_runner and (not has_passed or self._outcomes):
            self._outcomes += [Outcome("failure", "Another rank did not pass this case.")]
            raise _outcome.rebuild(self._outcomes[0], self._outcomes[0].summary)
        if has_passed and self._run and self._joins and self._job.launch.rank == 0:
            if self._monitor:
                self._monitor.end_step()
            for watcher in self._run.watchers:
                watcher.after(self._run, [self._run.recorded, *map(pickle.loads, by_rank.values())])
            if self._monitor:
                self._monitor.begin_step(self._meeting)
        return result

    def _post_recorded(self) -> Hashable:
        topic = ("recorded", self._meeting)
        if self._run and self._joins and self._job.launch.rank and self._run.recorded is not None:
            self._job.link.post(topic, pickle.dumps(self._run.recorded), to_rank_0=True)
        return topic

    def _leave_body(self, has_failed: bool, left_early: bool) -> bool:
        self._has_left_body = True
        arrivals = self._meet(has_failed, left_early)
        others = (each for rank, each in arrivals.items() if rank != self._job.launch.rank)
        self.has_peer_raised = any(each.left_early for each in others)
        is_whole = len(arrivals) == self._job.launch.count
        return is_whole and not any(a.left_early or a.was_interrupted for a in arrivals.values())

    def _end_step(self, left_early: bool) -> None:
        if not self._has_ended_step and not self._job.gone():
            self._has_ended_step = True
            with self._noting_errors():
                self._backend.end_step(left_early)

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note(_outcome.of_exception(error), error)

    def _meet(
        self, has_failed: bool, left_early: bool, ends_step: bool = True, is_last: bool = False
    ) -> dict[int, _AtStepEnd]:
        """Waits for every rank to end a step, and has the backend get ready for the next."""
        with _watchdog.paused(self._run, self._patience):
            if ends_step or left_early:
                self._end_step(left_early)
            if self._monitor:
                self._monitor.end_step()
            was_interrupted = bool(self._monitor and self._monitor.has_interrupted)
            own = _AtStepEnd(has_failed, left_early, was_interrupted)
            arrivals: dict[int, _AtStepEnd] = self._job.gather(own, self._patience, self._meeting)
            self._meeting, self._barriers = self._job.next_meeting(), itertools.count()
            self._has_ended_step &= not ends_step
            was_interrupted = any(each.was_interrupted for each in arrivals.values())
            is_whole = len(arrivals) == self._job.launch.count
            if self.task and (
                was_interrupted or any(each.has_failed for each in arrivals.values())
            ):
                # A collective that one rank has begun would meet one of the next case.
                self._job.clusters[self._joins.backend_name] = (None, self.task)
            if ends_step and is_whole:
                with self._noting_errors():
                    self._backend.begin_step(is_last, was_interrupted)
        if self._monitor and not is_last:
            self._monitor.begin_step(self._meeting)
        return arrivals

    def barrier(self) -> _RankBarrier:
        return _RankBarrier(self, self._job.launch.count)

    def wait_for_peers(self, seconds: float | None = None) -> int:
        """A barrier within a step. Returns this rank."""
        link, meeting = self._job.link, self._meeting
        topic = ("barrier", meeting, next(self._barriers))
        link.post(topic, None)
        limit = self._patience if seconds is None else seconds
        link.wait(topic, limit, lambda rank: rank in link.posted(meeting).keys() | self._job.gone())
        absent = set(range(link.count)) - link.posted(topic).keys()
        link.discard(topic)
        if absent:
            raise threading.BrokenBarrierError(
                f"{_words.ranks(absent).capitalize()} did not reach this barrier. "
                "Every rank must wait at it the same number of times."
            )
        return link.rank

    # The verdict.

    def agree(self, *, is_set_up: bool = False, is_last: bool = False) -> Verdicts:
        """Returns the verdict on what all ranks have noted since the last call.

        Args:
            is_set_up: Whether the body is still to come, unless a rank has not passed.
            is_last: Whether the test ends here.
        """
        if not self._has_entered:
            self.enter(is_ready=False)
        if self._early_verdict:
            early, self._early_verdict = self._early_verdict, Verdicts(Verdict("pass"))
            own = [each for each in self._take_outcomes() if each.is_problem]
            if own and not early.whole.is_problem:
                return Verdicts(Verdict(own[0].kind, _outcome.rebuild(own[0], own[0].trace)))
            return early
        has_failed = any(each.is_problem and not each.subtest for each in self._outcomes)
        left_early = any(each.ends_test for each in self._outcomes)
        if not is_set_up and not self._has_left_body:
            self._leave_body(has_failed, left_early)
        self._meet(has_failed, left_early, not is_set_up, is_last)
        if not has_failed:
            self._tell_interruption()
        outcomes = self._job.gather(self._take_outcomes(), self._patience)
        absent = sorted(set(range(self._job.launch.count)) - outcomes.keys())
        verdicts = self._judge(outcomes, absent)
        if absent:
            self._early_verdict, self.ends_run = Verdicts(Verdict("pass")), True
            return verdicts
        if not _options.LAUNCHED.value():
            return self._from_own_side(verdicts, outcomes[self._job.launch.rank])
        return verdicts

    def _take_outcomes(self) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def _judge(self, outcomes: Mapping[int, Sequence[Outcome]], absent: Sequence[int]) -> Verdicts:
        tasks = self._tasks()
        results = [WorkerResult(tasks[rank], "answered", each) for rank, each in outcomes.items()]
        for rank in absent:
            results.append(WorkerResult(tasks[rank], "died", (), self._job.why_absent(rank)))
        return _verdict.of_results(results)

    def _from_own_side(self, agreed: Verdicts, own: Sequence[Outcome]) -> Verdicts:
        """Where each rank has a report of its own, that starts with the rank's own error."""
        parts = [agreed.whole, *(each for _, each in agreed.subtests)]
        text = "\n\n".join(str(each.exception) for each in parts if each.is_problem)
        if not text:
            return agreed
        problems = [each for each in own if each.is_problem]
        if not problems:
            error = AssertionError(f"Another rank did not pass this case.\n{text}")
            return Verdicts(Verdict("failure", error))
        if all(each.caused_by_peer for each in problems) and problems[0].summary not in text:
            message = f"{problems[0].summary}\n{text}"
            return Verdicts(Verdict(problems[0].kind, _outcome.rebuild(problems[0], message)))
        return agreed

    def close(self) -> None:
        """Ends this rank's part. With a runner, every rank has finished the test by now."""
        self._exits.close()
        self.task = None
        if self.folder and self._job.launch.rank == 0 and self._has_runner:
            _identity.remove(self.folder)
