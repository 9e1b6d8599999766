"""Packs a user's function for a worker, with the mode of the test that asks for it."""

import sys
import unittest
from collections.abc import Callable

from absl import flags

from combinations._run._state import STATE
from combinations._workers._processes import _payload


def check_callable(fn: object) -> None:
    if not callable(fn):
        raise ValueError(f"fn is a {type(fn).__name__}. Pass the function, without calling it.")


def _mode() -> str | None:
    """Returns the running case's mode. Its pytest fixtures run outside that mode."""
    run = STATE.running
    if run is None or not (run.body_reached or isinstance(run.instance, unittest.TestCase)):
        return None
    mode = run.case.row.values.get("mode")
    return mode if isinstance(mode, str) and mode in ("graph", "eager") else None


def pack(
    caller: Callable[..., object], fn: Callable[..., object], *args: object
) -> _payload.Payload:
    """Returns the call `caller(fn, *args, mode)`."""
    # Where the main program defines flags, a worker has to import it to have them.
    modules = ["__main__"] if sys.argv[0] in flags.FLAGS.flags_by_module_dict() else []
    try:
        return _payload.pack((caller, (fn, *args, _mode())), modules)
    except Exception as error:
        raise TypeError(
            f"{getattr(fn, '__name__', 'fn')} cannot be sent to another process: {error}. "
            "Build that object inside the function, and pass it only data."
        ) from error
