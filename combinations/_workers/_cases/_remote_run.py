"""One run of a case in workers: from taking a cluster to giving it back."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from combinations._adapters._task import Task
from combinations._run import _timeout
from combinations._run._case import CaseRun
from combinations._run._distribution import distributions_in, is_optional
from combinations._run._preflight import Placement
from combinations._run._state import STATE
from combinations._workers._cases import _cluster, _pool, _seeds, _verdict
from combinations._workers._cases._cluster import Host, Key
from combinations._workers._processes import _context
from combinations._workers._processes._messages import Forwarded, Request
from combinations._workers._processes._supervisor import Limit, Rules, WorkerResult

__tracebackhide__ = True

PORT_ATTEMPTS = 5
_PASS = _verdict.Verdicts(_verdict.Verdict("pass"))


def lost_a_port(results: Sequence[WorkerResult]) -> bool:
    """Returns whether another program took one of the cluster's ports, so that all must restart."""
    return any(outcome.is_taken_port for result in results for outcome in result.outcomes)


def are_clean(results: Sequence[WorkerResult]) -> bool:
    return all(result.is_clean for result in results)


def _was_cut_in_teardown(result: WorkerResult) -> bool:
    """One that was unwound may have met its broken group again, in `tearDown`."""
    echoes = {each.kind for each in result.outcomes if each.caused_by_peer and not each.subtest}
    return result.fate == "cut in teardown" or (result.was_unwound and echoes >= {"skip", "error"})


class RemoteRun:
    """Holds a cluster for one case. All workers finish a step before any starts the next.

    Args:
        run: The run, whose `placement` is set.
        host: The runner that the workers use.
        streams: Whether to print the workers' lines as they come.

    Attributes:
        cluster: The workers.
        state: What they take on from this process.
    """

    def __init__(self, run: CaseRun, host: Host, streams: bool = False) -> None:
        placement: Placement = run.placement
        self.state = _context.capture(placement.backend_name)
        self._run = run
        self._limit = _timeout.limit_of(run)
        self._shown: set[Forwarded] = set()
        self.cluster = _pool.current().take(Key(placement, host))
        with self.closing_on_error():
            self._seeds = _seeds.choose(self.cluster.seed)
            self.cluster.wait_for_start()
        run.seed, run.rerun_variables = self._seeds.case, {_seeds.VARIABLE: str(self._seeds)}
        streams = streams and not run.is_extra
        stream = _cluster.stream_lines if streams else None
        self._rules = Rules(Limit(*self._limit), unwinds=True, show=self._show, stream=stream)
        self.cluster.forget_output()

    @contextlib.contextmanager
    def closing_on_error(self) -> Iterator[None]:
        """Ends the workers on Ctrl-C, or if something cannot be sent to them."""
        try:
            yield
        except BaseException:
            self.cluster.close()
            raise

    def _show(self, task: Task, event: Forwarded) -> None:
        if event not in self._shown and not self._run.is_extra:
            if type(event).__eq__ is not object.__eq__:  # Equal warnings are shown once.
                self._shown.add(event)
            event.show(_verdict.rank_label(task))

    def join(self) -> list[WorkerResult]:
        """Has the workers form their cluster, unless they have."""
        if self.cluster.has_joined:
            return []
        return self._checked(self.cluster.join(self.state, self._rules))

    def prepare(self, function: Callable[..., Any], *args: Any) -> list[WorkerResult]:
        """Calls a function that must run before any worker imports the test's module."""
        early = self.state.without_test_objects()
        return self._checked(self.cluster.ask(self._rules, early, function, *args))

    def set_up(
        self, function: Callable[..., Any], *args: Any, release: Request | None = None
    ) -> list[WorkerResult]:
        rules = self._rules._replace(release=release)
        return self._checked(self.cluster.ask(rules, self.state, function, *args))

    def call(
        self, function: Callable[..., Any], *args: Any, release: Request | None = None
    ) -> list[WorkerResult]:
        """Calls the function that runs the test's body, and keeps what each worker recorded.

        `release` is as in `Rules`. Workers that can be held are in mid-case, and have the state.
        """
        servers = self.cluster.workers[1:] if self._run.placement.chief_decides else ()
        rules = self._rules._replace(optional=servers, release=release)
        state = None if release else self.state
        results = self._checked(self.cluster.ask(rules, state, function, *args))
        answered = [result for result in results if result.fate == "answered" or not servers]
        if are_clean(answered):
            by_rank = sorted(results, key=lambda result: result.task.rank)
            self._run.recorded_by_rank = [r.value.open() for r in by_rank if r.value]
        return results

    def tear_down(self, function: Callable[..., Any], *args: Any) -> list[WorkerResult]:
        if not self.cluster.workers:
            return []
        rules = self._rules._replace(limit=Limit(*self._limit), is_teardown=True)
        return self._checked(self.cluster.ask(rules, None, function, *args))

    def _checked(self, results: list[WorkerResult]) -> list[WorkerResult]:
        """Keeps the workers only if all passed, or skipped alike: no collective is half done."""
        testers = {worker.task.label for worker in self.cluster.testers}
        endings = {
            tuple(each for each in result.outcomes if each.kind != "pass")
            for result in results
            if result.task.label in testers or result.outcomes
        }
        if len(endings) > 1 or any(each.kind != "skip" for ending in endings for each in ending):
            self.cluster.is_sound = False
        return results

    def finish(self) -> list[WorkerResult]:
        """Gives the cluster back. After any fault, ends it, and returns what its teardown gave."""
        if self.cluster.is_sound and self.cluster.has_joined:
            _pool.current().give_back(self.cluster)
            return []
        return [result for result in self.cluster.retire() if not result.is_clean]

    def verdicts(self, results: Sequence[WorkerResult]) -> _verdict.Verdicts:
        if not any(result.outcomes or result.fate != "answered" for result in results):
            return _PASS
        ranks = sorted({each.task.rank for each in self.cluster.testers})
        named = ", ".join(f"{self._seeds.case + rank} on rank {rank}" for rank in ranks)
        ending = f"Random seeds: {named}. To repeat them, set {_seeds.VARIABLE}={self._seeds}."
        if any(map(is_optional, distributions_in(self._run.case.row.values).values())):
            results = _verdict.known_by_rank(results)  # It is a `topology()`.
        verdicts = _verdict.of_results(results, ending)
        if not verdicts.whole.is_problem and not self._run.is_extra:
            self._note_the_stopped(results)
        return verdicts

    def _note_the_stopped(self, results: Sequence[WorkerResult]) -> None:
        name = self._run.case.test.name
        results = sorted(results, key=lambda result: result.task.rank)
        if cut := [r.task.label for r in results if _was_cut_in_teardown(r)]:
            STATE.note(
                f"In {name}, the teardown of {', '.join(cut)} was cut short: "
                "it waited for a worker that had left the case early."
            )
        if cut := [r.task.label for r in results if r.fate == "cut short" and r.was_unwound]:
            STATE.note(
                f"In {name}, {', '.join(cut)} waited for a worker that had left the case early, "
                "and had to be killed. Soft assertions and teardowns there were lost."
            )
