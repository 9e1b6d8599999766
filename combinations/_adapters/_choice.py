"""Decides which backend a test gets.

In order: a backend fixture in the combination, the `backend` option, the framework that the
test's module imports, that of the `Frontend` if it imports that, NumPy. What merely sits in
`sys.modules` never decides, since a verdict must not depend on which other files were collected.
"""

import functools
import sys
import warnings
from collections.abc import Iterable, Mapping

from combinations import _options
from combinations._adapters import _frontend, _registry
from combinations._adapters._imports import OWN_PACKAGES, Imports, package_of
from combinations._matrix import _values

# The backend of each top-level package that gives a framework away.
_FRAMEWORKS = {
    "tensorflow": "tensorflow",
    "tf_keras": "tensorflow",
    "jax": "jax",
    "jaxlib": "jax",
    "torch": "torch",
}

_warned = False


def frameworks_among(packages: Iterable[str]) -> list[str]:
    return sorted({_FRAMEWORKS[package] for package in packages if package in _FRAMEWORKS})


def imports_package(imports: Imports, package: str) -> bool:
    """Returns whether a test imports a package, itself or through its helpers."""
    return package in imports.packages or package in imports.through_helpers(_FRAMEWORKS)


def imported_frameworks(module_name: str, owner: type | None) -> list[str]:
    """Returns the frameworks that a test imports itself, or else through helpers or a frontend."""
    imports = Imports.of(module_name, owner)
    if own := frameworks_among(imports.packages):
        return own
    frontend = _frontend.current()
    of_frontend = frontend.backend_name()
    if of_frontend and frontend.package in imports.packages:
        return [of_frontend]
    of_helpers = imports.through_helpers([frontend.package] if of_frontend else [])
    if of_frontend and frontend.package in of_helpers and not frameworks_among(of_helpers):
        return [of_frontend]
    return frameworks_among(of_helpers)


# By the time that a test runs, its module has been imported in full.
_frameworks_of_test = functools.lru_cache(maxsize=1024)(imported_frameworks)


def named_by(values: Mapping[str, object]) -> str | None:
    """Returns the backend that a combination or the option names, if either does."""
    names = {value.name for value in values.values() if type(value) is _values.NamedBackend}
    if len(names) > 1:
        raise ValueError(
            f"This combination holds the backend fixtures {' and '.join(sorted(names))}, but a "
            "case runs on one backend. Put them in one list, under one key."
        )
    return names.pop() if names else _options.BACKEND.value()


def _infer(frameworks: list[str], module_name: str) -> str:
    global _warned
    if len(frameworks) > 1:
        raise ValueError(
            f"{module_name} imports {' and '.join(frameworks)}, so its backend is ambiguous. "
            f"Add backend=strategy_combinations.{frameworks[0]}_backend to combine(), or set "
            f"{_options.BACKEND.variable}."
        )
    if frameworks:
        return frameworks[0]
    if not _warned and (loaded := frameworks_among(_FRAMEWORKS.keys() & sys.modules.keys())):
        _warned = True
        warnings.warn(
            f"{module_name} imports no framework, so it runs on the numpy backend, though this "
            f"process has loaded {' and '.join(loaded)}. A NumPy strategy does not distribute a "
            f"framework's models. Set {_options.BACKEND.variable} to say which backend you mean.",
            stacklevel=2,
        )
    return "numpy"


def for_test(values: Mapping[str, object], module_name: str, owner: type | None) -> str:
    """Returns the backend of a test that is defined in `module_name`, on the class `owner`."""
    return named_by(values) or _infer(_frameworks_of_test(module_name, owner), module_name)


def if_evident(values: Mapping[str, object], module_name: str, owner: type | None) -> str | None:
    """Returns the backend of a test that may need none, if that takes no error or warning."""
    frameworks = imported_frameworks(module_name, owner)
    if _FRAMEWORKS.keys().isdisjoint(sys.modules) and _registry.is_registered("numpy"):
        frameworks = ["numpy"]
    return named_by(values) or (frameworks[0] if len(frameworks) == 1 else None)


def for_caller() -> str:
    """Returns the backend of the nearest module on the stack that is not this library's."""
    frame = sys._getframe()
    while frame.f_back and package_of(frame.f_globals.get("__name__", "")) in OWN_PACKAGES:
        frame = frame.f_back
    module_name = frame.f_globals.get("__name__", "")
    return named_by({}) or _infer(imported_frameworks(module_name, None), module_name)
