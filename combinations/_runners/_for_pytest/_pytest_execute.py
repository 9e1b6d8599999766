"""`execute` for a test that pytest has collected: each extra run has its own fixtures."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence

import pytest

from combinations._run import _pytest_internals
from combinations._run._case import Case, CaseRun
from combinations._run._outcome import Outcome
from combinations._run._result import Execute
from combinations._run._state import STATE
from combinations._runners import _execute, _variants
from combinations._runners._for_pytest import _pytest_items

__tracebackhide__ = True

_CURRENT_TEST = "PYTEST_CURRENT_TEST"


class ItemExecutor(_execute.Executor):
    """Runs copies of an item, with other values.

    Args:
        item: The item of a generated case.
        origin: Its run, if pytest is in the middle of it.
    """

    def __init__(self, item: pytest.Function, origin: CaseRun | None) -> None:
        case = _pytest_items.case_of(item)
        assert case is not None
        super().__init__(case, item.cls, origin)
        self.key = (self.key, _pytest_items.own_parameters(item))
        self._item = item

    @functools.cached_property
    def cases(self) -> Sequence[Case]:
        return _pytest_items.listed_cases(self._item, self._case)

    def _item_of(self, carrier: Case) -> pytest.Function:
        """Returns the item that has the carrier's marks, and this one's own parameters."""
        if carrier is self._case:
            return self._item
        wanted = _pytest_items.own_parameters(self._item)
        for each in self._siblings:
            if (
                _pytest_items.case_of(each) is carrier
                and _pytest_items.own_parameters(each) == wanted
            ):
                return each
        raise LookupError(f"pytest has not collected {carrier.test.name}{carrier.row.suffix}.")

    @functools.cached_property
    def _siblings(self) -> list[pytest.Function]:
        """The items of its class or module, deselected ones too."""
        parent = self._item.parent
        assert parent is not None
        return [
            each
            for each in parent.stash[_pytest_items.COLLECTED]
            if isinstance(each, pytest.Function)
        ]

    def _run(self, run: CaseRun) -> list[Outcome]:
        item, outcomes = self._item_of(_variants.carrier_of(run.case)), []
        quiet = _pytest_items.QuietItem(item, run, lambda outcome, _: outcomes.append(outcome))

        def phases() -> None:
            try:
                if quiet.set_up():
                    quiet.call()
            finally:
                quiet.tear_down(item.parent)

        with _as_if_idle(item):
            if self._origin is None:
                quiet.in_protocol(phases)
            else:  # What plugins put around the origin holds for this run too.
                phases()
        quiet.release()
        return outcomes


@contextlib.contextmanager
def _as_if_idle(item: pytest.Function) -> Iterator[None]:
    """Tears down the item that is running, if any, and keeps what says that it is."""
    if isinstance(_pytest_internals.deepest_set_up(item.session), pytest.Item):
        _pytest_internals.tear_down_to(item.session, item.parent)
    current, assigned = os.environ.get(_CURRENT_TEST), STATE.assigned
    try:
        yield
    finally:
        STATE.assigned = assigned
        if current is not None:
            os.environ[_CURRENT_TEST] = current


@contextlib.contextmanager
def executor_for(item: pytest.Function) -> Iterator[Execute]:
    """For use between items, or after the last. What the runs set up is torn down afterwards."""
    kept = _pytest_internals.deepest_set_up(item.session)
    try:
        yield ItemExecutor(item, None)
    finally:
        try:
            leave_scopes(item.config, len(kept.listchain()) if kept else 0)
        finally:
            _pytest_internals.tear_down_to(item.session, kept)


def leave_scopes(config: pytest.Config, depth: int) -> None:
    """Has a session's workers tear down all but their first `depth` nodes."""
    if _pytest_items.LEAVE_SCOPES in config.stash:
        config.stash[_pytest_items.LEAVE_SCOPES](depth)
