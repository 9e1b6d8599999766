"""Has a launcher's ranks agree under unittest and absltest."""

import contextlib
import unittest
from collections.abc import Callable, Iterator
from typing import Any

from combinations import _options
from combinations._launched import _job
from combinations._launched._shared_test import SharedTest
from combinations._run import _outcome
from combinations._run._case import CaseRun
from combinations._run._outcome import Outcome
from combinations._run._state import STATE
from combinations._runners._for_unittest import _remote, _unittest_host
from combinations._workers._cases._verdict import Verdict

__tracebackhide__ = True

_SCOPES = ("setUpClass (", "setUpModule (")


class LaunchedRun:
    """The ranks of one run. Under the `launched` option, making it waits for all.

    Args:
        result: This rank's result.
        tell: Gives the result an error that belongs to no test of this rank.
    """

    def __init__(self, result: unittest.TestResult, tell: Callable[[Exception], object]) -> None:
        self._result, self._tell = result, tell
        self._shared: set[str] = set()
        if _options.LAUNCHED.value():
            _job.current()

    def verdict_of(self, run: CaseRun) -> Verdict:
        """Runs a case on another instance, and returns what all ranks make of it."""
        instance, owner = run.instance, type(run.instance)
        module = owner.__module__
        scopes = (f"setUpClass ({module}.{owner.__qualname__})", f"setUpModule ({module})")
        name = f"{module}.{owner.__qualname__}.{run.case.name}"
        run.peers = test = SharedTest(name, run, scopes, self._passed_over())
        self._shared.add(instance.id())
        try:
            _unittest_host.run_quietly(run, test.note)
            verdicts = test.agree(is_last=True)
        finally:
            test.close()
            run.instance, run.recorded_by_rank = instance, ()
        if test.ends_run and _options.LAUNCHED.value():
            self._result.stop()
        return _remote.play_subtests(verdicts, instance.subTest if verdicts.subtests else None)

    def _passed_over(self) -> dict[str, Outcome]:
        """Returns the classes and modules whose set-up has failed or skipped on this rank."""
        found = {}
        for test, reason in self._result.skipped:
            if test.id().startswith(_SCOPES):
                found[test.id()] = Outcome("skip", reason)
        for test, trace in self._result.errors:
            if test.id().startswith(_SCOPES):
                summary = f"{test.id()} failed: {trace.strip().splitlines()[-1]}"
                found[test.id()] = Outcome("error", summary, _outcome.shorten(trace))
        return found

    def _unshared_problems(self) -> dict[str, str]:
        result = self._result
        problems: list[tuple[Any, str]] = [*result.errors, *result.failures]
        problems += [(test, "Unexpected success.") for test in result.unexpectedSuccesses]
        return {
            test.id(): _outcome.shorten(text)
            for test, text in problems
            if getattr(test, "test_case", test).id() not in self._shared
        }

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        """A context for the summary: takes on the others' problems, and then their exit code."""
        if STATE.job is None:
            yield
            return
        farewell = _job.Farewell(self._unshared_problems(), self._passed_over())
        for name, text in STATE.job.end(farewell).items():
            self._tell(RuntimeError(f"{name}:\n{text}"))
        yield
        has_passed = self._result.wasSuccessful()
        if STATE.job.agree_on_exit_code(0 if has_passed else 1) and has_passed:
            self._tell(RuntimeError("The run failed on another rank. See its output."))
