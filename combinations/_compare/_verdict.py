"""Decides whether a case matches its reference, and runs either again where that takes it.

1. The case has run with a seed for each rank. If copies that should be equal are not, it fails.
2. If it matches the reference, it passes: within a tight bound, or else within measured floors.
3. If not, and the reference has another number of ranks, the two may only have drawn other data.
   So the case runs again with rank 0's seed on every rank, and that run is compared.
"""

import dataclasses
import unittest
from collections.abc import Mapping, Sequence

import numpy as np

from combinations._compare import (
    _blame,
    _differences,
    _distance,
    _floors,
    _joining,
    _references,
    _runs,
    _seeds,
    _wording,
)
from combinations._compare._differences import LeafCheck, ValueCheck
from combinations._compare._noise import Noise
from combinations._compare._probe import Probe
from combinations._compare._recording import Recording
from combinations._compare._references import Reference
from combinations._compare._runs import Run
from combinations._matrix import _labels
from combinations._run._body import MisuseError
from combinations._run._case import CaseRun
from combinations._run._distribution import NamedDistribution
from combinations._run._result import Execute

__tracebackhide__ = True

# How many of a case's values the report holds.
_MAX_REPORTED = 500
# A share of a leaf's size. An error beyond it is seldom rounding, which decides what is tried next.
_FAR = 0.25
_ONE_SEED = Probe(shares_seed=True)
_DREW_APART = (
    "The ranks drew different random numbers, as they do under a launcher: with one seed for all, "
    "they agree. If the code under test should make them agree, broadcast what it draws. If these "
    "numbers are only the test's data, give every rank one seed at the start of the test."
)


class BadReferenceError(AssertionError):
    """The reference fails, or does not agree with itself. That says nothing about the case."""


def check_alone(run: CaseRun, execute: Execute, recorded: Sequence[Recording]) -> None:
    """Checks a case that is its own reference."""
    if problem := _problem_within(_runs.of(run.case.row.values, Probe(), recorded), execute):
        raise AssertionError(problem)


def _problem_within(run: Run, execute: Execute) -> str:
    """Says what is wrong with a run by itself: a NaN, an overflow, or ranks that disagree."""
    for value in run.values.values():
        arrays = (array for copies in value.leaves.values() for array in copies.values())
        if all(a.kind == "f" and all(np.isinf(x).all() for x in a.chunks()) for a in arrays):
            return f"{value.label!r} holds only infinities, so it would match any other overflow."
    for each in _differences.check(run.values, run.values):
        if not each.passes:
            problem = f"{each.value.label!r} is at fault. {_wording.of_value(each, None)}"
            is_split = len(run.recordings) > 1 and _disagree([each])
            if is_split and _drew_apart(run, run.again(execute, _ONE_SEED), execute):
                return f"{problem}\n{_DREW_APART}"
            return problem
    return "" if run.probe.shares_seed else _differences.not_distinct(run.values) or ""


def _disagree(checks: Sequence[ValueCheck]) -> bool:
    return any(leaf.disagreement for each in checks for leaf in each.leaves)


def _drew_apart(first: Run, with_one_seed: Run, execute: Execute) -> bool:
    """Returns whether their seeds are all that made the ranks of `first` disagree."""
    values = with_one_seed.values
    if with_one_seed.failure or _disagree(_differences.check(values, values)):
        return False
    return _seeds_matter(first, with_one_seed, execute)


def _seeds_matter(first: Run, with_one_seed: Run, execute: Execute) -> bool:
    """Returns False if two runs of a case may have differed by chance, as a race makes them."""
    if [x.draws for x in first.recordings] != [x.draws for x in with_one_seed.recordings]:
        return True
    third = first.again(execute, first.probe)
    return _differences.are_alike(third.values, first.values)


@dataclasses.dataclass
class _Judged:
    """A run of the case against a reference. `obstacle` says why it has no floors, if known."""

    run: Run
    reference: Reference
    checks: list[ValueCheck]
    obstacle: str | None = None

    @property
    def passes(self) -> bool:
        return all(each.passes for each in self.checks)

    @property
    def is_far(self) -> bool:
        """Whether some value is so far off that other data is likelier than rounding."""
        return any(
            not each.passes and all(x.passes or _is_far(x) for x in each.leaves)
            for each in self.checks
        )


