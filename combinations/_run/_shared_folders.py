"""Gives the processes of a case one folder to share, which nothing leaves behind."""

import atexit
import contextlib
import os

from combinations._run import _turns
from combinations._run._state import STATE

# It waits for this process to end, however that happens. A worker may write for a moment longer.
_JANITOR = 'trap "" HUP INT TERM; read _; rm -rf -- "$0"; sleep 1; rm -rf -- "$0"'

_root: str | None = None


def shared_tempdir() -> str:
    """Returns the path of a folder that all the processes of a case share.

    It starts empty, and is removed when the case ends. Functions that the case runs in other
    processes get the same one. Outside a case it lasts until the program ends.

    Raises:
        RuntimeError: Under a launcher whose ranks have no disk in common.
    """
    folder = path()
    parent = os.path.dirname(folder)
    if parent != _root and not os.path.isdir(parent):
        raise RuntimeError(
            "shared_tempdir() needs a disk that all ranks share, and this one cannot see rank 0's "
            f"{parent}. Set TMPDIR to a folder that every machine has mounted at the same path."
        )
    os.makedirs(folder, mode=0o700, exist_ok=True)
    _turns.turn_on()
    return folder


def path() -> str:
    """Returns the path of `shared_tempdir()`, without making the folder."""
    if STATE.inherited_folder:
        return STATE.inherited_folder
    run = STATE.running
    if run is None:
        return STATE.folder_of_launch or os.path.join(_own_root(), "run")
    if run.shared_folder is None:
        run.shared_folder = os.path.join(_own_root(), os.urandom(8).hex())
    return run.shared_folder


def remove(folder: str) -> None:
    if os.path.exists(folder):
        import shutil  # Slow to import, and seldom needed.

        shutil.rmtree(folder, ignore_errors=True)


def _own_root() -> str:
    global _root
    if _root is None:
        import tempfile  # Slow to import, and seldom needed.

        _root = tempfile.mkdtemp(prefix="shared-")
        _remove_at_the_end(_root)
    return _root


def _remove_at_the_end(root: str) -> None:
    import subprocess

    exits, creator = contextlib.ExitStack(), os.getpid()
    if os.name == "posix":
        janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, root],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        exits.callback(exits.enter_context(janitor).kill)
    exits.callback(remove, root)
    atexit.register(lambda: exits.close() if os.getpid() == creator else None)  # Not in a fork.
