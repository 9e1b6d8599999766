"""After `setUp`: enters a case's mode and hooks, builds its arguments, and calls the body."""

import contextlib
import unittest
from collections.abc import Mapping, Sequence
from typing import Any

from combinations._matrix._values import Lazy, NamedBackend
from combinations._run import _default_hooks, _preflight, _stages
from combinations._run._case import Case, CaseRun
from combinations._run._distribution import NamedDistribution, distributions_in, is_optional
from combinations._run._hooks import ParameterModifier, TestCombination

__tracebackhide__ = True

_DROP = ParameterModifier.DO_NOT_PASS_TO_THE_TEST


def call_body(run: CaseRun, extra: tuple[object, ...], given: Mapping[str, object]) -> object:
    """Runs the body of the running case.

    Args:
        run: The run.
        extra: Positional arguments from decorators above `generate`.
        given: Keyword arguments from those, or from pytest.
    """
    run.body_reached = True
    test, values = run.case.test, run.case.row.values
    with _preflight.skipping_unsupported(), contextlib.ExitStack() as stack:
        hooks = _default_hooks.applying(test.hooks, values)
        _skip_if_asked(hooks, values)
        for hook in hooks:
            if not (run.entered and run.entered.in_mode and hook is _default_hooks.MODE):
                for manager in hook.context_managers(dict(values)):
                    stack.enter_context(manager)
        arguments = _resolve(hooks, _with_built(run), test.body.names)
        if _default_hooks.DISTRIBUTION in hooks:
            for key in distributions_in(values):
                stack.enter_context(run.backend().using(arguments.get(key)))
                if key not in test.body.names and _is_optional(run.case, key):
                    arguments.pop(key, None)
        for watcher in run.watchers:
            stack.enter_context(watcher.around_body(run))
        result = test.body.call(run.instance, extra, {**arguments, **given})
    run.recorded_by_rank = [run.recorded]
    _stages.conclude(run)
    return result


def _is_optional(case: Case, key: str) -> bool:
    """A reference's strategy is as optional as the `topology()` that it replaces."""
    cases = [case] if case.is_listed or case.inner is None else [case, case.inner]
    values = (each.row.values.get(key) for each in cases)
    return any(isinstance(value, NamedDistribution) and is_optional(value) for value in values)


def is_built(value: object) -> bool:
    """Returns whether a combination's value reaches the test as something made for the case."""
    return type(value) is Lazy or issubclass(type(value), NamedDistribution)


def argument(run: CaseRun, key: str) -> Any:
    """Returns a value of the combination as the test will get it, for a pytest fixture."""
    values = run.case.row.values
    value = values[key]
    if not is_built(value):
        return value
    if run.refusal is not None:
        raise run.refusal
    entered = run.entered
    assert entered is not None
    with _preflight.skipping_unsupported():
        if not entered.in_mode and _default_hooks.MODE in _default_hooks.applying(
            run.case.test.hooks, values
        ):
            entered.in_mode = True
            for manager in _default_hooks.MODE.context_managers(dict(values)):
                entered.exits.enter_context(manager)
        if key not in entered.built:
            entered.built[key] = value.factory() if type(value) is Lazy else value.strategy
    return entered.built[key]


def _with_built(run: CaseRun) -> Mapping[str, object]:
    """Returns the combination, changed so as to give the objects that fixtures were given."""
    values = dict(run.case.row.values)
    for key, built in run.entered.built.items() if run.entered else ():
        values[key] = built if type(values[key]) is Lazy else _giving(values[key], built)
    return values


def _giving(distribution: NamedDistribution, strategy: object) -> NamedDistribution:
    fixed = NamedDistribution(repr(distribution), lambda: strategy)
    vars(fixed).update(vars(distribution), _distribution_fn=lambda: strategy)
    return fixed


def _skip_if_asked(hooks: Sequence[TestCombination], values: Mapping[str, object]) -> None:
    reasons = []
    for hook in hooks:
        should_run, reason = hook.should_execute_combination(dict(values))
        if not should_run:
            reasons.append(reason or f"{type(hook).__name__} skips this combination.")
    if reasons:
        raise unittest.SkipTest(" ".join(reasons))


def _resolve(
    hooks: Sequence[TestCombination], values: Mapping[str, object], names: Sequence[str]
) -> dict[str, object]:
    """Returns the test's arguments. Each modifier sees the combination, not another's changes."""
    built = {k: v.factory() if type(v) is Lazy else v for k, v in values.items()}
    arguments = {k: v for k, v in built.items() if k in names or type(v) is not NamedBackend}
    modifiers: list[ParameterModifier] = []
    for hook in hooks:
        if isinstance(hook, _default_hooks.DefaultHook):
            for key in hook.keys.intersection(arguments).difference(names):
                del arguments[key]
        modifiers += [each for each in hook.parameter_modifiers() if each not in modifiers]
    for modifier in modifiers:
        # A modifier that derives from TensorFlow's class has TensorFlow's sentinel.
        drop = getattr(modifier, "DO_NOT_PASS_TO_THE_TEST", _DROP)
        for key, value in modifier.modified_arguments(dict(built), list(names)).items():
            if value is drop or value is _DROP:
                arguments.pop(key, None)
            else:
                arguments[key] = value
    return arguments
