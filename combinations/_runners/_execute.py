"""Runs a test with any values and returns its result, with no runner told.

Comparison and diagnosis use this. The run goes through the same stages as any other.
"""

import abc
import contextlib
import functools
import sys
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence

from combinations._matrix._algebra import Decorator
from combinations._run import _stages
from combinations._run._case import Case, CaseRun
from combinations._run._outcome import Outcome
from combinations._run._result import NO_ORDERS, Execute, Orders, Result
from combinations._runners import _variants
from combinations._runners._for_unittest import _unittest_host

__tracebackhide__ = True


class Executor(abc.ABC):
    """An `Execute` for the test of one case.

    Args:
        case: That case.
        owner: Its class; None for a function.
        origin: Its run, if it is running. What that has entered is left before an extra run.
    """

    def __init__(self, case: Case, owner: type | None, origin: CaseRun | None) -> None:
        self.key: Hashable = (owner, case.test.name, case.test.body)
        self._case, self._owner, self._origin = case, owner, origin

    @functools.cached_property
    def cases(self) -> Sequence[Case]:
        assert self._owner is not None
        return _variants.listed_on(self._owner, self._case.test.name)

    def listed(self) -> Sequence[Mapping[str, object]]:
        return [case.row.values for case in self.cases]

    def __call__(
        self,
        values: Mapping[str, object],
        marks: Sequence[Decorator] = (),
        orders: Orders = NO_ORDERS,
    ) -> Result:
        case = _variants.case_for(values, marks, self.cases, self._case)
        run = CaseRun(case, self._owner)
        run.is_extra, run.orders = True, orders
        if self._origin:
            _stages.leave(self._origin)
        started = time.perf_counter()
        outcomes = self._run(run)
        seconds = time.perf_counter() - started
        outcomes = outcomes or [Outcome("error", "The test's `run` reported no outcome.")]
        return Result(outcomes, seconds, run.recorded_by_rank, run.backend_name)

    @abc.abstractmethod
    def _run(self, run: CaseRun) -> list[Outcome]:
        """Runs it, and returns its outcomes."""


class MethodExecutor(Executor):
    """For a method that pytest did not call."""

    def _run(self, run: CaseRun) -> list[Outcome]:
        if run.owner is None:
            raise TypeError(
                f"{run.case.test.name} has to be run again with other values, which for a function "
                "needs the pytest plugin: -p combinations._pytest_plugin."
            )
        outcomes: list[Outcome] = []
        _unittest_host.run_quietly(run, lambda outcome, _: outcomes.append(outcome))
        return outcomes


@contextlib.contextmanager
def executor_for(owner: type, case: Case) -> Iterator[Execute]:
    """For use once unittest has left a class: sets up its module and itself again."""
    scopes = _unittest_host.Scopes()
    try:
        scopes.enter(sys.modules[owner.__module__], owner)
        yield MethodExecutor(case, owner, None)
    finally:
        scopes.leave(0)
