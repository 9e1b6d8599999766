"""What `compare_with` does before, around and after each case."""

import contextlib
import difflib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from combinations._adapters import _registry, _task
from combinations._compare import _joining, _probe, _seeds, _verdict
from combinations._compare._joining import listed
from combinations._compare._recording import Recording
from combinations._matrix import _ids
from combinations._run import _case, _requirements, _reservation, _watching
from combinations._run._body import MisuseError
from combinations._run._case import CaseRun
from combinations._run._distribution import distributions_in
from combinations._run._result import Execute

__tracebackhide__ = True

_Test = TypeVar("_Test")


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


def _body_under_mark(test: object) -> Any:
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

    def __init__(self, reference: Mapping[str, object]) -> None:
        self.reference = {key: _ids.value_of(value) for key, value in reference.items()}
        self.of_references = _MarkedReferences(self)

    def before(self, run: CaseRun, execute: Execute) -> None:
        checks = _recording(run).checks
        if _probe.is_probed(run):
            checks.append(lambda recordings: None)
            return
        own = run.case.row.values
        chosen = {key: _checked(key, value, own, execute) for key, value in self.reference.items()}
        changes = {k: v for k, v in chosen.items() if k not in own or not _is_same(own[k], v)}
        if not changes:
            run.own_reference = run.own_reference or not checks
            checks.append(functools.partial(_verdict.check_alone, run, execute))
            return
        run.own_reference = False
        checks.append(_verdict.Against(run, execute, chosen, changes).check)

    @contextlib.contextmanager
    def around_case(self, run: CaseRun) -> Iterator[None]:
        with _seeds.for_case(run), _recording(run).seeded_fixtures:
            yield

    def around_fixture(
        self, run: CaseRun, name: str
    ) -> contextlib.AbstractContextManager[list[Any]]:
        return _seeds.for_fixture(run, name, _recording(run).seeded_fixtures)

    @contextlib.contextmanager
    def around_body(self, run: CaseRun) -> Iterator[None]:
        recording, probe = _recording(run), _probe.of(run)
        with contextlib.ExitStack() as stack:
            if not recording.is_open:  # Else another `compare_with` has done all this.
                stack.enter_context(_seeds.noting_draws(run, recording))
                for reader in _seeds.readers(run):
                    if probe.noise:
                        stack.enter_context(reader.noisy(probe.noise))
                    if probe.watches:
                        stack.enter_context(reader.watching(recording.trace))
                stack.enter_context(recording.opened())
            yield

    def after(self, run: CaseRun, recorded: Sequence[Any]) -> None:
        try:
            _recording(run).checks.pop(0)(recorded)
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

    def after(self, run: CaseRun, recorded: Sequence[object]) -> None:
        self._for(run).after(run, recorded)


def _recording(run: CaseRun) -> Recording:
    if run.recorded is None:
        own = _task.current()  # Under a launcher, the main process may be on another machine.
        folder = own.folder if own and not own.is_launched else None

        def convert(values: list[object]) -> Any:
            return _registry.load(run.backend_name).evaluate(values) if run.backend_name else values

        run.recorded = Recording(folder, convert)
    recording: Recording = run.recorded
    return recording


def _checked(key: str, value: object, own: Mapping[str, object], execute: Execute) -> Any:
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


def _is_same(first: object, second: object) -> bool:
    if first is second:
        return True
    try:
        return type(first) is type(second) and (first == second) is True
    except (ValueError, TypeError, RuntimeError):  # It holds an array, which has no truth value.
        return False
