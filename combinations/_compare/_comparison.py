"""What `compare_with` does before, around and after each case."""

import contextlib
import difflib
import unittest
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from combinations._adapters import _registry, _task
from combinations._adapters._protocol import Clusters, part_of
from combinations._compare import _differences, _joining, _references, _seeds
from combinations._compare._differences import ValueCheck
from combinations._compare._joining import Key, Value, listed
from combinations._compare._recording import Recording
from combinations._compare._references import Reference
from combinations._matrix import _ids, _labels
from combinations._run import _case, _requirements, _reservation, _watching
from combinations._run._body import MisuseError
from combinations._run._case import CaseRun
from combinations._run._distribution import NamedDistribution, cluster_of, distributions_in
from combinations._run._result import Execute
from combinations._run._state import STATE

__tracebackhide__ = True

# How many of a case's values the report holds.
_MAX_REPORTED = 500

_Test = TypeVar("_Test")


class BadReferenceError(AssertionError):
    """The reference fails, or does not agree with itself. That says nothing about the case."""


def attach(test: _Test, comparison: "Comparison") -> _Test:
    if not callable(test):
        raise TypeError(
            f"compare_with decorates a function or a class, not a {type(test).__name__}. "
            "If that is another decorator's result, put compare_with below it."
        )
    # The matrix may not have the reference's strategy, and a framework fixes its devices early.
    for each in distributions_in(comparison.reference).values():
        topology = _requirements.topology_of(each)
        if topology and topology.devices != ("/cpu:0",):
            _reservation.reserve_for([each], getattr(test, "__module__", ""), None)
    body = _body_under_mark(test)
    if body is not None and comparison.of_references not in getattr(body, _case.WATCHERS, ()):
        _case.watch(body, comparison.of_references)
    return _watching.decorate(test, comparison, "compare_with")


def _body_under_mark(test: Any) -> Any:
    """Returns what all cases of a test share, if `mark` is decorating just one of them."""
    if hasattr(test, _case.GENERATED) or hasattr(test, _case.CASE):
        return None
    while (test := getattr(test, "__wrapped__", None)) is not None:
        if generated := getattr(test, _case.GENERATED, None):
            return generated.body
        if case := getattr(test, _case.CASE, None):
            return case.test.body
    return None


class Comparison(_case.Watcher):
    """Compares each case of a test with the run that has the values `reference`."""

    def __init__(self, reference: Mapping[str, Any]) -> None:
        self.reference = {key: _ids.value_of(value) for key, value in reference.items()}
        self.of_references = _MarkedReferences(self)

    def before(self, run: CaseRun, execute: Execute) -> None:
        checks = _recording(run).checks
        if _references.is_running(execute):
            checks.append(lambda recordings: None)
            return
        own = run.case.row.values
        chosen = {key: _checked(key, value, own, execute) for key, value in self.reference.items()}
        changes = {k: v for k, v in chosen.items() if k not in own or not _is_same(own[k], v)}
        if not changes:
            run.own_reference = all(each is _check_alone for each in checks)
            checks.append(_check_alone)
            return
        run.own_reference = False
        _start_server(run)
        against = _Against(run, execute, chosen, changes)
        checks.append(against.check)

    @contextlib.contextmanager
    def around_case(self, run: CaseRun) -> Iterator[None]:
        with _seeds.for_case(run), _recording(run).seeded_fixtures:
            yield

    def around_fixture(
        self, run: CaseRun, name: str
    ) -> contextlib.AbstractContextManager[list[Any]]:
        return _seeds.for_fixture(run, name, _recording(run).seeded_fixtures)

    def around_body(self, run: CaseRun) -> contextlib.AbstractContextManager[None]:
        return _recording(run).opened()

    def after(self, run: CaseRun, recorded: Sequence[Any]) -> None:
        # A task that runs no test, as a parameter server does not, has no recording.
        recordings = [each for each in recorded if each is not None]
        try:
            _recording(run).checks.pop(0)(recordings)
        except _joining.NothingRecordedError as error:
            raise MisuseError(error) from None


class _MarkedReferences(_case.Watcher):
    """Lets the references of a comparison record, when `mark` gave it to other rows alone."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison

    def _for(self, run: CaseRun) -> _case.Watcher:
        own, wanted = run.case.row.values, self._comparison.reference
        is_listed_one = all(
            key in own and (_is_same(own[key], value) or _is_same([own[key]], value))
            for key, value in wanted.items()
        )
        is_compared = any(isinstance(each, Comparison) for each in run.watchers)
        is_reference = (run.is_extra or is_listed_one) and not is_compared
        return self._comparison if is_reference else _case.Watcher()

    def before(self, run: CaseRun, execute: Execute) -> None:
        if run.is_extra and self._for(run) is self._comparison:
            _recording(run).checks.append(lambda recordings: None)
        else:
            self._for(run).before(run, execute)

    def around_case(self, run: CaseRun) -> contextlib.AbstractContextManager[Any]:
        return self._for(run).around_case(run)

    def around_fixture(
        self, run: CaseRun, name: str
    ) -> contextlib.AbstractContextManager[list[Any]]:
        return self._for(run).around_fixture(run, name)

    def around_body(self, run: CaseRun) -> contextlib.AbstractContextManager[Any]:
        return self._for(run).around_body(run)

    def after(self, run: CaseRun, recorded: Sequence[Any]) -> None:
        self._for(run).after(run, recorded)


def _recording(run: CaseRun) -> Recording:
    if run.recorded is None:
        own = _task.current()  # A launcher's ranks have none: they may be on several machines.
        folder = own.folder if own else None

        def convert(values: list[Any]) -> Any:
            return _registry.load(run.backend_name).evaluate(values) if run.backend_name else values

        run.recorded = Recording(folder, convert)
    recording: Recording = run.recorded
    return recording


def _start_server(run: CaseRun) -> None:
    """Has the first workers' server import the framework while the reference runs."""
    if run.placement and run.backend_name and not STATE.groups_started:
        from combinations._workers._processes import _group  # Slow, and only workers need it.

        _group.start_server(run.backend_name, part_of(run.backend(), Clusters).preload())


