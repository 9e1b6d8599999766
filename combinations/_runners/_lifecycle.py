"""The one path that a case takes, from the runner's call to the test's body or to workers.

A wrapper around the test method comes too late to skip or move a case, since `setUp` has run by
then, so a class with generated cases gets a wrapper around `run`. A case that is called in any
other way, by pytest as a function or by another test, takes the same stages inside the call.

Whoever starts a run of its own (the pytest plugin, a worker, `execute`) leaves it in
`STATE.assigned` and then calls the test as a runner would.
"""

import contextlib
import functools
import inspect
import sys
import unittest
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from combinations import _options
from combinations._adapters import _task
from combinations._adapters._protocol import UnsupportedError
from combinations._run import (
    _absl_internals,
    _awaiting,
    _body,
    _enter,
    _outcome,
    _preflight,
    _stages,
    _unittest_internals,
    _watchdog,
)
from combinations._run._case import CASE, Case, CaseRun
from combinations._run._state import STATE
from combinations._runners import _execute
from combinations._runners._for_unittest import _unittest_run

__tracebackhide__ = True

_WRAPS_RUN = "_combinations_wraps_run"


def install(owner: type) -> None:
    """Wraps `run` on a TestCase, or on each TestCase that will inherit from a mixin."""
    if issubclass(owner, unittest.TestCase):
        _wrap_run(owner)
    elif not vars(owner).get(_WRAPS_RUN):
        _wrap_subclasses(owner)


def _wrap_subclasses(mixin: Any) -> None:
    # A `run` on the mixin itself would lose to that of a TestCase listed before it.
    own = vars(mixin).get("__init_subclass__")

    def init_subclass(cls: type, /, **kwargs: Any) -> None:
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

    def run(self: Any, result: Any = None) -> Any:
        # Kept small: a local class travels to workers by value, with all that this refers to.
        return _run(self, own.__get__(self) if own else super(owner, self).run, result)

    setattr(run, _WRAPS_RUN, True)
    owner.run = run


def _run(test_case: Any, proceed: Callable[[Any], Any], result: Any) -> Any:
    owner = type(test_case)
    method = getattr(owner, _unittest_internals.name_of_test(test_case), None)
    case = getattr(method, CASE, None)
    here = STATE.thread.runs
    if case is None or (here and here[-1].instance is test_case):
        return proceed(result)
    if run := STATE.assigned and STATE.claim(case):
        run.instance = test_case
        with _running(run):
            return _run_test_case(run, method, proceed, result, is_heard=True)
    listener = getattr(result, _unittest_run.LISTENER, None) or _unittest_run.listener_of(result)
    run = listener.start(case, test_case, method) if listener else CaseRun(case, owner, test_case)
    if run is None:
        return result
    # What `_running` does, written out: each call shows in a large matrix of small cases.
    here.append(run)
    STATE.runs.append(run)
    try:
        if run.is_bare:
            return proceed(result)
        if listener and listener.ranks and _is_shared(run, method):
            return _run_on_ranks(run, listener.ranks, method, proceed, result)
        return _run_test_case(run, method, proceed, result, bool(listener) or result is None)
    finally:
        here.remove(run)
        STATE.runs.remove(run)
        if run.shared_folder or run.refusal:
            _stages.finish(run)
        if listener:
            listener.stop(run)
        else:
            _tell_listeners(run)


def _is_shared(run: CaseRun, method: Any) -> bool:
    """Returns whether a launcher's ranks are to agree on a case."""
    if _options.LAUNCHED.value():
        return True
    if _unittest_internals.skip_reason(method, run.instance) is None:
        _stages.judge(run)
    return run.joins is not None


def _run_on_ranks(
    run: CaseRun, ranks: Any, method: Any, proceed: Callable[[Any], Any], result: Any
) -> Any:
    """Plays back what the ranks agree on, as for workers. This rank runs the case as one would."""
    test_case, name = run.instance, _unittest_internals.method_name(run.instance)
    run.in_workers = functools.partial(ranks.verdict_of, run)
    if _unittest_internals.skip_reason(method, test_case) is not None:
        run.in_workers()  # Another rank may not skip it.
    with _replacing(test_case, _remote_methods(run, name, method)):
        return proceed(result)


@contextlib.contextmanager
def _running(run: CaseRun) -> Iterator[None]:
    is_begun = STATE.is_running(run)  # The pytest plugin begins it before the fixtures.
    if not is_begun:
        STATE.begin(run)
    try:
        yield
    finally:
        if not is_begun:
            STATE.end(run)
            _stages.finish(run)
        _tell_listeners(run)


