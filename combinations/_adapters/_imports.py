"""Finds which packages a test uses, from the names that its module holds and its code."""

import dataclasses
import dis
import functools
import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from combinations._adapters import _frontend

OWN_PACKAGES = frozenset(["combinations", "device", "strategies"])


def package_of(module_name: str) -> str:
    return module_name.partition(".")[0]


def _values(module_name: str) -> list[object]:
    return list(getattr(sys.modules.get(module_name), "__dict__", {}).values())


def _sources(module_names: Iterable[str]) -> Iterator[str]:
    """Yields the name of each module that the given ones hold, or hold a name from."""
    frontend = _frontend.current()
    for module_name in module_names:
        for value in _values(module_name):
            # By type, since `isinstance` and `getattr` would wake lazy proxies.
            kind = type(value)
            if issubclass(kind, types.ModuleType):
                source = vars(value).get("__name__")
            else:
                source = (value if issubclass(kind, type | types.FunctionType) else kind).__module__
            if frontend.is_alias(source, kind):
                yield frontend.package
            if isinstance(source, str):
                yield source


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Imports:
    """The modules that a test's own module, its class and that class's bases come from or hold."""

    modules: frozenset[str]

    @classmethod
    def of(cls, module_name: str, owner: type | None) -> "Imports":
        own = {module_name, owner.__module__} if owner else {module_name}
        bases = [base.__module__ for base in owner.__mro__] if owner else []
        return cls(frozenset([*_sources(own), *bases]))

    @functools.cached_property
    def packages(self) -> frozenset[str]:
        return frozenset(map(package_of, self.modules))

    def through_helpers(self, not_helpers: Iterable[str]) -> frozenset[str]:
        """Returns the packages that those modules import in turn, leaving some packages unread."""
        ignored = {*OWN_PACKAGES, *sys.stdlib_module_names, *not_helpers}
        helpers = [name for name in self.modules if package_of(name) not in ignored]
        return frozenset(map(package_of, _sources(helpers)))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _code_of(function: Any) -> Iterator[types.CodeType]:
    if code := getattr(inspect.unwrap(function), "__code__", None):
        yield from _nested(code)


def imports_inside(function: object, package: str) -> bool:
    """Returns whether a function's own body imports a package."""
    return any(
        step.opname == "IMPORT_NAME" and package_of(step.argval) == package
        for code in _code_of(function)
        if package in map(package_of, code.co_names)
        for step in dis.get_instructions(code)
    )