def _is_far(leaf: LeafCheck) -> bool:
    return leaf.relative_error is None or leaf.relative_error > _FAR


class Against:
    """One case against its reference. Making it runs the reference, unless that is cached.

    Args:
        run: The case.
        execute: Runs its test.
        chosen: The values that `compare_with` gives.
        changes: Those that the case does not have.

    Raises:
        unittest.SkipTest: If the reference skips.
        BadReferenceError: If it fails.
    """

    def __init__(
        self,
        run: CaseRun,
        execute: Execute,
        chosen: Mapping[str, object],
        changes: Mapping[str, object],
    ) -> None:
        self._run, self._execute = run, execute
        self._name = ", ".join(f"{k}={_labels.Axis().label(v)}" for k, v in chosen.items())
        self._may_change_dtype = not all(isinstance(v, NamedDistribution) for v in changes.values())
        self._combination = {**run.case.row.values, **chosen}
        self._reference = self._get_reference(Probe())
        if run.case.test.body.is_async:
            self._reference.run_again(execute)  # Later, the case's event loop would be in the way.

    def _get_reference(self, probe: Probe) -> Reference:
        reference = _references.CACHE.get(self._execute, self._combination, probe, self._run.case)
        failure = reference.run.failure
        if failure and failure.kind == "skip":
            raise unittest.SkipTest(f"Its reference, {self._name}, skips: {failure.summary}")
        if failure and _runs.is_about(failure, _joining.NothingRecordedError):
            text = f"{failure.summary} That was in its reference, {self._name}."
            raise MisuseError(BadReferenceError(text))
        if failure:
            reference.problem = failure.trace or failure.summary or "It is expected to."
        elif reference.problem is None:
            reference.problem = _problem_within(reference.run, self._execute)
        if reference.problem:
            raise BadReferenceError(
                f"Its reference, {self._name}, fails, so there is nothing to compare this case "
                f"with. Mend the reference first.\n{reference.problem}"
            )
        return reference

    def check(self, recorded: Sequence[Recording]) -> None:
        first = _runs.of(self._run.case.row.values, Probe(), recorded)
        if sentence := _differences.not_distinct(first.values):
            raise AssertionError(sentence)
        judged, cause = self._decide(self._judge(first, self._reference))
        checks = judged.checks
        first_wrong = next((place for place, each in enumerate(checks) if not each.passes), 0)
        if not judged.passes:
            self._check_repeats(judged.reference)
        reported = checks[max(0, first_wrong - _MAX_REPORTED // 2) :][:_MAX_REPORTED]
        self._run.compared = [*self._run.compared, *(each.compared() for each in reported)]
        if not judged.passes:
            cause = cause or self._where(judged)
            message = _wording.of_case(checks, self._name, _replicas(first), cause)
            if judged.obstacle:
                message += f"\nRounding was not measured on the reference: {judged.obstacle}"
            raise AssertionError(message)
        for loose in (each for each in checks if each.checks_nothing):
            raise AssertionError(_wording.of_loose_value(loose))

    def _where(self, judged: _Judged) -> str:
        """Says in which module a failing case first parts from its reference."""
        if self._run.is_extra or not any(each.watches() for each in _seeds.readers(self._run)):
            return ""
        execute, reference = self._execute, judged.reference
        try:
            case = judged.run.again(execute, dataclasses.replace(judged.run.probe, watches=True))
            if case.failure or not any(x.trace.tensors or x.trace.draws for x in case.recordings):
                return ""
            if self._measured(self._judge(case, reference)).passes:
                return "It matched when it ran again with its modules watched, and not compiled."
            watched = _references.CACHE.watched(reference, self._noise(judged), execute)
            wrong = _differences.wrong_leaves([next(x for x in judged.checks if not x.passes)])
            text, self._run.modules = _blame.explain(case, watched, wrong)
        except Exception as error:  # An explanation must not take the place of the verdict.
            return f"Its modules could not be compared: {error}."
        return text

    def _decide(self, first: _Judged) -> tuple[_Judged, str]:
        """Returns the run that the verdict is about, and what is known of why it fails."""
        run, reference, execute = first.run, first.reference, self._execute
        ranks, references_ranks = len(run.recordings), len(reference.run.recordings)
        is_split = ranks > 1 and _disagree(first.checks)
        if first.passes or (ranks == references_ranks and not is_split):
            return self._measured(first), ""
        if not is_split and not first.is_far and self._measured(first, rounds=1).passes:
            return first, ""
        again = run.again(execute, _ONE_SEED) if ranks > 1 else run
        if again.failure:
            cause = f"With one seed for all ranks, the case ends with {again.failure.summary}"
            return self._measured(first), cause
        if is_split and _drew_apart(run, again, execute):
            return first, _DREW_APART
        if ranks == references_ranks:
            return self._measured(first), ""
        if references_ranks > 1:
            reference = self._get_reference(_ONE_SEED)
        second = self._measured(self._judge(again, reference))
        if second.passes and (is_split or (ranks > 1 and not _seeds_matter(run, again, execute))):
            cause = "It matched when it ran again, so it depends on timing or on earlier runs."
            return self._measured(first), cause
        return second, ""

    def _judge(self, run: Run, reference: Reference) -> _Judged:
        values, expected = run.values, reference.run.values
        sides = ("this case", f"its reference, {self._name}")
        if sentence := _differences.unmatched_name(values, expected, sides):
            self._check_repeats(reference)
            raise AssertionError(f"{sentence} Record the same names in both, equally often.")
        return _Judged(run, reference, _differences.check(values, expected, self._may_change_dtype))

    def _measured(self, judged: _Judged, rounds: int = len(_floors.ROUNDS)) -> _Judged:
        """Judges again with floors, for as many rounds as could make a difference."""
        if not any(reader.adds_noise for reader in _seeds.readers(self._run)):
            return judged
        noise = self._noise(judged)
        floors = judged.reference.floors
        measured = floors.setdefault(noise, _floors.Measured(judged.reference.run, noise))
        for count in range(1, rounds + 1):
            wrong = _differences.wrong_leaves(judged.checks)
            excusable = [x for x in wrong if x.relative_error is not None]
            # The first round also sorts the leaves of a case that is bound to fail.
            is_hopeless = any(x not in excusable or x.disagreement for x in wrong) or all(
                map(_is_far, wrong)
            )
            if not excusable or (count > 1 and is_hopeless):
                break
            for each in judged.checks:
                each.judge(measured.after(self._execute, count))
            judged.obstacle = measured.obstacle
        return judged

    def _noise(self, judged: _Judged) -> Noise:
        """Returns noise as coarse as the case, which may have another dtype or device."""
        coarser = [
            leaf.precision.epsilon
            for each in judged.checks
            for leaf in each.leaves
            if leaf.precision and leaf.precision != _distance.precision_of(leaf.expected)
        ]
        topology, device_type = _runs.topology_in(judged.run.combination), "cpu"
        if topology and not self._run.simulated:
            device_type = "tpu" if topology.tpus else "gpu" if topology.gpus else "cpu"
        return Noise(least_epsilon=max(coarser, default=0.0), device_type=device_type)

    def _check_repeats(self, reference: Reference) -> None:
        if instability := reference.run_again(self._execute):
            raise BadReferenceError(
                f"The reference, {self._name}, does not agree with a second run of itself, so "
                "nothing can be compared with it. Seed each generator that the test makes, as in "
                "np.random.default_rng(0), and let no state or clock reach what it records.\n"
                + instability
            )


def _replicas(run: Run) -> int:
    """Returns the number of replicas. For a user's own distribution it goes by the copies."""
    if topology := _runs.topology_in(run.combination):
        is_async = topology.kind == "parameter_server"  # Its workers do not reduce together.
        return len(topology.devices) if is_async else topology.replicas
    copies = [len(each) for value in run.values.values() for each in value.leaves.values()]
    return max(len(run.recordings), *copies)
