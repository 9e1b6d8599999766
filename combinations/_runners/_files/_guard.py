"""Sees, through Python's audit events, each change that a set-up is about to make to a file."""

import contextlib
import filecmp
import functools
import os
import pathlib
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from combinations._run import _fixture_marks
from combinations._runners._files import _claims
from combinations._runners._files._claims import Action, Attempt

__tracebackhide__ = True

_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.truncate", "shutil.rmtree"}
_CACHES = {"__pycache__", ".pytest_cache", ".cache"}
_LOCK_NAME = re.compile(r"(^|[._-])(lock|lck|lockfile)$", re.IGNORECASE)
_MAX_LOCK_BYTES = 256


class Folders(NamedTuple):
    """Where the user's files are.

    Attributes:
        root: The project's folder. It may be inside the system's temporary one.
        temporary: Returns more folders that hold none, even if they are inside that.
    """

    root: pathlib.Path
    temporary: Callable[[], Sequence[str]]

    def is_users(self, path: pathlib.Path) -> bool:
        def is_in(folders: Sequence[str | pathlib.Path]) -> bool:
            return any(path.is_relative_to(os.path.realpath(each)) for each in folders)

        if is_in([*self.temporary(), "/dev", "/proc"]):
            return False
        if is_in([self.root]):  # Which may itself be in a cache.
            path_below = path.relative_to(os.path.realpath(self.root))
        elif is_in([tempfile.gettempdir()]):
            return False
        else:
            path_below = path
        if _CACHES.intersection(path_below.parts):
            return False
        with contextlib.suppress(OSError):
            if not (path.is_file() or path.is_dir()) and path.exists():
                return False
            if path.stat().st_size > _MAX_LOCK_BYTES:  # As poetry.lock is.
                return True
        return not _LOCK_NAME.search(path.name)


class Guard:
    """Checks one set-up and its teardown, wherever `watching` is entered with it.

    Args:
        folders: Where the user's files are.
        subject: What a message calls the set-up.
        name: What it claims its paths as. None if several processes are meant to change them.
        fix: What to do if another has such a claim.
        only_new: If it may change only what it has made itself: why, and what to do.
    """

    def __init__(
        self, folders: Folders, subject: str, name: str | None, fix: str = "", only_new: str = ""
    ) -> None:
        self._folders, self._subject, self._name = folders, subject, name
        self._fix, self._only_new = fix, only_new
        self._made: set[pathlib.Path] = set()
        self._claimed: set[Attempt] = set()
        self._process = os.getpid()
        _install()

    def check(self, event: str, args: tuple[object, ...]) -> None:
        for action, given in _changes(event, args) if os.getpid() == self._process else ():
            if isinstance(given, int):
                continue
            path = pathlib.Path(os.path.realpath(os.fsdecode(given)))
            if not (exists := path.exists()) and action not in ("move", "remove"):
                self._made.add(path)
            if action != "make" and self._folders.is_users(path) and not _is_meant():
                self._check(Attempt(action, path, exists))

    def _check(self, attempt: Attempt) -> None:
        start = f"{self._subject} was about to change {attempt.path}"
        if self._only_new and self._made.isdisjoint([attempt.path, *attempt.path.parents]):
            raise AssertionError(f"{start}, and has not. {self._only_new}")
        if self._name and attempt not in self._claimed:
            if other := _claims.claim(self._name, attempt):
                raise AssertionError(
                    f"{start}, which a set-up has changed in {other}. Doing that twice can "
                    f"destroy the file, so this rank has not. {self._fix}"
                )
            self._claimed.add(attempt)

    def release(self) -> None:
        """Call it after the teardown."""
        if self._name and self._claimed:
            _claims.release(self._name)


def _is_meant() -> bool:
    return _fixture_marks.is_inside_per_worker(sys._getframe())


class _Watched(threading.local):
    guard: Guard | None = None


_watched = _Watched()


def _audit(event: str, args: tuple[object, ...]) -> None:
    if event in _EVENTS and (guard := _watched.guard):
        with watching(None):
            guard.check(event, args)


_install = functools.cache(lambda: sys.addaudithook(_audit))


@contextlib.contextmanager
def watching(guard: Guard | None) -> Iterator[None]:
    """Has a guard, or none, check what this thread does."""
    before, _watched.guard = _watched.guard, guard
    try:
        yield
    finally:
        _watched.guard = before


def _changes(event: str, args: tuple[Any, ...]) -> Iterator[tuple[Action, Any]]:
    """Yields what an event is about to do, and to which path. Appending is left alone."""
    match event, args:
        case "open", (path, _, flags) if flags & os.O_ACCMODE and not flags & os.O_EXCL:
            if flags & os.O_TRUNC or not flags & (os.O_CREAT | os.O_APPEND):
                yield "write", path
        case "os.mkdir", (path, _, -1):
            yield "make", path
        case "os.truncate", (path, _):
            yield "write", path
        case "os.remove" | "shutil.rmtree", (path, -1 | None) | (path,):
            yield "remove", path
        case "os.rename", (source, target, -1, -1):
            yield "move", source
            if not os.path.lexists(target):
                yield "publish", target
            elif not (os.path.isfile(source) and filecmp.cmp(source, target, shallow=False)):
                yield "replace", target
