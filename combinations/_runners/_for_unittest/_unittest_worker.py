"""Runs generated cases inside a worker, with their module's and their class's fixtures."""

import functools
import types
from collections.abc import Mapping

from combinations._run import _outcome, _unittest_internals
from combinations._run._case import CaseRun
from combinations._run._outcome import Outcome
from combinations._run._state import STATE
from combinations._runners import _variants
from combinations._runners._files import _guard, _set_ups
from combinations._runners._for_unittest import _unittest_host
from combinations._runners._sent_case import SentCase
from combinations._workers._cases import _member
from combinations._workers._processes import _payload, _worker
from combinations._workers._processes._messages import Reply

_scopes = _unittest_host.Scopes()
_guard_of_scopes = functools.cache(_set_ups.of_wider_scope)
_NOTHING = _payload.pack(None)


def set_up_scopes(module: types.ModuleType, owner: type) -> Reply:
    _member.use_own_temp_folder()
    _member.guard_debugger()
    _member.note_wider_scope()
    with _guard.watching(_guard_of_scopes()):
        return _member.reply_to(_scopes.enter, module, owner)


def leave_scopes(depth: int) -> Reply:
    with _guard.watching(_guard_of_scopes()):
        return _member.reply_to(_scopes.leave, depth)


def serve() -> Reply:
    _worker.serve()
    return leave_scopes(0)


def body_outcome(run: CaseRun, error: BaseException | None) -> Outcome:
    """Returns what the runner will make of how a test's body ended."""
    if error is None:
        return Outcome("pass")
    test = run.instance
    outcome = _outcome.of_exception(error, getattr(test, "failureException", AssertionError))
    method = getattr(test, _unittest_internals.method_name(test), None)
    if outcome.is_problem and _unittest_internals.expects_failure(method, test):
        outcome = outcome._replace(kind="expected")
    return _member.with_blame(outcome, error)


def _tell_body_end(run: CaseRun, error: BaseException | None) -> None:
    # After a pass with nothing to tear down, the reply is about to say as much.
    if error is not None or _unittest_internals.has_teardown(run.instance):
        _member.end_body(body_outcome(run, error))


def run_case(owner: type, name: str, sent: SentCase, arguments: Mapping[str, object]) -> Reply:
    _member.use_own_temp_folder()
    carrier = _variants.named(owner, name)
    if carrier is None:
        raise sent.missing()
    run = sent.open(carrier, owner, lambda: _variants.listed_on(owner, sent.test_name))
    outcomes: list[Outcome] = []

    def listen(outcome: Outcome, error: BaseException | None) -> None:
        outcomes.append(_member.with_blame(outcome, error))
        if outcome.kind != "pass" or outcome.subtest:
            _worker.notify(outcomes[-1])

    STATE.on_body_end = _tell_body_end
    _unittest_host.run_quietly(run, listen, arguments)
    _member.leave_barrier(outcomes)
    if not outcomes:
        return Reply((Outcome("error", "The test's `run` reported no outcome."),))
    return Reply(value=_NOTHING if run.recorded is None else _payload.pack(run.recorded))
