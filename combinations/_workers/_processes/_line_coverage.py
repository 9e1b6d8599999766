"""Lets coverage.py, running in the parent, see the lines that run in workers."""

import os
import sys
from typing import Any

_OPTIONS = ("branch", "source", "source_pkgs", "include", "omit")

_own: Any = None


def _measuring() -> Any:
    module = sys.modules.get("coverage")
    return module.Coverage.current() if module and hasattr(module, "Coverage") else None


def settings() -> dict[str, Any] | None:
    """In the parent: returns how it is measuring, or None if it is not."""
    coverage = _measuring()
    if coverage is None:
        return None
    return {
        "folder": os.getcwd(),
        **{name: coverage.get_option(f"run:{name}") for name in _OPTIONS},
    }


def start(parent_settings: dict[str, Any]) -> None:
    global _own
    import coverage

    os.chdir(parent_settings.pop("folder"))  # The other settings may be relative to it.
    _own = coverage.Coverage(data_file=None, config_file=False, **parent_settings)
    _own.set_option(
        "run:disable_warnings", ["no-data-collected", "module-not-imported", "module-not-measured"]
    )
    _own.start()


def measured() -> bytes | None:
    """In a worker: returns its data so far."""
    return _own and _own.get_data().dumps()  # type: ignore[no-any-return]


def add(data: bytes) -> None:
    """In the parent: adds a worker's data to its own."""
    if coverage := _measuring():
        theirs = sys.modules["coverage"].CoverageData(no_disk=True)
        theirs.loads(data)
        coverage.get_data().update(theirs)
        if hasattr(theirs, "close"):  # Since coverage.py 7.10.
            theirs.close(force=True)
