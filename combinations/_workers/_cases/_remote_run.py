"""One run of a case in workers: from taking a cluster to giving it back."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from combinations import _options
from combinations._adapters import _registry
from combinations._adapters._task import Task
from combinations._run import _run_seeds, _timeout
from combinations._run._case import CaseRun
from combinations._run._distribution import distributions_in, is_optional
from combinations._run._outcome import Outcome
from combinations._run._placement import Placement
from combinations._run._state import STATE
from combinations._run._turns import Schedule
from combinations._workers._cases import _cluster, _pool, _verdict
from combinations._workers._cases._cluster import Host, Key
from combinations._workers._processes import _context
from combinations._workers._processes._messages import Forwarded, Proceed
from combinations._workers._processes._supervisor import Limit, Rules, WorkerResult

__tracebackhide__ = True

PORT_ATTEMPTS = 5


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
        placement: The workers, for a run that has none of its own.
        seconds: Its timeout, unless the user has set one.

    Attributes:
        cluster: The workers.
    """

    def __init__(
        self,
        run: CaseRun,
        host: Host,
        streams: bool = False,
        placement: Placement | None = None,
        seconds: float | None = None,
    ) -> None:
        placement = placement or run.placement
        assert placement is not None
        self._state = _context.capture(placement.backend_name)._replace(
            has_settings=not host.is_own_harness
        )
        self._run = run
        self._limit = _timeout.limit_of(run, seconds)
        self._shown: set[Forwarded] = set()
        self.cluster = _pool.current().take(Key(placement, host))
        with self.closing_on_error():
            self._seeds = _run_seeds.choose(self.cluster.seed)
            self.cluster.wait_for_start()
        self._choose_schedule(run)
        run.seed, run.rerun_variables = self._seeds.case, {_run_seeds.VARIABLE: str(self._seeds)}
        streams = streams and not run.is_extra
        stream = _cluster.stream_lines if streams else None
        self._rules = Rules(Limit(*self._limit), unwinds=True, show=self._show, stream=stream)
        self.cluster.forget_output()

    def _choose_schedule(self, run: CaseRun) -> None:
        """An extra run has that of its case, or it could pass where that has failed."""
        origins = STATE.runs[::-1] if run.is_extra else ()
        given = next(filter(None, (each.schedule for each in (run, *origins))), None)
        run.schedule = given or Schedule(self._seeds.case % 2, self._seeds.case)
        self._seeds = self._seeds._replace(case=run.schedule.seed)
        self._has_taken_turns = False
        if board := self.cluster.board:
            board.clear()
            if run.schedule.is_explored:
                board.turn_on()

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
        return self._checked(self.cluster.join(self._state, self._rules))

    def prepare(self, function: Callable[..., object], *args: object) -> list[WorkerResult]:
        """Calls a function that must run before any worker imports the test's module."""
        early = self._state.without_test_objects()
        return self._checked(self.cluster.ask(self._rules, early, function, *args))

    def set_up(
        self, function: Callable[..., object], *args: object, has_next_step: bool = False
    ) -> list[WorkerResult]:
        rules = self._rules._replace(is_set_up=True, has_next_step=has_next_step)
        return self._checked(self.cluster.ask(rules, self._state, function, *args))

    def call(self, function: Callable[..., object], *args: object) -> list[WorkerResult]:
        """Calls a function that runs the whole test."""
        state = self._state if self._state.has_settings else None  # They had the rest on joining.
        return self._of_body(self.cluster.ask(self._body_rules(), state, function, *args))

    def go_on_to_body(self) -> list[WorkerResult]:
        rules = self._body_rules()._replace(has_next_step=True)
        return self._of_body(self.cluster.next_step(rules, Proceed()))

    def go_on_to_teardown(self, has_called: bool) -> list[WorkerResult]:
        rules = self._rules._replace(limit=Limit(*self._limit), is_teardown=True)
        results = [] if has_called else self.cluster.next_step(rules, Proceed(skips_step=True))
        results = [each for each in results if not each.is_clean]
        return self._checked([*results, *self.cluster.next_step(rules, Proceed())])

    def _body_rules(self) -> Rules:
        servers = self.cluster.workers[1:] if self.cluster.key.placement.chief_decides else ()
        return self._rules._replace(optional=servers)

    def _of_body(self, results: list[WorkerResult]) -> list[WorkerResult]:
        """Keeps what each worker recorded, if all have passed."""
        has_servers = self.cluster.key.placement.chief_decides
        if are_clean([each for each in results if each.fate == "answered" or not has_servers]):
            by_rank = sorted(results, key=lambda result: result.task.rank)
            self._run.recorded_by_rank = [r.value.open() for r in by_rank if r.value]
        return self._checked(results)

    def _checked(self, results: list[WorkerResult]) -> list[WorkerResult]:
        """Keeps the workers only if all passed, or skipped alike: no collective is half done."""
        self._has_taken_turns |= bool(self.cluster.board and self.cluster.board.is_on)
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

    def merge(self, results: Sequence[WorkerResult], advice: str = "") -> list[Outcome]:
        """Returns the test's outcome, and then its subTests'. A failure's message has `advice`."""
        if not any(result.outcomes or result.fate != "answered" for result in results):
            return [Outcome("pass")]
        ranks = sorted({each.task.rank for each in self.cluster.testers})
        named = ", ".join(f"{self._seeds.case + rank} on rank {rank}" for rank in ranks)
        ending = f"Random seeds: {named}. To repeat them, set {_run_seeds.VARIABLE}={self._seeds}."
        is_topology = any(map(is_optional, distributions_in(self._run.case.row.values).values()))
        if is_topology or self.cluster.key.host.is_own_harness:
            results = _verdict.known_by_rank(results)
        if name := self.cluster.key.placement.backend_name:
            errors = "\n".join(each.summary for result in results for each in result.outcomes)
            advice = _registry.load(name).advice(errors) or advice
        closing = [advice, self._about_turns(len(ranks)), ending]
        merged = _verdict.merge(results, "\n\n".join(filter(None, closing)))
        if not merged[0].is_problem and not self._run.is_extra:
            self._note_the_stopped(results)
        return merged

    def _about_turns(self, count: int) -> str:
        if self._run.exploration:
            return self._run.exploration.words
        if not (self._has_taken_turns and self._run.schedule) or self._run.schedule.is_explored:
            return ""
        return (
            f"Its ranks share a folder, so they take turns: {self._run.schedule.describe(count)}. "
            f"To see whether that matters, set {_options.EXPLORE.variable}=2."
        )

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