def _tell_listeners(run: CaseRun) -> None:
    if not run.is_extra:
        for listener in STATE.listeners:
            listener(run)


def _refuse_unheard_options() -> None:
    """Fails a case whose runner would silently ignore `select`, `report` or `launched`."""
    if STATE.listeners or _task.current():
        return
    for option in (_options.SELECT, _options.REPORT, _options.LAUNCHED):
        if option.value():
            raise ValueError(
                f"{option.variable} is set, and this runner would ignore it. Use absltest, "
                "unittest, or pytest with the plugin: -p combinations._pytest_plugin."
            )


def _prepare(run: CaseRun) -> None:
    if not run.is_prepared:
        _stages.prepare(run, _execute.MethodExecutor(run.case, run.owner, run))
    if run.joins and not run.peers:  # Under torchrun, with a runner that does not tell us of it.
        from combinations._launched._shared_test import SharedTest  # Slow, and seldom needed.

        run.peers = SharedTest(run.case.test.name + run.case.row.suffix, run, has_runner=False)


def _run_test_case(
    run: CaseRun, method: Any, proceed: Callable[[Any], Any], result: Any, is_heard: bool
) -> Any:
    test_case = run.instance
    if _unittest_internals.skip_reason(method, test_case) is not None:
        return proceed(result)
    try:
        if not is_heard:
            _refuse_unheard_options()
        if hasattr(method, "patchings"):
            _check_class_patch(method)
    except (TypeError, ValueError) as error:
        run.refusal, run.is_prepared = error, True
    _prepare(run)
    if run.exits is None:
        _stages.enter(run)
        test_case.addCleanup(_stages.leave, run)
    name = _unittest_internals.method_name(test_case)
    replacements: dict[str, Any] = {}
    if run.refusal is not None:
        # Raised from `setUp`, the runner reports it, and `expectedFailure` does not excuse it.
        replacements = {"setUp": functools.partial(_raise, run.refusal)}
    elif run.placement is not None:
        replacements = _remote_methods(run, name, method)
    elif run.member is not None:
        replacements = {
            "setUp": functools.partial(_reporting_a_skip, run, test_case.setUp),
            name: _reporting_its_end(run, getattr(test_case, name)),
        }
    if (run.refusal is not None or run.placement is not None) and "pytest" in sys.modules:
        from combinations._run import _pytest_internals  # It imports pytest.

        _pytest_internals.forget_postponed_tear_down(result)
    try:
        with _replacing(test_case, replacements):
            return proceed(result)
    except KeyboardInterrupt:  # It skips the cleanups.
        _stages.leave(run)
        raise


def _verdict_of_workers(run: CaseRun, arguments: Mapping[str, Any]) -> Any:
    if run.in_workers:
        return run.in_workers()
    # Runs in one process never pay for these imports.
    if "pytest" in sys.modules and not run.is_extra:
        from combinations._runners._for_pytest import _pytest_remote

        if item := _pytest_remote.item_calling(run):
            return _pytest_remote.run_without_plugin(item, run)
    from combinations._runners._for_unittest import _remote

    return _remote.run_method(run, arguments)


def _is_excusable(verdict: Any) -> bool:
    """`expectedFailure` excuses only what the test's body raises: not a crash or a timeout."""
    return verdict.kind in ("pass", "expected", "xfail")


def _deliver(run: CaseRun, verdict: Any) -> None:
    verdict.deliver()
    try:
        if run.recorded_by_rank:
            _stages.conclude(run)
    except _body.MisuseError as misuse:
        _raise_unexcused(run, misuse.error)


def _remote_methods(run: CaseRun, name: str, method: Any) -> dict[str, Callable[[], Any]]:
    """Returns what a TestCase is to call in place of its `setUp`, its test and its `tearDown`."""
    verdict: Any

    def set_up() -> None:
        nonlocal verdict
        verdict = _verdict_of_workers(run, {})
        if not _is_excusable(verdict):
            verdict.deliver()

    @functools.wraps(method)
    def test() -> None:
        _deliver(run, verdict)

    async def do_nothing() -> None:
        pass

    return {
        "setUp": set_up,
        name: test,
        "tearDown": lambda: None,
        "asyncSetUp": do_nothing,
        "asyncTearDown": do_nothing,
    }


