"""Runs a case in workers, and plays their verdict back to this process's runner.

The runner sees an ordinary test that raises, skips or enters subTests, so every runner and
every result class works as it does for any other test.
"""

import ast
import contextlib
import functools
import os
import sys
import unittest
from collections.abc import Callable, Mapping, Sequence

from combinations._run import _outcome
from combinations._run._case import CaseRun
from combinations._run._outcome import Outcome
from combinations._runners import _plain_data, _sent_case, _variants
from combinations._runners._for_unittest import _unittest_worker
from combinations._workers._cases import _pool, _remote_run
from combinations._workers._cases._cluster import Host
from combinations._workers._processes._messages import Reply
from combinations._workers._processes._process import Process
from combinations._workers._processes._supervisor import WorkerResult

__tracebackhide__ = True


class _UnittestHost(Host):
    leave_scopes = staticmethod(_unittest_worker.leave_scopes)

    def loop_for(self, worker: Process) -> Callable[[], Reply | None]:
        return _unittest_worker.serve


HOST = _UnittestHost()


def play_subtests(
    outcomes: Sequence[Outcome],
    subtest: Callable[..., contextlib.AbstractContextManager[object]] | None,
) -> Outcome:
    """Enters `subtest` for each of the workers' subTests, and returns the outcome of the rest."""
    whole, *parts = outcomes
    if subtest is None:
        return next((each for each in outcomes if each.is_problem), whole)
    for part in parts:
        assert part.subtest is not None
        params = {name: _stand_in(text) for name, text in part.subtest.params}
        with subtest(*part.subtest.message, **params):
            _outcome.deliver(part)
    return whole


def _stand_in(text: str) -> object:
    """Returns what stands for a subTest's parameter, given its repr."""
    if "pytest_subtests" not in sys.modules or "PYTEST_XDIST_WORKER" not in os.environ:
        return _outcome.Shown(text)
    # That plugin, for pytest 8, has xdist send the value itself, which must be of a built-in type.
    with contextlib.suppress(SyntaxError, TypeError, ValueError):
        if repr(value := ast.literal_eval(text)) == text:
            return value
    return text


def run_method(run: CaseRun, arguments: Mapping[str, object]) -> Outcome:
    """Runs a method that pytest did not call. Each worker runs it as unittest would."""
    name = run.case.test.name
    if run.owner is None:
        raise TypeError(f"{name} is a function that needs workers, so only pytest can run it.")
    for key, value in arguments.items():
        if not _plain_data.is_plain(value):
            raise TypeError(
                f"{name} runs in worker processes, and its argument {key!r} is a live "
                f"{type(value).__name__}, which cannot follow it there. Build it inside the test."
            )
    is_test_case = isinstance(run.instance, unittest.TestCase)
    if is_test_case:
        # The runner does these when it tears down its own copy of the class and the module.
        run.instance.addClassCleanup(leave_scopes, 1)
        if "PYTEST_CURRENT_TEST" not in os.environ:
            unittest.addModuleCleanup(leave_scopes, 0)
    for _ in range(_remote_run.PORT_ATTEMPTS):
        remote = _remote_run.RemoteRun(run, HOST)
        results = _attempt(remote, run, run.owner, arguments)
        results += remote.finish()
        if not _remote_run.lost_a_port(results):
            break
    return play_subtests(remote.merge(results), run.instance.subTest if is_test_case else None)


def leave_scopes(depth: int) -> None:
    _pool.current().leave_scopes(HOST, depth)


def _attempt(
    remote: _remote_run.RemoteRun, run: CaseRun, owner: type, arguments: Mapping[str, object]
) -> list[WorkerResult]:
    with remote.closing_on_error():
        results = remote.join()
        scope = (sys.modules[owner.__module__], owner)
        if _remote_run.are_clean(results) and remote.cluster.scope != scope:
            remote.cluster.scope = scope[:1]
            results = remote.set_up(_unittest_worker.set_up_scopes, *scope)
        if not _remote_run.are_clean(results):
            return results
        remote.cluster.scope = scope
        listed = functools.partial(_variants.listed_on, owner, run.case.test.name)
        sent = _sent_case.of(run, listed, remote.cluster.received)
        return remote.call(_unittest_worker.run_case, owner, run.case.name, sent, arguments)