def _checked(key: str, value: Any, own: Mapping[str, Any], execute: Execute) -> Any:
    """Returns the reference's value of a key. As in `combine`, a list of one is its item."""
    if key in own and type(value) is not list:
        return value
    rows = execute.listed()
    taken = [row[key] for row in rows if key in row]
    if not taken:
        keys = sorted({each for row in rows for each in row})
        near = "".join(f" Did you mean {k!r}?" for k in difflib.get_close_matches(key, keys, 1))
        raise MisuseError(
            ValueError(
                f"compare_with names {key!r}, which the matrix does not have.{near} Give one of "
                f"its keys ({listed(keys)}), or add {key} to combine()."
            )
        )
    if type(value) is not list or any(type(each) is list for each in taken):
        return value
    if len(value) != 1:
        raise MisuseError(
            ValueError(
                f"compare_with gives {key!r} a list of {len(value)} values, and a reference has "
                "one. Give one value, or use compare_with once for each."
            )
        )
    return value[0]


def _is_same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    try:
        return type(first) is type(second) and (first == second) is True
    except (ValueError, TypeError, RuntimeError):  # It holds an array, which has no truth value.
        return False


def _check_alone(recordings: Sequence[Recording]) -> None:
    if problem := _references.problem_within(_joining.join(recordings)):
        raise AssertionError(problem)


def _replicas(values: Mapping[str, Any], recorded: Mapping[Key, Value]) -> int:
    """Returns the number of replicas. For a user's own distribution it goes by the copies."""
    for distribution in distributions_in(values).values():
        if topology := _requirements.topology_of(distribution):
            is_async = topology.kind == "parameter_server"  # Its workers do not reduce together.
            return len(topology.devices) if is_async else topology.replicas
    counts = [cluster_of(each).worker_count for each in distributions_in(values).values()]
    return max(counts + [len(each) for v in recorded.values() for each in v.leaves.values()])


class _Against:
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
        self, run: CaseRun, execute: Execute, chosen: Mapping[str, Any], changes: Mapping[str, Any]
    ) -> None:
        self._run, self._execute = run, execute
        self._name = ", ".join(f"{k}={_labels.Axis().label(v)}" for k, v in chosen.items())
        self._may_change_dtype = not all(isinstance(v, NamedDistribution) for v in changes.values())
        combination = {**run.case.row.values, **chosen}
        self._reference: Reference = _references.CACHE.get(execute, combination, run.case)
        if self._reference.skip is not None:
            raise unittest.SkipTest(f"Its reference, {self._name}, skips: {self._reference.skip}")
        if self._reference.is_empty:
            raise MisuseError(
                BadReferenceError(
                    f"{self._reference.problem} That was in its reference, {self._name}."
                )
            )
        if self._reference.problem:
            raise BadReferenceError(
                f"Its reference, {self._name}, fails, so this case was not run. Mend the reference "
                f"first.\n{self._reference.problem}"
            )
        if run.case.test.body.is_async:
            self._run_reference_again()  # Later, the case's event loop would be in the way.

    def check(self, recordings: Sequence[Recording]) -> None:
        values, expected = _joining.join(recordings), self._reference.values
        sides = ("this case", f"its reference, {self._name}")
        if sentence := _differences.unmatched_name(values, expected, sides):
            self._check_reference_repeats()
            raise AssertionError(f"{sentence} Record the same names in both, equally often.")
        checks = _differences.check(values, expected, self._may_change_dtype)
        wrong = [each for each in checks if not each.passes]
        first_wrong = checks.index(wrong[0]) if wrong else 0
        if wrong:
            self._check_reference_repeats()
        reported = checks[max(0, first_wrong - _MAX_REPORTED // 2) :][:_MAX_REPORTED]
        self._run.compared = [*self._run.compared, *(each.compared() for each in reported)]
        if wrong:
            replicas = _replicas(self._run.case.row.values, values)
            raise AssertionError(self._message(wrong, checks[:first_wrong], replicas))

    def _message(
        self, wrong: Sequence[ValueCheck], earlier: Sequence[ValueCheck], replicas: int
    ) -> str:
        lines = [
            f"{wrong[0].value.label!r} differs from its reference, {self._name}.",
            wrong[0].explanation(replicas),
        ]
        if earlier:
            lines.append(f"All before it matched, up to {earlier[-1].value.label!r}.")
        if later := listed(repr(each.value.label) for each in wrong[1:]):
            lines.append(f"Later values that differ too: {later}.")
        return "\n".join(lines)

    def _run_reference_again(self) -> None:
        reference = self._reference
        if not reference.has_run_again:
            second = _references.run(self._execute, reference.combination)
            reference.instability = _references.instability(reference, second)
            reference.has_run_again = True

    def _check_reference_repeats(self) -> None:
        self._run_reference_again()
        if instability := self._reference.instability:
            raise BadReferenceError(
                f"The reference, {self._name}, does not agree with a second run of itself, so "
                "nothing can be compared with it. Seed each generator that the test makes, as in "
                "np.random.default_rng(0), and let no state or clock reach what it records.\n"
                + instability
            )
