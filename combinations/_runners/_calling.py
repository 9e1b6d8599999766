"""What calling a generated method or function does: it runs the body, or has workers run it.

A TestCase's case has begun in `_wrapped_run`, and a pytest item's in the plugin. One that is called
in any other way, as by another test, takes all its stages inside the call.

Whoever starts a run of its own (the pytest plugin, a worker, `execute`) leaves it in
`STATE.assigned`, and then calls the test as a runner would.
"""

import contextlib
import inspect
import os
import unittest
from collections.abc import Callable, Mapping
from typing import NoReturn

from combinations import _options
from combinations._adapters import _launcher, _task
from combinations._run import (
    _awaiting,
    _body,
    _outcome,
    _stages,
    _unittest_internals,
    _watchdog,
)
from combinations._run._case import Case, CaseRun
from combinations._run._state import STATE
from combinations._runners import _execute

__tracebackhide__ = True

_PLUGIN = "pytest with the plugin: -p combinations._pytest_plugin"


class Running:
    """A context in which a run is the running one. At its end `tell`, or the listeners, get it."""

    def __init__(self, run: CaseRun, tell: Callable[[CaseRun], None] | None = None) -> None:
        self._run, self._listeners = run, [tell] if tell else STATE.listeners
        self._is_begun = STATE.is_running(run)  # The pytest plugin begins it before the fixtures.

    def __enter__(self) -> None:
        if not self._is_begun:
            STATE.begin(self._run)

    def __exit__(self, *_: object) -> None:
        if not self._is_begun:
            STATE.end(self._run)
            _stages.finish(self._run)
        for listener in () if self._run.is_extra else self._listeners:
            listener(self._run)


def prepare(run: CaseRun, is_heard: bool) -> None:
    """Prepares a run, unless that is done. `is_heard` if its runner tells this library of it."""
    if run.is_prepared:
        return
    if not (is_heard or run.is_extra or STATE.listeners or _task.current()):
        _stages.judge(run)
        if error := _error_without_plugin(run):
            run.refusal, run.is_prepared = error, True
            return
    _stages.prepare(run, _execute.MethodExecutor(run.case, run.owner, run))


def _error_without_plugin(run: CaseRun) -> ValueError | None:
    for option in (_options.SELECT, _options.REPORT, _options.LAUNCHED):
        if option.value():
            return ValueError(
                f"{option.variable} is set, and this runner would ignore it. Use absltest, "
                f"unittest, or {_PLUGIN}."
            )
    if run.placement and ("PYTEST_CURRENT_TEST" in os.environ or _launcher.current()):
        return ValueError(f"{run.case.test.name} runs in workers, which needs {_PLUGIN}.")
    return None


def call(
    instance: object, case: Case, extra: tuple[object, ...] = (), given: Mapping[str, object] = {}
) -> object:
    """Runs a case. `extra` and `given` are the arguments that the caller has added."""
    outer = STATE.running
    if run := STATE.claim(case):
        run.instance = instance
    elif outer and outer.instance is instance and outer.runs_here(case):
        return _descend(outer, case, extra, given)
    else:
        run = CaseRun(case, None if instance is None else type(instance), instance)
    with Running(run), contextlib.ExitStack() as exits:
        if (reason := _unittest_internals.skip_reason(case.entry)) is not None:
            raise unittest.SkipTest(reason)
        prepare(run, is_heard=bool(outer) or isinstance(instance, unittest.TestCase))
        if run.entered is None:
            exits.callback(_stages.leave, run)
            _stages.enter(run)
        if run.refusal is not None:
            raise run.refusal
        if run.placement is None:
            return _as_marked(run, lambda: _descend(run, case, extra, given))
        outcome = run_in_workers(run, given)
        return _as_marked(run, lambda: play_back(run, outcome))


def run_in_workers(run: CaseRun, arguments: Mapping[str, object]) -> _outcome.Outcome:
    """Returns the workers' outcome, or raises it if `expectedFailure` may not excuse it.

    That excuses only what the test's body raises: not a crash or a timeout.
    """
    # Runs in one process never pay for this import.
    from combinations._runners._for_unittest import _remote

    outcome = run.in_workers() if run.in_workers else _remote.run_method(run, arguments)
    if outcome.kind not in ("pass", "expected", "xfail"):
        _outcome.deliver(outcome)
    return outcome


def play_back(run: CaseRun, outcome: _outcome.Outcome) -> None:
    """Raises what the workers raised. If they passed, the watchers have the last word."""
    _outcome.deliver(outcome)
    try:
        if run.recorded_by_rank:
            _stages.conclude(run)
    except _body.MisuseError as misuse:
        _raise_unexcused(run, misuse.error)


def raise_error(error: BaseException) -> NoReturn:
    raise error


def _as_marked(run: CaseRun, test: Callable[[], object]) -> object:
    """Calls a test, and honours `expectedFailure`, which pytest ignores outside a TestCase."""
    if isinstance(run.instance, unittest.TestCase):
        return test()
    if not _unittest_internals.expects_failure(run.case.entry):
        return test()
    import pytest  # Only pytest runs such tests.

    try:
        test()
    except unittest.SkipTest:
        raise
    except Exception:
        if run.misused:
            raise
        pytest.xfail("expectedFailure")
    if run.member is None and not run.is_extra:  # In a worker, a peer may yet fail.
        raise AssertionError("Unexpected success: this case is marked expectedFailure.")
    return None


def _check_one_event_loop(result: object, case: Case) -> None:
    if inspect.iscoroutine(result) and inspect.iscoroutinefunction(case.test.body.function):
        result.close()
        raise _body.MisuseError(
            TypeError(
                f"generate awaits {case.test.name} itself, so an async decorator above it cannot. "
                "Put that decorator below generate."
            )
        )


def _descend(
    run: CaseRun, case: Case, extra: tuple[object, ...], given: Mapping[str, object]
) -> object:
    """Calls down through the decorators above `generate`, to the body."""
    try:
        args = extra if run.instance is None else (run.instance, *extra)
        result = case.entry(*args, **given)
        if result is not None:
            _check_one_event_loop(result, case)
            result = _awaiting.finish(result, run.instance)
        if not run.body_reached:
            raise _body.MisuseError(
                TypeError(
                    f"A decorator above generate returned without running {case.test.name}. "
                    "Have it call the test, or raise unittest.SkipTest."
                )
            )
        return result
    except _body.MisuseError as misuse:
        error = misuse.error
    except _watchdog.CaseTimeoutError as timeout:
        if not _unittest_internals.expects_failure(case.entry, run.instance):
            raise
        error = timeout
    _raise_unexcused(run, error)


def _raise_unexcused(run: CaseRun, error: Exception) -> NoReturn:
    """Raises an error in how a test is written, so that `expectedFailure` does not excuse it."""
    run.misused = True
    method = getattr(run.instance, _unittest_internals.method_name(run.instance), None)
    if _unittest_internals.expects_failure(method, run.instance):
        run.instance.addCleanup(raise_error, error)
    raise error
