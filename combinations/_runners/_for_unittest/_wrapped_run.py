"""Takes a TestCase's generated case through its stages, from a wrapper around the class's `run`.

A wrapper around the test method comes too late to skip or move a case: `setUp` has run by then.
"""

import contextlib
import functools
import sys
import unittest
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from combinations._run import _absl_internals, _body, _outcome, _stages, _unittest_internals
from combinations._run._case import CASE, CaseRun
from combinations._run._state import STATE
from combinations._runners import _calling
from combinations._runners._for_unittest import _unittest_run

__tracebackhide__ = True

_WRAPS_RUN = "_combinations_wraps_run"

_Method = Callable[..., object]


def install(owner: type) -> None:
    """Wraps `run` on a TestCase, or on each TestCase that will inherit from a mixin."""
    if issubclass(owner, unittest.TestCase):
        _wrap_run(owner)
    elif not vars(owner).get(_WRAPS_RUN):
        _wrap_subclasses(owner)


def _wrap_subclasses(mixin: Any) -> None:
    # A `run` on the mixin itself would lose to that of a TestCase listed before it.
    own = vars(mixin).get("__init_subclass__")

    def init_subclass(cls: type, /, **kwargs: object) -> None:
        (own.__get__(None, cls) if own else super(mixin, cls).__init_subclass__)(**kwargs)
        if issubclass(cls, unittest.TestCase):
            _wrap_run(cls)

    mixin.__init_subclass__ = classmethod(init_subclass)
    setattr(mixin, _WRAPS_RUN, True)


def _wrap_run(owner: Any) -> None:
    _unittest_run.register(owner)
    if getattr(owner.run, _WRAPS_RUN, False):
        return
    own = vars(owner).get("run")

    def run(self: unittest.TestCase, result: object = None) -> object:
        # Kept small: a local class travels to workers by value, with all that this refers to.
        return _run(self, own.__get__(self) if own else super(owner, self).run, result)

    setattr(run, _WRAPS_RUN, True)
    owner.run = run


def _run(test_case: unittest.TestCase, proceed: _Method, result: object) -> object:
    owner = type(test_case)
    method: _Method = getattr(owner, _unittest_internals.name_of_test(test_case), None)  # type: ignore[assignment]
    case = getattr(method, CASE, None)
    here = STATE.thread.runs
    if case is None or (here and here[-1].instance is test_case):
        return proceed(result)
    listener = None
    if not (run := STATE.claim(case)):
        listener = _unittest_run.listener_of(result)
        run = listener.start(case, test_case) if listener else CaseRun(case, owner)
        if run is None:
            return result
    run.instance = test_case
    with _calling.Running(run, listener.stop if listener else None):
        if _unittest_internals.skip_reason(method, test_case) is not None:
            return proceed(result)
        _calling.prepare(run, is_heard=bool(listener) or result is None)
        if hasattr(method, "patchings"):
            _check_class_patch(run, method)
        # pytest has entered it already, for the fixtures.
        is_entered = run.entered is not None
        _stages.enter(run)
        if not is_entered:
            test_case.addCleanup(_stages.leave, run)
        if (run.refusal is not None or run.placement is not None) and "pytest" in sys.modules:
            from combinations._run import _pytest_internals  # It imports pytest.

            _pytest_internals.forget_postponed_tear_down(result)
        try:
            with _replacing(test_case, _replacements(run, method)):
                return _guarded(run, proceed, result) if run.member else proceed(result)
        except KeyboardInterrupt:  # It skips the cleanups.
            _stages.leave(run)
            raise


def _guarded(run: CaseRun, proceed: _Method, result: object) -> object:
    """In a worker, runs a TestCase with a guard on all but its body, which knows about ranks."""
    from combinations._runners._files import _guard, _set_ups  # They import the workers.

    guard, name = _set_ups.of_test(run.name), _unittest_internals.method_name(run.instance)
    method = getattr(run.instance, name)

    @functools.wraps(method)
    @_guard.watching(None)
    def body(*args: object, **kwargs: object) -> object:
        guard.in_teardown = True  # That is all that it has left to watch.
        return method(*args, **kwargs)

    try:
        with _guard.watching(guard), _replacing(run.instance, {name: body}):
            return proceed(result)
    finally:
        guard.release()


def _check_class_patch(run: CaseRun, method: Any) -> None:
    if _body.injected_mocks(method) and _absl_internals.is_named_case(method.__wrapped__):
        run.refusal = TypeError(
            "mock.patch on a class cannot pass its mock to a generated case. "
            "Put it on the test method, or give it a `new` value."
        )


def _replacements(run: CaseRun, method: _Method) -> dict[str, _Method]:
    """Returns what the TestCase is to call in place of its own methods."""
    if run.refusal is not None:
        # Raised from `setUp`, the runner reports it, and `expectedFailure` does not excuse it.
        return {"setUp": functools.partial(_calling.raise_error, run.refusal)}
    name = _unittest_internals.method_name(run.instance)
    if run.placement is not None:
        return _playing_back(run, name, method)
    found: dict[str, _Method] = {}
    if run.member or run.backend_name:
        found["setUp"] = functools.partial(_set_up, run, run.instance.setUp)
    if run.member:
        found[name] = _reporting_its_end(run, getattr(run.instance, name))
    return found


def _playing_back(run: CaseRun, name: str, method: _Method) -> dict[str, _Method]:
    outcome: _outcome.Outcome

    def set_up() -> None:
        nonlocal outcome
        outcome = _calling.run_in_workers(run, {})

    @functools.wraps(method)
    def test() -> None:
        _calling.play_back(run, outcome)

    async def do_nothing() -> None:
        pass

    return {
        "setUp": set_up,
        name: test,
        "tearDown": lambda: None,
        "asyncSetUp": do_nothing,
        "asyncTearDown": do_nothing,
    }


def _set_up(run: CaseRun, set_up: _Method) -> None:
    try:
        with _stages.advising(run):
            set_up()
    except BaseException as error:
        if run.member and _outcome.kind_of(error) == "skip":  # Its cleanups come next.
            STATE.on_body_end(run, error)
        raise


def _reporting_its_end(run: CaseRun, method: _Method) -> _Method:
    """In a worker, tells the parent ahead of `tearDown`, which may wait for a peer for ever."""

    @functools.wraps(method)
    def reporting() -> object:
        try:
            result = method()
        except BaseException as error:
            STATE.on_body_end(run, error)
            raise
        STATE.on_body_end(run, None)
        return result

    return reporting


@contextlib.contextmanager
def _replacing(test_case: unittest.TestCase, replacements: Mapping[str, _Method]) -> Iterator[None]:
    own = vars(test_case)
    replaced = {name: own[name] for name in replacements if name in own}
    own.update(replacements)
    try:
        yield
    finally:
        for name in replacements:
            own.pop(name, None)
        own.update(replaced)
