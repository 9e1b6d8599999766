"""Runs a test file as the main program, for `python -m strategies.*_compat FILE`."""

import gc
import os
import runpy
import sys
from collections.abc import Callable

from combinations.backend import compat


def run(module: str, flags: str, prepare: Callable[[], None]) -> None:
    """Calls `prepare` once `sys.argv` is the file's own, and then runs the file."""
    usage, argv = f"Usage: python -m {module} FILE [{flags} flags]", sys.argv[1:]
    if argv[:1] in (["-h"], ["--help"]):
        print(usage)
        return
    if not argv or argv[0].startswith("-"):
        sys.exit(f"{usage}\nName the test file first, and put any flags after it.")
    if not os.path.isfile(argv[0]):
        sys.exit(f"{usage}\n{argv[0]!r} is not a file. Give the path of one test file.")
    # Absolute, so that a worker finds it after a test has changed the working folder.
    sys.argv[:] = [os.path.abspath(argv[0]), *argv[1:]]
    # A framework's modules are never garbage, and to search them is a good part of a short run.
    gc.disable()
    prepare()
    gc.freeze()
    gc.enable()
    sys.path.insert(0, os.path.dirname(os.path.realpath(argv[0])))
    compat.set_start_up(module=module)
    runpy.run_path(sys.argv[0], run_name="__main__")
