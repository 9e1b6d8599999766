"""Finds the smallest sets of values that make a test fail, by running further combinations.

A *suspect* is a minimal set of values that some failure has and no pass has. One pass clears a
suspect for good, but no number of failures proves one, so the search repeats four steps. Each is
taken only when those before it have nothing left to ask.

1. Narrow. Take a failure that no cause explains, and rerun it. Run a row that has about half of
   its suspects, and so on, until one stands out. That one is now a cause, until a run says no.
2. Confirm. Run each cause among other values, until its failures have nothing else in common.
3. Unmask. A tuple of values that appeared only in failing cases has not been tested: a cause that
   is already known may have hidden another. Run those tuples in rows that have no known cause.
4. Isolate. Give each cause one failure in which no other suspect is left.

If no true cause has more values than the cover's strength, step 3 leaves none of them unfound.
"""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from combinations._diagnose._evidence import Evidence, Trial, Values, contains, members, union
from combinations._diagnose._planner import Planner
from combinations._matrix._space import Space

# The label of a key in the rows that lack it.
ABSENT = "(absent)"
MAX_CAUSES = 50
INTERRUPTED = "it was interrupted"

# A suspect is this many times likelier for each failure that it explains, and for each value less.
_ODDS_PER_FAILURE = 4.0
_ODDS_PER_VALUE = 4.0
_STANDS_OUT = 0.7  # The share of all the odds at which a suspect is taken for the cause.
_MIN_REPEATED_FAILURES = 4  # A test that fails at random seldom fails this many extra runs.
_MAX_ADOPTED = 1_000  # Causes can displace each other with no run between, so that too is bounded.
_MAX_RERUNS = 12
_VALUES_TO_CONFIRM = 4  # A cause is run with this many values of each other key.
_MAX_TARGETS = 3_000
_FEW_KEYS, _MANY_KEYS = 16, 40  # Planning takes time as a power of the number of keys.

Labels = Mapping[str, str]


class OutOfBudgetError(Exception):
    """Raised by the function that runs a combination, to end the search. Its text says why."""


@dataclasses.dataclass(frozen=True)
class Cause:
    """A set of values with which every run failed.

    Attributes:
        values: The label of each, by key. Empty if the test fails whatever its values are.
        error: How it fails.
        example: A whole combination that failed for this cause, a listed one if there is any.
        ties: Other sets of values that no allowed combination tells apart from this one.
        is_confirmed: False if the search ended before it had put this one to every test.
    """

    values: Labels
    error: str
    example: Labels
    ties: Sequence[Labels] = ()
    is_confirmed: bool = True

    @property
    def is_exact(self) -> bool:
        return self.is_confirmed and not self.ties


@dataclasses.dataclass(frozen=True)
class Flake:
    """A combination that ended in two ways."""

    combination: Labels
    first: Trial
    then: Trial


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """What a search found.

    Attributes:
        extra_runs: How many times it ran the test.
        causes: The causes, the smallest first. A flaky test has none.
        flake: The proof that the test is flaky, if it is.
        passes_alone: What seemed a cause, until its example passed in a process of its own.
        stopped: Why the search ended early, if it did.
        unexplained: How many failures then had no cause.
        masked: How many tuples of values had then been seen only in failing cases.
    """

    extra_runs: int
    causes: Sequence[Cause] = ()
    flake: Flake | None = None
    passes_alone: Cause | None = None
    stopped: str = ""
    unexplained: int = 0
    masked: int = 0


def diagnose(
    space: Space, results: Iterable[tuple[Labels, Trial]], run: Callable[[Labels], Trial]
) -> Diagnosis:
    """Returns the causes of a test's failures.

    Args:
        space: The combinations that may be run. Each has every key, if only as ABSENT.
        results: Those that have run, and how each ended.
        run: Runs one more. It may raise OutOfBudgetError.
    """
    return _Diagnoser(space, run).diagnose(results)


class _FlakyError(Exception):
    pass


@dataclasses.dataclass(frozen=True, eq=False)
class _Hypothesis:
    """A suspect that is taken for a cause.

    Attributes:
        values: Its values.
        error: How it fails.
        overrides: Other causes, whose errors give way to this one's where both are present.
    """

    values: Values
    error: str
    overrides: tuple["_Hypothesis", ...]


