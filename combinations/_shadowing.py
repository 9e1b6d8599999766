"""Notices a user's module that has the name of one of this library's packages."""

import importlib.util
import os

# A module that only our package of that name has.
_SIGNS = {"device": "device_spec.py", "strategies": "strategy_combinations.py"}


def explain(package: str) -> str | None:
    """Returns what hides `package` and what to do about it, or None if nothing does."""
    spec = importlib.util.find_spec(package) if package in _SIGNS else None
    if spec is None:
        return None
    folders = list(spec.submodule_search_locations or ())
    if any(os.path.exists(os.path.join(folder, _SIGNS[package])) for folder in folders):
        return None
    return (
        f"{spec.origin or folders[0]} hides the '{package}' package of strategy-combinations. "
        "Rename it, or move it into a package of your own."
    )


def check(package: str) -> None:
    if message := explain(package):
        raise ImportError(message)
