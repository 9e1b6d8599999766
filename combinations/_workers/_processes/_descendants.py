"""Finds and ends what workers have started, even in a session of its own. Only Linux can."""

import contextlib
import glob
import os
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Makes this process the parent of each descendant whose own parent ends."""
    if sys.platform == "linux":
        import ctypes  # Only the server needs it.

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _children(pid: int) -> list[int]:
    found: list[int] = []
    for path in glob.glob(f"/proc/{pid}/task/*/children"):
        with contextlib.suppress(OSError), open(path) as file:
            found += map(int, file.read().split())
    return found


def kill_tree(pid: int) -> None:
    """Kills a process and all below it."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGSTOP)  # So that it neither starts nor reaps a child meanwhile.
        for child in _children(pid):
            kill_tree(child)
        os.kill(pid, signal.SIGKILL)


def end_orphans() -> None:
    """Kills and reaps the adopted processes. Call it only when no worker is left."""
    spared: set[int] = set()
    while orphans := set(_children(os.getpid())) - spared:
        for pid in orphans:
            # A child in this process group is a helper that a framework's import has started.
            if os.getpgid(pid) == os.getpgrp():
                spared.add(pid)
                continue
            try:
                os.kill(pid, signal.SIGKILL)
            except PermissionError:
                spared.add(pid)
            else:
                os.waitpid(pid, 0)