class _Diagnoser:
    def __init__(self, space: Space, run: Callable[[Labels], Trial]) -> None:
        self._run = run
        self._evidence = Evidence()
        self._planner = Planner(space, self._evidence)
        self._strength = space.strength or 2
        self._causes: list[_Hypothesis] = []
        self._adopted = 0
        self._extra: list[Trial] = []
        self._reruns: collections.Counter[Values] = collections.Counter()
        # One combination has failed in both ways, as when workers race, so they count as one.
        self._same_errors: dict[Trial, Trial] = {}
        self._listed_failures = 0
        self._masked: list[Values] | None = None
        # The step, and the causes, for which that step had nothing to ask about a cause.
        self._settled: dict[tuple[str, _Hypothesis], list[_Hypothesis]] = {}
        self._skips: tuple[int, list[Values]] = (0, [])

    def diagnose(self, results: Iterable[tuple[Labels, Trial]]) -> Diagnosis:
        try:
            for labels, trial in results:
                self._record(tuple((key, labels[key]) for key in self._planner.choices), trial)
            self._listed_failures = self._evidence.failed
            while self._narrow() or self._confirm() or self._unmask() or self._isolate():
                self._revise()
                if len(self._extra) >= 2 * _MIN_REPEATED_FAILURES:
                    self._repeat_a_pass()
            self._repeat_failures()
            self._repeat_a_pass()
        except _FlakyError as error:
            return Diagnosis(len(self._extra), flake=error.args[0])
        except (OutOfBudgetError, KeyboardInterrupt) as error:
            self._revise()
            return Diagnosis(
                len(self._extra),
                self._conclusions(),
                stopped=str(error) if isinstance(error, OutOfBudgetError) else INTERRUPTED,
                unexplained=self._unexplained().bit_count(),
                masked=len(self._masked_tuples()),
            )
        return Diagnosis(len(self._extra), self._conclusions())

    def _narrow(self) -> bool:
        unexplained = self._unexplained()
        if not unexplained:
            return False
        if len(self._causes) == MAX_CAUSES:
            raise OutOfBudgetError(f"it has over {MAX_CAUSES} causes")
        if self._adopted == _MAX_ADOPTED:
            raise OutOfBudgetError("no small sets of values fit its errors")
        evidence = self._evidence
        failure = next(evidence.rows_of(unexplained))
        if not self._reruns[failure] and self._reruns.total() < _MAX_RERUNS:
            self._rerun(failure)
        overrides = tuple(cause for cause in self._causes if contains(failure, cause.values))
        odds = self._odds(failure, overrides)
        likeliest = max(odds, key=odds.__getitem__)
        if odds[likeliest] < _STANDS_OUT * sum(odds.values()):
            avoid = self._to_avoid(cause for cause in self._causes if cause not in overrides)
            if row := self._planner.half(odds, avoid, list(evidence.rows_of(evidence.passed))):
                self._try(row)
                return True
        # A larger cause may give some of its failures another error, and is found later.
        errors = [evidence.trials[failure].error]
        if not overrides:
            alike = evidence.rows_of(evidence.having(likeliest, unexplained))
            errors += [evidence.trials[row].error for row in alike][1:]
        self._adopted += 1
        self._causes.append(_Hypothesis(likeliest, max(errors, key=errors.count), overrides))
        return True

    def _odds(self, failure: Values, overrides: Sequence[_Hypothesis]) -> dict[Values, float]:
        """Returns the suspects of a failure, each with how likely it is to be the cause."""
        evidence = self._evidence
        cleared = self._cleared(overrides)
        alike = self._unexplained() & evidence.by_error[evidence.trials[failure].error]
        common = failure
        for number in reversed(list(members(alike))):
            fewer = evidence.shared(common, 1 << number)
            if fewer != common and not evidence.having(fewer, cleared):
                common = fewer
        suspects = evidence.suspects(failure, cleared, self._strength)
        if not suspects and self._reruns[failure] == 1 and self._reruns.total() < _MAX_RERUNS:
            self._rerun(failure)  # A failure by chance looks just like a cause of many values.
        suspects += evidence.smallest_suspects(common, cleared)
        counts = {each: evidence.having(each, alike).bit_count() for each in suspects}
        most = max(counts.values())
        return {
            each: _ODDS_PER_FAILURE ** max(count - most, -20) / _ODDS_PER_VALUE ** _cost(each)
            for each, count in counts.items()
        }

    def _confirm(self) -> bool:
        return self._ask_about_causes("confirm", self._confirming_row)

    def _confirming_row(self, cause: _Hypothesis) -> Values | None:
        evidence, own = self._evidence, self._own_failures(cause)
        avoid = self._to_avoid(each for each in self._causes if not _is_part(each, cause))
        if (row := self._planner.find(cause.values, avoid)) is None or not own:
            return row
        fixed = dict(cause.values)
        free = {k: v for k, v in self._planner.choices.items() if k not in fixed and len(v) > 1}
        unseen: list[Values] = []
        for values in free.values():
            missing = [(value,) for value in values if not evidence.having([value], own)]
            if len(values) - len(missing) < _VALUES_TO_CONFIRM:
                unseen += missing
        count = self._larger_causes_to_rule_out(cause, len(free))
        extensions = itertools.islice(self._extensions(frozenset(free), own, count), _MAX_TARGETS)
        return self._planner.most(cause.values, avoid, unseen, list(dict.fromkeys(extensions)))

    def _larger_causes_to_rule_out(self, cause: _Hypothesis, other_keys: int) -> int:
        """Several larger causes that share these values would look the same. Returns how many.

        Each one more about doubles the runs, so it is 1 unless such causes are likely: they would
        be within the strength, or this test is known to have causes beyond it.
        """
        has_large = any(len(each.values) > self._strength for each in self._causes)
        if not has_large and len(cause.values) >= self._strength:
            return 1
        if other_keys > _MANY_KEYS:
            return 2
        return 4 if self._strength > 2 and other_keys <= _FEW_KEYS else 3

    def _extensions(self, keys: frozenset[str], failures: int, count: int) -> Iterator[Values]:
        """Yields sets of up to `count` values, such that each of the failures has one of them.

        Each value might be the rest of a larger cause, until a row fails with none of them.
        """
        for value in next(self._evidence.rows_of(failures)):
            if value[0] in keys:
                rest = failures ^ self._evidence.having([value], failures)
                if not rest:
                    yield (value,)
                elif count > 1:
                    for more in self._extensions(keys - {value[0]}, rest, count - 1):
                        yield tuple(sorted((value, *more)))

    def _unmask(self) -> bool:
        avoid = self._to_avoid(self._causes)
        if self._planner.find((), avoid) is None:
            return False
        masked = self._masked_tuples()
        failures = list(self._evidence.rows_of(self._listed_failures))
        for start in range(0, len(masked), _MAX_TARGETS):
            some = masked[start : start + _MAX_TARGETS]
            if row := self._planner.most((), avoid, some, starts=failures):
                self._try(row)
                return True
        return False

    def _masked_tuples(self) -> list[Values]:
        """Returns the tuples of the listed failures that have no cause, and are in no pass."""
        evidence = self._evidence
        if self._masked is None:
            size = min(self._strength, len(self._planner.choices))
            failures = evidence.rows_of(self._listed_failures)
            tuples = (each for row in failures for each in itertools.combinations(row, size))
            self._masked = list(dict.fromkeys(tuples))
        self._masked = [each for each in self._masked if not evidence.having(each, evidence.passed)]
        known = self._to_avoid(self._causes)
        return [each for each in self._masked if not any(contains(each, part) for part in known)]

    def _isolate(self) -> bool:
        return self._ask_about_causes("isolate", self._isolating_row)

    def _isolating_row(self, cause: _Hypothesis) -> Values | None:
        evidence = self._evidence
        cleared, size = self._cleared(cause.overrides), max(self._strength, len(cause.values))
        rivals_by_row = {}
        for row in itertools.islice(evidence.rows_of(self._own_failures(cause)), _MAX_RERUNS):
            rivals = [e for e in evidence.suspects(row, cleared, size) if e != cause.values]
            if not rivals:
                return None
            rivals_by_row[row] = rivals
        if not rivals_by_row:
            return None
        row = min(rivals_by_row, key=lambda each: len(rivals_by_row[each]))
        avoid = self._to_avoid(each for each in self._causes if each not in cause.overrides)
        if clearing := self._planner.most((), avoid, rivals_by_row[row], starts=[row]):
            return clearing
        # These rivals come only with some known cause, so this one must be run without them.
        avoid = self._to_avoid(each for each in self._causes if not _is_part(each, cause))
        rivals = list(dict.fromkeys(itertools.chain(*rivals_by_row.values())))
        if len(rivals_by_row) == _MAX_RERUNS:
            return None
        return self._planner.find(cause.values, avoid + rivals, row)

    def _ask_about_causes(self, step: str, plan: Callable[[_Hypothesis], Values | None]) -> bool:
        """Runs the first row that `plan` gives for any cause. Returns whether there was one."""
        for cause in self._causes:
            if self._settled.get((step, cause)) != self._causes:
                if row := plan(cause):
                    self._try(row)
                    return True
                self._settled[step, cause] = list(self._causes)
        return False

    def _repeat_failures(self) -> None:
        """Reruns failing cases, if too few extra runs have failed to rule out bad luck."""
        failures = itertools.cycle(self._evidence.rows_of(self._listed_failures))
        repeated = sum(trial.status == "failed" for trial in self._extra)
        for row in itertools.islice(failures, max(0, _MIN_REPEATED_FAILURES - repeated)):
            self._rerun(row)

    def _repeat_a_pass(self) -> None:
        """Reruns a passing case, if no extra run has shown that the test can still pass."""
        evidence = self._evidence
        if evidence.passed and all(trial.status != "passed" for trial in self._extra):
            self._rerun(next(evidence.rows_of(evidence.passed)))

    def _revise(self) -> None:
        """Drops each cause that a run contradicts, or that the others have made needless."""
        for cause in sorted(self._causes, key=lambda each: -len(each.values)):
            is_refuted = self._evidence.having(cause.values, self._cleared(cause.overrides))
            if cause in self._causes and (is_refuted or not self._own_failures(cause)):
                self._drop(cause)

    def _drop(self, cause: _Hypothesis) -> None:
        self._causes.remove(cause)
        while dependent := next((each for each in self._causes if cause in each.overrides), None):
            self._drop(dependent)

    def _explained(self, causes: Iterable[_Hypothesis]) -> int:
        evidence = self._evidence
        return union(evidence.having(each.values, evidence.by_error[each.error]) for each in causes)

    def _unexplained(self) -> int:
        return self._evidence.failed & ~self._explained(self._causes)

    def _own_failures(self, cause: _Hypothesis) -> int:
        others = (each for each in self._causes if each is not cause)
        return self._explained([cause]) & ~self._explained(others)

    def _cleared(self, overrides: Iterable[_Hypothesis]) -> int:
        """Returns the runs that cannot have a cause which overrides these others."""
        return self._evidence.passed | self._explained(overrides)

    def _to_avoid(self, causes: Iterable[_Hypothesis]) -> list[Values]:
        """Returns the values of these causes, and those with which the test seems to skip."""
        evidence = self._evidence
        if evidence.skipped and self._skips[0] != len(evidence.rows):
            self._skips = (len(evidence.rows), list(self._skip_causes()))
        return [cause.values for cause in causes] + self._skips[1]

    def _skip_causes(self) -> Iterator[Values]:
        evidence, left = self._evidence, self._evidence.skipped
        for _ in range(MAX_CAUSES):
            if not left:
                return
            row = next(evidence.rows_of(left))
            suspects = evidence.suspects(row, evidence.passed | evidence.failed, 2)
            best = max(
                suspects,
                key=lambda each: (evidence.having(each, left).bit_count(), -len(each)),
                default=row,
            )
            if evidence.having(best, evidence.skipped).bit_count() > 1:
                yield best
            left &= ~evidence.having(best, left)

    def _try(self, row: Values) -> None:
        trial = self._run(dict(row))
        self._extra.append(trial)
        self._record(row, trial)

    def _rerun(self, row: Values) -> None:
        self._reruns[row] += 1
        self._try(row)
        if self._extra[-1].status == "skipped":
            raise _FlakyError(Flake(dict(row), self._evidence.trials[row], self._extra[-1]))

    def _record(self, row: Values, trial: Trial) -> None:
        first = self._evidence.trials.get(row)
        if first is None:
            self._evidence.add(row, self._same_errors.get(trial, trial))
        elif {first.status, trial.status} == {"passed", "failed"}:
            raise _FlakyError(Flake(dict(row), first, trial))
        elif first.status == trial.status and trial.error not in self._evidence.by_error:
            self._same_errors[trial] = first

    def _conclusions(self) -> list[Cause]:
        place = {v: n for n, v in enumerate(itertools.chain(*self._planner.choices.values()))}
        causes = sorted(self._causes, key=lambda c: (len(c.values), [place[v] for v in c.values]))
        return list(map(self._conclusion, causes))

    def _conclusion(self, cause: _Hypothesis) -> Cause:
        evidence, own = self._evidence, self._own_failures(cause)
        example = next(evidence.rows_of(own))
        failures = evidence.having(cause.values, evidence.failed)
        common = evidence.shared(example, failures)
        ties = [
            dict(each)
            for each in evidence.suspects(common, self._cleared(cause.overrides), len(cause.values))
            if each != cause.values
            and _cost(each) <= _cost(cause.values)
            and evidence.having(each, evidence.failed) == failures
        ]
        is_confirmed = all(
            self._settled.get((step, cause)) == self._causes or plan(cause) is None
            for step, plan in (("confirm", self._confirming_row), ("isolate", self._isolating_row))
        )
        values = self._without_overridden(cause, evidence.shared(example, self._explained([cause])))
        return Cause(dict(values), cause.error, dict(example), ties, is_confirmed)

    def _without_overridden(self, cause: _Hypothesis, common: Values) -> Values:
        """Adds to a cause each value without which a larger cause would give another error."""
        larger = [each for each in self._causes if each is not cause and _is_part(cause, each)]
        keys = {key for each in larger for key, _ in each.values}
        avoid = [each.values for each in larger]
        return tuple(
            value
            for value in common
            if value in cause.values
            or (value[0] in keys and self._planner.find(cause.values, [*avoid, (value,)]) is None)
        )


def _is_part(part: _Hypothesis, whole: _Hypothesis) -> bool:
    return contains(whole.values, part.values)


def _cost(values: Values) -> float:
    """Counts the values. The lack of a key counts a little more, as it says less."""
    return sum(1.5 if label == ABSENT else 1 for _, label in values)
