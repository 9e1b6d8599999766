"""Runs a case as unittest would, but with no runner: in a worker, or as an extra run."""

import contextlib
import types
import unittest
from collections.abc import Callable, Mapping
from typing import Any

from combinations._run import _outcome, _unittest_internals
from combinations._run._case import CaseRun
from combinations._run._outcome import Outcome
from combinations._run._state import STATE

# Called with each outcome, and the exception behind it if there is one.
Listen = Callable[[Outcome, BaseException | None], None]


class Scopes:
    """The fixtures of a module and of one of its classes."""

    def __init__(self) -> None:
        self._entered: list[tuple[Any, contextlib.ExitStack]] = []

    def enter(self, module: types.ModuleType, owner: type) -> None:
        """Sets up the two, after tearing down any others."""
        holders = [holder for holder, _ in self._entered]
        self.leave(2 if holders == [module, owner] else 1 if holders[:1] == [module] else 0)
        if not self._entered:
            self._set_up(module, "Module", _unittest_internals.clean_up_modules)
        if len(self._entered) == 1 and issubclass(owner, unittest.TestCase):
            self._set_up(owner, "Class", lambda: _unittest_internals.clean_up_class(owner))

    def _set_up(self, holder: object, scope: str, clean_up: Callable[[], None]) -> None:
        with contextlib.ExitStack() as exits:
            exits.callback(clean_up)
            getattr(holder, f"setUp{scope}", lambda: None)()
            exits.callback(getattr(holder, f"tearDown{scope}", lambda: None))
            self._entered.append((holder, exits.pop_all()))

    def leave(self, depth: int) -> None:
        """Tears down all but the first `depth`."""
        with contextlib.ExitStack() as all_exits:
            for _, exits in self._entered[depth:]:
                all_exits.callback(exits.close)
            del self._entered[depth:]


class _ForwardingResult(unittest.TestResult):
    """Passes on each outcome. It stays a real result, which absl looks into."""

    def __init__(self, listen: Listen) -> None:
        super().__init__()
        self._listen = listen

    def _add_error(self, test: Any, err: Any, **changes: Any) -> None:
        outcome = _outcome.of_exception(err[1], test.failureException)
        self._listen(outcome._replace(**changes), err[1])

    def addSuccess(self, test: object) -> None:
        self._listen(Outcome("pass"), None)

    # Whether a success is unexpected depends on the other workers too.
    addUnexpectedSuccess = addSuccess

    def addError(self, test: Any, err: object) -> None:
        self._add_error(test, err)
        self.errors.append((test, ""))

    addFailure = addError

    def addExpectedFailure(self, test: object, err: object) -> None:
        self._add_error(test, err, kind="expected")

    def addSkip(self, test: object, reason: str) -> None:
        subtest = _unittest_internals.describe_subtest(test)
        self._listen(Outcome("skip", reason, subtest=subtest), None)

    def addSubTest(self, test: object, subtest: Any, err: object) -> None:
        described = _unittest_internals.describe_subtest(subtest)
        if err:
            self._add_error(test, err, subtest=described)
            self.errors.append((subtest, ""))
        else:
            self._listen(Outcome("pass", subtest=described), None)


def run_quietly(run: CaseRun, listen: Listen, arguments: Mapping[str, object] = {}) -> None:
    """Runs a case on a new instance of its class, whose own fixtures must be set up."""
    assert run.owner is not None
    before, STATE.assigned = STATE.assigned, run
    try:
        if issubclass(run.owner, unittest.TestCase):
            run.owner(run.case.name)(_ForwardingResult(listen))
        else:
            getattr(run.owner(), run.case.name)(**arguments)
            listen(Outcome("pass"), None)
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) and run.member is None:
            raise
        listen(_outcome.of_exception(error), error)
    finally:
        STATE.assigned, run.instance = before, None
