"""Lets coverage.py, running in the parent, see the lines that run in workers.

They count as run by the test in hand, so tools that ask which test ran a line get the truth.
pytest-testmon would otherwise never run a case again.
"""

import os
import sys
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from coverage import Coverage

_OPTIONS = ("branch", "source", "source_pkgs", "include", "omit")

_own: "Coverage | None" = None


class Settings(NamedTuple):
    """How the parent measures. Its options may be relative to its folder."""

    folder: str
    options: dict[str, object]


def _measuring() -> "Coverage | None":
    module = sys.modules.get("coverage")
    return module.Coverage.current() if module and hasattr(module, "Coverage") else None


def settings() -> Settings | None:
    """In the parent: returns how it is measuring, or None if it is not."""
    if (coverage := _measuring()) is None:
        return None
    return Settings(os.getcwd(), {name: coverage.get_option(f"run:{name}") for name in _OPTIONS})


def start(parents: Settings) -> None:
    global _own
    import coverage

    os.chdir(parents.folder)
    _own = coverage.Coverage(data_file=None, config_file=False, **parents.options)  # type: ignore[arg-type]
    _own.set_option(
        "run:disable_warnings", ["no-data-collected", "module-not-imported", "module-not-measured"]
    )
    _own.start()


class Measured(NamedTuple):
    """What has run, by file: jumps if branches are measured, and otherwise lines."""

    arcs: dict[str, list[tuple[int, int]]]
    lines: dict[str, list[int]]


def measured() -> Measured | None:
    """In a worker: returns its data since the last call."""
    if _own is None:
        return None
    data, found = _own.get_data(), Measured({}, {})
    for file in data.measured_files():
        if arcs := data.arcs(file):
            found.arcs[file] = arcs
        elif lines := data.lines(file):
            found.lines[file] = lines
    data.erase()
    return found


def add(theirs: Measured) -> None:
    """In the parent: adds a worker's data to its own."""
    if coverage := _measuring():
        if theirs.arcs:
            coverage.get_data().add_arcs(theirs.arcs)
        if theirs.lines:
            coverage.get_data().add_lines(theirs.lines)
