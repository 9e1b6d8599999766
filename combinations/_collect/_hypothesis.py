"""Makes a test under Hypothesis's `@given` work below `generate`, in workers too.

Hypothesis's private names are all here.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from combinations._run._case import CaseRun, Watcher

__tracebackhide__ = True

_SETTINGS = "_hypothesis_internal_use_settings"
_SEED = "_hypothesis_internal_use_seed"
# Where `@settings`, `@seed`, `@reproduce_failure` and `@example` leave what they were given.
_ATTRIBUTES = (
    _SETTINGS,
    _SEED,
    "_hypothesis_internal_use_reproduce_failure",
    "hypothesis_explicit_examples",
)


def _is_given(function: object) -> bool:
    return "hypothesis" in getattr(function, "__dict__", ())


def watcher_for(function: object) -> Watcher | None:
    """Returns the watcher that a test needs if it is under `@given`, or else None."""
    if not _is_given(function):
        return None
    # Each decorator above `@given` has a copy of its attributes.
    while _is_given(inner := getattr(function, "__wrapped__", None)):
        function = inner
    return _Given(function)


class _Given(Watcher):
    def __init__(self, given: object) -> None:
        self._given = given

    @contextlib.contextmanager
    def around_body(self, run: CaseRun) -> Iterator[None]:
        from unittest import mock

        # `@given` reads only its own attributes, and would ignore an `@example` above `generate`.
        outermost = vars(run.case.entry)
        from_above = {name: outermost[name] for name in _ATTRIBUTES if name in outermost}
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(vars(self._given), from_above))
            if run.seed:
                _keep_ranks_in_step(self._given, run.seed, stack)
            yield


def _keep_ranks_in_step(given: Any, seed: int, stack: contextlib.ExitStack) -> None:
    """Has every rank run the same examples in the same order, so that their collectives pair up.

    Nothing that one rank alone sees may choose the next example: not its clock, not a failure, and
    not which modules it has imported.
    """
    from unittest import mock

    import hypothesis

    own = getattr(given, _SETTINGS)
    in_step = (hypothesis.Phase.explicit, hypothesis.Phase.generate)
    settings = hypothesis.settings(
        own,
        database=None,
        deadline=None,
        phases=[phase for phase in own.phases if phase in in_step],
        report_multiple_bugs=False,
        suppress_health_check=[*own.suppress_health_check, hypothesis.HealthCheck.too_slow],
    )
    setattr(given, _SETTINGS, settings)
    forced = sys.modules["hypothesis.core"].global_force_seed
    if getattr(given, _SEED) is None and not own.derandomize and forced is None:
        setattr(given, _SEED, seed)
    handle = given.hypothesis
    if not inspect.iscoroutinefunction(handle.inner_test):
        stack.enter_context(
            mock.patch.object(handle, "inner_test", _failing_once(handle.inner_test))
        )
    # Newer versions mix in constants from the source of each local module that is loaded.
    providers: Any = sys.modules.get("hypothesis.internal.conjecture.providers")
    if hasattr(providers, "_get_local_constants"):
        none = providers.Constants()
        stack.enter_context(mock.patch.object(providers, "_get_local_constants", lambda: none))
        providers.CONSTANTS_CACHE.cache.clear()
        stack.callback(providers.CONSTANTS_CACHE.cache.clear)


def _failing_once(test: Callable[..., object]) -> Callable[..., object]:
    """Returns a test that repeats its first error without running, when Hypothesis replays it."""
    errors: list[Exception] = []
    rejection = sys.modules["hypothesis.errors"].UnsatisfiedAssumption

    @functools.wraps(test)
    def run_until_failure(*args: object, **kwargs: object) -> object:
        if errors:
            raise errors[0]
        try:
            return test(*args, **kwargs)
        except Exception as error:
            if not isinstance(error, rejection):
                errors.append(error)
            raise

    return run_until_failure
