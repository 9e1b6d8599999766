"""A generated test, as diagnosis runs it once pytest's last item has finished."""

import contextlib
import functools
import pathlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pytest

from combinations._matrix._algebra import Decorator
from combinations._matrix._space import ListedRow
from combinations._report._record import TestRecord
from combinations._run import _pytest_internals
from combinations._run._case import Case
from combinations._run._result import Execute, Result
from combinations._runners import _unlisted, _variants
from combinations._runners._for_pytest import _pytest_cases, _pytest_execute, _pytest_items

# From the parts of a node's id and some environment variables, to a shell command.
Command = Callable[[Sequence[str], Mapping[str, str]], str]


class Subjects:
    """Finds the items of each failing test.

    Args:
        session: The session.
        failures: For each test, by its file and name, the names of its classes and of an item.
        command: Builds a command that runs pytest.
    """

    def __init__(
        self,
        session: pytest.Session,
        failures: Mapping[tuple[str, str], Sequence[str]],
        command: Command,
    ) -> None:
        self._session, self._failures, self._command = session, failures, command

    @contextlib.contextmanager
    def of(self, test: TestRecord) -> Iterator["_PytestSubject"]:
        *classes, name = self._failures[test.file, test.name]
        path = pathlib.Path(self._session.config.invocation_params.dir, test.file)
        with _leaving_no_count(self._session), contextlib.ExitStack() as exits:
            found = (
                item
                for item in self._items(path, [*classes, name])
                if (item.name, *_pytest_items.classes_of(item)) == (name, *classes)
                and getattr(item.getparent(pytest.Module), "path", None) == path
            )
            item = next(found, None)
            if not isinstance(item, pytest.Function):
                raise LookupError(f"pytest's main process does not find {name}.")
            yield _PytestSubject(
                item, exits, lambda n, v: self._command([test.file, *classes, n], v)
            )

    def _items(self, path: pathlib.Path, names: Sequence[str]) -> Sequence[pytest.Item]:
        if not self._session.config.pluginmanager.has_plugin("dsession"):
            return self._session.items
        unmute = _pytest_internals.mute_terminal(self._session.config)
        try:  # xdist's controller has collected nothing.
            return self._session.perform_collect(["::".join([str(path), *names[:-1]])])
        finally:
            unmute()


@contextlib.contextmanager
def _leaving_no_count(session: pytest.Session) -> Iterator[None]:
    """Keeps warnings, and items collected or deselected, out of pytest's own summary."""
    stats = getattr(session.config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
    before = {name: list(each) for name, each in stats.items()}
    counts = (session.testscollected, session.testsfailed)
    try:
        yield
    finally:
        stats.clear()
        stats.update(before)
        session.testscollected, session.testsfailed = counts


class _PytestSubject:
    """The test of one failing item. pytest's own parameters are among its keys."""

    def __init__(
        self,
        item: pytest.Function,
        exits: contextlib.ExitStack,
        command: Callable[[str, Mapping[str, str]], str],
    ) -> None:
        self._test = item.stash[_pytest_cases.LABELS]
        self._case: Any = _pytest_items.case_of(item)
        self._exits, self._command = exits, command
        self._own_keys = _pytest_cases.own_labels(item, self._test).keys()
        self._items: dict[tuple[Case, tuple[str, ...]], pytest.Function] = {}
        assert item.parent is not None
        for each in item.parent.stash[_pytest_items.COLLECTED]:
            if isinstance(each, pytest.Function):
                case = _pytest_items.case_of(each)
                if case is not None and case in self._test.positions:
                    own = self._own(_pytest_cases.own_labels(each, self._test))
                    self._items.setdefault((case, own), each)
        self._executor = functools.cache(self._new_executor)

    def rows(self) -> Sequence[ListedRow]:
        return [
            ListedRow(
                {**self._test.of(case), **dict(zip(self._own_keys, own, strict=True))},
                case.row.origins,
                case.row.marks,
            )
            for case, own in self._items
        ]

    def run(self, combination: Mapping[str, str], marks: Sequence[Decorator]) -> Result:
        values = _unlisted.values_of(self._test, self._generated(combination))
        return self._executor(self._own(combination))(values, marks)

    def command(self, combination: Mapping[str, str]) -> str:
        case = _unlisted.case_of(self._test, self._generated(combination))
        assert case is not None
        item = self._items[_variants.carrier_of(case), self._own(combination)]
        return self._command(item.name, _unlisted.variables(case, self._test))

    def _new_executor(self, own: tuple[str, ...]) -> Execute:
        return self._exits.enter_context(_pytest_execute.executor_for(self._items[self._case, own]))

    def _own(self, combination: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(combination[key] for key in self._own_keys)

    def _generated(self, combination: Mapping[str, str]) -> dict[str, str]:
        return {key: label for key, label in combination.items() if key not in self._own_keys}
