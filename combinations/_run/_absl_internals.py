"""All that depends on how absl builds the cases of a `parameterized` test.

Such a case is a closure that takes only `self`, and calls the test with its own arguments. When
`generate` is on the class, it must add more. The only way in is to rebuild that closure.
"""

import types
from collections.abc import Callable, Mapping
from typing import Any

from absl import flags

from combinations._adapters._private_names import require_names

__tracebackhide__ = True

# The attribute in which a case keeps the text of its arguments.
ARGUMENTS_TEXT = "__x_params_repr__"


_NEEDS = {
    "classes": "absl.testing.parameterized:_update_class_dict_for_param_test_case"
    "(__x_{use_name,params_repr}__)",
    "workers": "absl.flags:FlagValues.__init__(__flags)",
}


def check(purpose: str) -> None:
    require_names("This absl-py", purpose, _NEEDS[purpose])


def is_case(function: object) -> bool:
    """Returns whether absl's `parameterized` made this function."""
    return getattr(function, "__globals__", {}).get("__name__") == "absl.testing.parameterized"


def is_named_case(function: object) -> bool:
    """Returns whether `named_parameters` made this function, or one that it wraps."""
    return bool(getattr(function, "__x_use_name__", False))


def with_keywords(case: Any, kwargs: Mapping[str, Any]) -> Any:
    """Returns a case that also passes `kwargs`. One that it has already is a TypeError."""
    return _rebuilt(case, lambda test: lambda *args, **own: test(*args, **own, **kwargs))


def unfilled(case: object, names: list[str]) -> list[str]:
    """Returns `self`, and those of the test's other parameters that the case does not fill."""
    probe = _rebuilt(case, lambda _: lambda *args, **own: (len(args), own))
    count, filled = probe(None)
    return names[:1] + [name for name in names[count:] if name not in filled]


def _rebuilt(function: Any, wrap: Callable[[Any], Any]) -> Any:
    """Returns a copy of a case that calls `wrap(test)` in place of its test."""
    if not is_case(function):
        return wrap(function)
    wrapped = function.__wrapped__
    closure = tuple(
        types.CellType(_rebuilt(wrapped, wrap)) if cell.cell_contents is wrapped else cell
        for cell in function.__closure__
    )
    return types.FunctionType(function.__code__, function.__globals__, closure=closure)


def flags_by_name() -> dict[str, Any]:
    """Returns every flag. The public way, a lookup for each, is slow enough to show in a case."""
    check("workers")
    by_name: dict[str, Any] = vars(flags.FLAGS)["__flags"]
    return by_name
