"""Calls the function that the user wrote, and makes sure that it really runs."""

import inspect
import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from typing import Any

from combinations._matrix._signatures import parameters_of
from combinations._run import _absl_internals, _dropped_results
from combinations._run._awaiting import finish

__tracebackhide__ = True

_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


def injected_mocks(function: object) -> int:
    """Returns how many positional arguments `mock.patch` decorators add to a call."""
    return sum(
        not patch.attribute_name and repr(patch.new) == "sentinel.DEFAULT"
        for patch in getattr(function, "patchings", ())
    )


class MisuseError(BaseException):
    """Holds an error in how a test is written. As a BaseException, no decorator excuses it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Body:
    """A test function, with any decorators below `generate`.

    Attributes:
        names: The parameters that a combination may fill, and `self`.
        is_async: Whether the function, or the test under its decorators, is `async def`.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", "The test")
        self.module_name: str = getattr(function, "__module__", "")
        parameters = parameters_of(function)
        self._parameters = [each for each in parameters if each.kind not in _VARIADIC]
        self._takes_any = any(each.kind is _Parameter.VAR_KEYWORD for each in parameters)
        self._positional_only = any(each.kind is _Parameter.POSITIONAL_ONLY for each in parameters)
        self._in_absl_case = _absl_internals.is_case(function)
        self._patched = hasattr(function, "patchings")
        self._may_drop_result = _dropped_results.track(function)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))
        self.names = [each.name for each in self._parameters]
        if self._in_absl_case and not inspect.iscoroutinefunction(function):
            self.names = _absl_internals.unfilled(function, self.names)

    def unfilled(self, supplied: Collection[str], positional: int) -> list[str]:
        """Returns the parameters left without a value by keywords and some positional arguments."""
        rest = [each for each in self._parameters if each.name not in supplied]
        filled = positional + injected_mocks(self.function)
        return [each.name for each in rest[filled:] if each.default is _Parameter.empty]

    def call(
        self,
        instance: Any,
        extra: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        is_watched: bool = False,
    ) -> Any:
        """Runs the body to its end.

        Args:
            instance: `self`, or None for a function.
            extra: Positional arguments from decorators above `generate`.
            kwargs: The combination, resolved, and any pytest fixtures.
            is_watched: Whether the caller already checks for a dropped result.
        """
        if self._may_drop_result and not is_watched:
            return self._call_watched(instance, extra, kwargs)
        args = () if instance is None else (instance,)
        try:
            if self._in_absl_case:
                result = _absl_internals.with_keywords(self.function, kwargs)(*args, *extra)
            elif extra or self._patched or self._positional_only:
                result = self._call_leading_by_position(args, extra, dict(kwargs))
            else:
                result = self.function(*args, **kwargs)
            if result is not None:
                result = finish(result, instance)
        except TypeError:
            self._explain_binding(len(args) + len(extra), kwargs)
            raise
        if result is not None and (inspect.isgenerator(result) or inspect.isasyncgen(result)):
            raise MisuseError(
                TypeError(
                    f"{self.name} yields, so calling it runs none of its checks. "
                    "Remove the yield, and put the values in combine()."
                )
            )
        return result

    def _call_watched(
        self, instance: object, extra: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> object:
        with _dropped_results.watching() as was_dropped:
            result = self.call(instance, extra, kwargs, is_watched=True)
            if was_dropped():
                raise MisuseError(
                    TypeError(
                        f"{self.name} is async or yields, and a decorator below generate dropped "
                        "what it returned, so its checks did not run. Have the decorator return "
                        "that, or await it. If the test yields values, put them in combine()."
                    )
                )
        return result

    def _call_leading_by_position(
        self, args: tuple[object, ...], extra: tuple[object, ...], kwargs: dict[str, object]
    ) -> object:
        # Mocks are appended to the positional arguments, so they land after these.
        for each in self._parameters[len(args) :]:
            if each.name not in kwargs or each.kind is _Parameter.KEYWORD_ONLY:
                break
            args += (kwargs.pop(each.name),)
        return self.function(*args, *extra, **kwargs)

    def _explain_binding(self, positional: int, kwargs: Mapping[str, object]) -> None:
        """Names the argument at fault, if the TypeError in hand kept the body from starting.

        This is judged after the call, since a decorator may add or take any argument.
        """
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        if any(frame.f_code is code for frame, _ in traceback.walk_tb(sys.exc_info()[2])):
            return
        problems = []
        if not self._takes_any and (surplus := [key for key in kwargs if key not in self.names]):
            problems.append(
                f"{self.name} does not take {', '.join(map(repr, surplus))}, which its "
                "combinations supply.\nAdd it to the signature, or drop it from combine()."
            )
        if not self._in_absl_case and (missing := self.unfilled(kwargs, positional)):
            problems.append(
                f"{self.name} takes {', '.join(map(repr, missing))}, which this combination does "
                "not supply.\nAdd it to combine(), give it a default, or drop it from the "
                "signature."
            )
        if problems:
            raise MisuseError(ValueError("\n".join(problems))) from None
