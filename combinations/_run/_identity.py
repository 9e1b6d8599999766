"""Tells a test which of its processes it is in."""

import sys

from combinations._adapters import _launcher, _task
from combinations._run import _stacks
from combinations._run._state import STATE


def process_index() -> int:
    """Returns this process's rank among those that run the case: 0 if it runs alone.

    It is the same number as the framework's own rank:

        if process_index() == 0:
            write_checkpoint(shared_tempdir())
    """
    return _place()[0]


def process_count() -> int:
    """Returns how many processes run the case. Parameter servers are not counted."""
    return _place()[1]


def _place() -> tuple[int, int]:
    if STATE.launched_count and _is_importing():
        return 0, STATE.launched_count  # So that `topology(process_count())` is rank 0's here too.
    if own := _task.current():
        return own.rank, own.worker_count
    # Each of a launcher's ranks runs a case that needs no workers alone.
    launch = None if STATE.running else _launcher.current()
    return (launch.rank, launch.count) if launch else (0, 1)


def _is_importing() -> bool:
    """In a worker, returns whether the caller is a module's top level."""
    for frame in _stacks.walk(sys._getframe()):
        if _stacks.module_of(frame).startswith("combinations._workers."):
            break
        if frame.f_code.co_name == "<module>":
            return True
    return False
