"""The classes with which a user changes how generated cases run."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any


class ParameterModifier:
    """Changes, adds or removes arguments before the test gets them.

    Modifiers of one type and one `parameter_name` are equal, and equal modifiers run once.
    """

    DO_NOT_PASS_TO_THE_TEST = object()

    def __init__(self, parameter_name: str | None = None) -> None:
        self._parameter_name = parameter_name

    def modified_arguments(
        self, kwargs: dict[str, object], requested_parameters: Sequence[str]
    ) -> Mapping[Any, Any]:
        """Returns updates to the arguments. `DO_NOT_PASS_TO_THE_TEST` removes one.

        Args:
            kwargs: A copy of the combination.
            requested_parameters: The names in the test's signature.
        """
        return {}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _name_of(other) == _name_of(self)

    def __hash__(self) -> int:
        return hash((type(self), _name_of(self)))


def _name_of(modifier: object) -> object:
    # A subclass that never calls `__init__` has no name, so it equals itself alone.
    return getattr(modifier, "_parameter_name", id(modifier))


class OptionalParameter(ParameterModifier):
    """Passes the key `parameter_name` to the test only if its signature names it."""

    def modified_arguments(
        self, kwargs: dict[str, object], requested_parameters: Sequence[str]
    ) -> Mapping[Any, Any]:
        if self._parameter_name in requested_parameters:
            return {}
        return {self._parameter_name: self.DO_NOT_PASS_TO_THE_TEST}


class TestCombination:
    """A hook: pass instances to `generate(..., test_combinations=(...))`.

    After `setUp`, each hook may skip the case. Then the context managers of all hooks are
    entered, in order, and inside them the modifiers run, and then the test.

        class Seeded(TestCombination):
            def context_managers(self, kwargs):
                return [seed_scope(kwargs["seed"])]

            def parameter_modifiers(self):
                return [OptionalParameter("seed")]

    Every call gets its own copy of the combination, as `kwargs`, and may change it.
    """

    __test__ = False  # pytest would collect a class of this name.

    def should_execute_combination(self, kwargs: dict[str, object]) -> tuple[bool, str | None]:
        """Returns (True, None) to run the case, or (False, reason) to skip it."""
        return (True, None)

    def parameter_modifiers(self) -> Sequence[ParameterModifier]:
        """Returns the modifiers to apply to the test's arguments."""
        return []

    def context_managers(
        self, kwargs: dict[str, object]
    ) -> Sequence[contextlib.AbstractContextManager[Any]]:
        """Returns the context managers inside which the test runs."""
        return []
