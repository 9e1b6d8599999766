"""Tells a test which of its processes it is in, and gives them one folder to share."""

import atexit
import contextlib
import functools
import os
import sys
from typing import Any

from combinations._adapters import _launcher, _task
from combinations._run import _stacks
from combinations._run._state import STATE


def process_index() -> int:
    """Returns this process's rank among those that run the case: 0 if it runs alone.

    It is the same number as the framework's own rank:

        if process_index() == 0:
            write_checkpoint(shared_tempdir())
    """
    STATE.identity_requests += 1
    return _place()[0]


def process_count() -> int:
    """Returns how many processes run the case. Parameter servers are not counted."""
    STATE.identity_requests += 1
    return _place()[1]


def _place() -> tuple[int, int]:
    if STATE.launched_count and _is_importing():
        return 0, STATE.launched_count  # So that `topology(process_count())` is rank 0's here too.
    if own := own_task():
        return own.rank, own.worker_count
    launch = _launch_of_caller()
    return (launch.rank, launch.count) if launch else (0, 1)


def _is_importing() -> bool:
    """In a worker, returns whether the caller is a module's top level."""
    for frame in _stacks.walk(sys._getframe()):
        if _stacks.module_of(frame).startswith("combinations._workers."):
            break
        if frame.f_code.co_name == "<module>":
            return True
    return False


def _launch_of_caller() -> _launcher.Launch | None:
    """Returns None in a case that has not joined the launcher's ranks: each runs that alone."""
    run = STATE.running
    return _launcher.current() if run is None or run.joins else None


def launched_rank() -> int:
    """Returns this process's rank among a launcher's, or 0."""
    launch = _launcher.current()
    return launch.rank if launch else 0


def launched_peers() -> Any:
    """Returns the running case's `peers`, if it is in a cluster of a launcher's ranks."""
    peers = STATE.running.peers if STATE.running and _task.current() is None else None
    return peers if peers and peers.task else None


def own_task() -> _task.Task | None:
    """Returns this process's task, as a worker or as a launcher's rank."""
    peers = launched_peers()
    return peers.task if peers else _task.current()


def shared_tempdir() -> str:
    """Returns the path of a folder that all the processes of a case share.

    It starts empty, and is removed when the case ends. Functions that the case runs in other
    processes get the same one. Outside a case it lasts until the program ends.

    Raises:
        RuntimeError: Under a launcher whose ranks have no disk in common.
    """
    if (launch := _launch_of_caller()) and launch.count > 1:
        _check_ranks_share_disk()
    path = shared_path()
    os.makedirs(path, mode=0o700, exist_ok=True)
    return path


def _check_ranks_share_disk() -> None:
    if STATE.job is None:
        raise RuntimeError(
            "shared_tempdir() was called before the launcher's ranks had met. "
            "Call it in a case that joins them."
        )
    if apart := STATE.job.ranks_without_folder:
        raise RuntimeError(
            f"shared_tempdir() needs a disk that all ranks share, and rank {apart[0]} cannot see "
            f"rank 0's {os.path.dirname(STATE.job.folder)}. Set TMPDIR to a folder that every "
            "machine has mounted at the same path."
        )


def shared_path() -> str:
    """Returns the path of `shared_tempdir()`, without making the folder."""
    if STATE.inherited_folder:
        return STATE.inherited_folder
    run = STATE.running
    if run is None:
        return os.path.join(STATE.job.folder, "run") if STATE.job else _path_of_program()
    if run.joins and run.peers and run.peers.folder:
        return str(run.peers.folder)
    if run.shared_folder is None:
        run.shared_folder = _new_path()
    return run.shared_folder


def remove(path: str, creator: int | None = None) -> None:
    """Removes a shared folder, unless this is a fork of the process `creator`."""
    if creator in (None, os.getpid()) and os.path.exists(path):
        import shutil  # Slow to import, and seldom needed.

        with contextlib.suppress(OSError):
            shutil.rmtree(path)


def _new_path() -> str:
    import tempfile  # Slow to import, and seldom needed.

    return os.path.join(tempfile.gettempdir(), f"shared-{os.urandom(8).hex()}")


@functools.cache
def _path_of_program() -> str:
    path = _new_path()
    atexit.register(remove, path, os.getpid())
    return path