def _reporting_a_skip(run: CaseRun, set_up: Callable[[], None]) -> None:
    try:
        set_up()
    except BaseException as error:
        if _outcome.kind_of(error) == "skip":  # The cleanups that it has added come next.
            STATE.on_body_end(run, error)
        raise


def _reporting_its_end(run: CaseRun, method: Any) -> Callable[[], Any]:
    """In a worker, tells the parent ahead of `tearDown`, which may wait for a peer for ever."""

    @functools.wraps(method)
    def reporting() -> Any:
        try:
            result = method()
        except BaseException as error:
            STATE.on_body_end(run, error)
            raise
        STATE.on_body_end(run, None)
        return result

    return reporting


def _check_class_patch(method: Any) -> None:
    if _body.injected_mocks(method) and _absl_internals.is_named_case(method.__wrapped__):
        raise TypeError(
            "mock.patch on a class cannot pass its mock to a generated case. "
            "Put it on the test method, or give it a `new` value."
        )


def _raise(error: BaseException) -> None:
    raise error


@contextlib.contextmanager
def _replacing(test_case: Any, replacements: Mapping[str, Any]) -> Iterator[None]:
    own = vars(test_case)
    replaced = {name: own[name] for name in replacements if name in own}
    own.update(replacements)
    try:
        yield
    finally:
        for name in replacements:
            own.pop(name, None)
        own.update(replaced)


def call(
    instance: Any, case: Case, extra: tuple[Any, ...] = (), given: Mapping[str, Any] = {}
) -> Any:
    """Does what calling a generated method or function does."""
    here = STATE.thread.runs
    outer = here[-1] if here else STATE.running
    if outer and outer.is_bare and outer.case is case and outer.instance is instance:
        # `_descend`, less all that such a case does not need. A large matrix is mostly these.
        try:
            values = case.row.values
            return case.test.body.call(instance, extra, {**values, **given} if given else values)
        except UnsupportedError as error:
            raise _preflight.refusal_of(error) from None
        except _body.MisuseError as misuse:
            misused = misuse.error
        _raise_unexcused(outer, misused)
    if run := STATE.assigned and STATE.claim(case):
        run.instance = instance
    elif outer and outer.instance is instance and outer.runs_here(case):
        return _body_of(outer, lambda: _descend(outer, case, extra, given))
    else:
        if not outer and not isinstance(instance, unittest.TestCase):
            _refuse_unheard_options()
        run = CaseRun(case, None if instance is None else type(instance), instance)
    with _running(run), contextlib.ExitStack() as exits:
        if (reason := _unittest_internals.skip_reason(case.entry)) is not None:
            raise unittest.SkipTest(reason)
        _prepare(run)
        if run.exits is None:
            exits.callback(_stages.leave, run)
            _stages.enter(run)
        if run.refusal is not None:
            raise run.refusal
        if run.placement is None:
            body = functools.partial(_descend, run, case, extra, given)
            return _as_marked(run, lambda: _body_of(run, body))
        verdict = _verdict_of_workers(run, given)
        if not _is_excusable(verdict):
            verdict.deliver()
        return _as_marked(run, lambda: _deliver(run, verdict))


def _body_of(run: CaseRun, body: Callable[[], Any]) -> Any:
    """Calls a case's body. A launcher's ranks all leave it before any tears down."""
    if run.peers is None:
        return body()
    try:
        return run.peers.call_body(body)
    except _body.MisuseError as misuse:
        error = misuse.error
    _raise_unexcused(run, error)


def _as_marked(run: CaseRun, test: Callable[[], Any]) -> Any:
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
    if run.peers and run.peers.has_peer_raised:
        return None
    if run.member is None and not run.is_extra:  # In a worker, a peer may yet fail.
        raise AssertionError("Unexpected success: this case is marked expectedFailure.")
    return None


def _check_one_event_loop(result: Any, case: Case) -> None:
    if inspect.iscoroutine(result) and inspect.iscoroutinefunction(case.test.body.function):
        result.close()
        raise _body.MisuseError(
            TypeError(
                f"generate awaits {case.test.name} itself, so an async decorator above it cannot. "
                "Put that decorator below generate."
            )
        )


def _descend(run: CaseRun, case: Case, extra: tuple[Any, ...], given: Mapping[str, Any]) -> Any:
    """Calls down through the decorators above `generate`, to the body."""
    try:
        if getattr(case.entry, "between", True) is None:  # Bare `generate`: nothing to call.
            return _enter.call_body(run, extra, given)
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
        run.instance.addCleanup(_raise, error)
    raise error
