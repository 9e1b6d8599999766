"""A generated method, as diagnosis runs it once unittest has finished."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from combinations._matrix._algebra import Decorator
from combinations._matrix._labels import Labels
from combinations._matrix._space import ListedRow
from combinations._report import _rerun
from combinations._run._result import Execute, Result
from combinations._runners import _execute, _unlisted


class _UnittestSubject:
    def __init__(self, owner: type, test: Labels, run: Execute, commands: _rerun.Commands) -> None:
        self._owner, self._test, self._execute, self._commands = owner, test, run, commands

    def rows(self) -> Sequence[ListedRow]:
        return [ListedRow(self._test.of(c), c.row.origins, c.row.marks) for c in self._test.cases]

    def run(self, combination: Mapping[str, str], marks: Sequence[Decorator]) -> Result:
        return self._execute(_unlisted.values_of(self._test, combination), marks)

    def command(self, combination: Mapping[str, str]) -> str:
        case = _unlisted.case_of(self._test, combination)
        assert case is not None
        variables = _unlisted.variables(case, self._test)
        return self._commands.of_method(self._owner, case.name, variables)


@contextlib.contextmanager
def subject(owner: type, test: Labels, commands: _rerun.Commands) -> Iterator[_UnittestSubject]:
    with _execute.executor_for(owner, test.cases[0]) as run:
        yield _UnittestSubject(owner, test, run, commands)
