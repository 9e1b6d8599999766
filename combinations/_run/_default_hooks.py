"""The hooks that give the special keys their meaning."""

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from combinations._adapters._protocol import Versions, part_of
from combinations._matrix._values import NamedBackend
from combinations._run import _requirements, _state
from combinations._run._distribution import NamedDistribution, distributions_in
from combinations._run._hooks import ParameterModifier, TestCombination
from combinations._run._state import STATE


class DefaultHook(TestCombination):
    """A hook that owns some keys, each optional in a test's signature."""

    keys: frozenset[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return _default_of_type, (type(self),)  # They are compared by identity, in workers too.

    def applies(self, values: Mapping[str, object]) -> bool:
        return not self.keys.isdisjoint(values)

    def check(self, values: Mapping[str, object]) -> None:
        """Raises ValueError, before `setUp`, if one of its keys has a value that means nothing."""


class ModeCombination(DefaultHook):
    """Runs the test in the backend's graph or eager mode."""

    keys = frozenset(["mode"])

    def check(self, values: Mapping[str, object]) -> None:
        mode = values["mode"]
        if mode is not None and not (isinstance(mode, str) and mode in ("graph", "eager")):
            raise ValueError(
                f"Argument 'mode' must be either 'eager' or 'graph', not {mode!r}. Use one of "
                "those, in a list for both, or another key for a value of your own."
            )

    def context_managers(
        self, kwargs: dict[str, Any]
    ) -> Sequence[contextlib.AbstractContextManager[Any]]:
        mode = kwargs.get("mode")
        return [] if mode is None else [_state.current_backend().mode(mode)]


class ApiVersionCombination(DefaultHook):
    """Skips a case that is meant for the other API version. `setUp` may switch the version."""

    keys = frozenset(["tf_api_version"])

    def check(self, values: Mapping[str, object]) -> None:
        if values["tf_api_version"] not in (None, 1, 2):
            raise ValueError(f"tf_api_version is {values['tf_api_version']!r}. Give 1 or 2.")

    def should_execute_combination(self, kwargs: dict[str, object]) -> tuple[bool, str | None]:
        wanted = kwargs.get("tf_api_version")
        if wanted is None:
            return (True, None)
        if (wanted == 2) == part_of(_state.current_backend(), Versions).v2_enabled():
            return (True, None)
        state = "enabled" if wanted == 1 else "disabled"
        return (False, f"Needs tf_api_version={wanted}, and V2 behaviour is {state}.")


class _Strategies(ParameterModifier):
    """Builds each NamedDistribution, and answers a test that asks about its cluster."""

    def modified_arguments(
        self, kwargs: dict[str, object], requested_parameters: Sequence[str]
    ) -> Mapping[str, Any]:
        updates = {}
        for key, distribution in distributions_in(kwargs).items():
            updates[key] = strategy = distribution.strategy
            if policy := kwargs.get("use_var_policy"):
                part_of(_state.current_backend(), Versions).set_variable_policy(strategy, policy)
            for name in _requirements.CLUSTER_KEYS:
                if name in requested_parameters and name not in kwargs:
                    updates[name] = getattr(distribution, name)
        return updates


class DistributionCombination(DefaultHook):
    """Turns NamedDistributions into strategies. The preflight checks and places its cases."""

    keys = frozenset([*_requirements.HARDWARE_KEYS, *_requirements.CLUSTER_KEYS, "use_var_policy"])

    def applies(self, values: Mapping[str, object]) -> bool:
        return super().applies(values) or any(
            issubclass(kind, NamedDistribution) for kind in map(type, values.values())
        )

    def parameter_modifiers(self) -> Sequence[ParameterModifier]:
        return [_Strategies()]


class BackendCombination(DefaultHook):
    """Puts each case on `backend`, whatever its module imports and the option says."""

    keys = frozenset()

    def __init__(self, name: str) -> None:
        self.backend = NamedBackend(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return on_backend, (self.backend.name,)

    def applies(self, values: Mapping[str, object]) -> bool:
        return NamedBackend not in map(type, values.values())

    def check(self, values: Mapping[str, object]) -> None:
        assert STATE.running is not None
        STATE.running.backend_name = self.backend.name


@functools.cache
def on_backend(name: str) -> BackendCombination:
    return BackendCombination(name)


MODE = ModeCombination()
API_VERSION = ApiVersionCombination()
DISTRIBUTION = DistributionCombination()
DEFAULTS = (MODE, API_VERSION, DISTRIBUTION)


def _default_of_type(kind: type) -> TestCombination:
    return next((hook for hook in DEFAULTS if type(hook) is kind), None) or kind()


def join(*groups: Iterable[TestCombination]) -> tuple[TestCombination, ...]:
    """Returns the hooks in order, each once. A new instance of a default is that default."""
    by_type: dict[type, TestCombination] = {type(hook): hook for hook in DEFAULTS}
    hooks = (by_type.get(type(hook), hook) for group in groups for hook in group)
    return tuple({id(hook): hook for hook in hooks}.values())


def keys_of(hooks: Iterable[TestCombination]) -> set[str]:
    """Returns the keys that are meant for these hooks, and that a test need not take."""
    keys: set[Any] = set()
    for hook in hooks:
        keys.update(hook.keys if isinstance(hook, DefaultHook) else ())
        keys.update(getattr(each, "_parameter_name", None) for each in hook.parameter_modifiers())
    return keys - {None}


def applying(
    hooks: Iterable[TestCombination], values: Mapping[str, object]
) -> list[TestCombination]:
    """Returns the hooks less the defaults that have nothing to do for this combination."""
    return [hook for hook in hooks if not isinstance(hook, DefaultHook) or hook.applies(values)]
