"""Lets several processes run one fixture on the same files."""

import contextlib
import functools
import os
import pathlib
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

from combinations._adapters import _task
from combinations._run._clock import Clock

_open = open  # A fixture may patch it.
_EXCUSED = {
    "mkdir": FileExistsError,
    "symlink": FileExistsError,
    "remove": FileNotFoundError,
    "unlink": FileNotFoundError,
    "rmdir": FileNotFoundError,
}
# These make a folder of a new name, and learn from the error that a name is taken.
_NAME_PICKERS = ("tempfile", "_pytest.pathlib")
_MAX_SNAPSHOT_BYTES = 64 << 20
# The worker whose turn it is may be waiting for this one, in a collective.
_TURN_SECONDS = 2.0


# The contents of some files.
Snapshot = dict[pathlib.Path, bytes]


def snapshot(folder: pathlib.Path | None, others: Collection[str] = ()) -> Snapshot:
    """Returns as many of a folder's files, and of these others, as fit in the limit."""
    files, room = {}, _MAX_SNAPSHOT_BYTES
    for path in [*(folder.rglob("*") if folder else ()), *map(pathlib.Path, others)]:
        with contextlib.suppress(OSError):
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= room:
                files[path] = _read(path) or b""
                room -= len(files[path])
    return files


@contextlib.contextmanager
def keeping(kept: Snapshot | None) -> Iterator[None]:
    """Inside, workers take turns. Each then puts back the files that it has written over."""
    if not kept:
        yield
        return
    with _turn():
        before = {path: _read(path) for path in kept}
        try:
            yield
        finally:
            for path, data in kept.items():
                if _read(path) not in (before[path], data):
                    _write(path, data)


@contextlib.contextmanager
def keeping_for_others(folder: pathlib.Path | None, others: Collection[str]) -> Iterator[None]:
    """Inside, workers take turns. Each then puts back the files that it has removed."""
    if folder is None and not others:
        yield
        return
    with contextlib.ExitStack() as turn:
        turn.enter_context(_turn())
        if not (kept := snapshot(folder, others)):
            turn.close()
        try:
            yield
        finally:
            for path, data in kept.items():
                if not os.path.lexists(path):
                    _write(path, data)


def _read(path: pathlib.Path) -> bytes | None:
    try:
        with _open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def _write(path: pathlib.Path, data: bytes) -> None:
    """Never leaves the file empty on the way, since a peer may be reading it."""
    with contextlib.suppress(OSError):
        os.makedirs(path.parent, exist_ok=True)
        with _open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(data)
            file.truncate()


@contextlib.contextmanager
def _turn() -> Iterator[None]:
    import fcntl  # Windows has none, and no workers.

    own = _task.current()
    assert own is not None
    descriptor = os.open(os.path.join(own.folder, "fixture-turn"), os.O_RDWR | os.O_CREAT, 0o600)
    deadline = Clock.monotonic() + _TURN_SECONDS
    try:
        while Clock.monotonic() < deadline:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                Clock.sleep(0.002)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def tolerating() -> Iterator[None]:
    """Inside, to make a folder that exists or to remove a file that is gone is no error.

    The main process and each worker make, and later remove, what a repeated fixture does.
    """
    is_on = True

    def tolerant(function: Callable[..., None], excused: type[OSError]) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> None:
            try:
                function(*args, **kwargs)
            except excused:
                if not is_on or _is_picking_a_name():
                    raise

        return call

    real = {name: getattr(os, name) for name in _EXCUSED}
    replacements = {name: tolerant(real[name], error) for name, error in _EXCUSED.items()}
    vars(os).update(replacements)
    # Python 3.10's pathlib has its own references to these functions, in this object's class.
    in_pathlib = getattr(getattr(pathlib, "_normal_accessor", None), "__dict__", {})
    outer = dict(in_pathlib)
    in_pathlib.update(replacements)
    try:
        yield
    finally:
        in_pathlib.clear()
        in_pathlib.update(outer)
        is_on = False  # A patch that the fixture has made stays, and later restores a replacement.
        vars(os).update({n: real[n] for n in real if getattr(os, n) is replacements[n]})


def _is_picking_a_name() -> bool:
    """Returns whether the caller relies on the error, as `mkdtemp` and `mktemp` do."""
    callers = (sys._getframe(depth).f_globals.get("__name__") for depth in (2, 3))
    return any(name in _NAME_PICKERS for name in callers)
