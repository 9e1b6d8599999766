"""Sees, through Python's audit events, each change that a set-up is about to make to a file."""

import contextlib
import filecmp
import functools
import os
import pathlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from combinations._adapters import _task
from combinations._run import _fixture_marks
from combinations._runners._files import _claims
from combinations._runners._files._claims import Action, Attempt
from combinations._runners._files._folders import Folders

__tracebackhide__ = True

_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.truncate", "shutil.rmtree"}
_Given = str | bytes | os.PathLike[str]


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
        self.in_teardown = False
        self._made: set[pathlib.Path] = set()
        self._read: set[pathlib.Path] = set()
        self._claimed: set[Attempt] = set()
        self._process = os.getpid()
        _install()

    def note_read(self, given: _Given) -> None:
        """A set-up that reads a file may be saving it, for its teardown to put back."""
        if self._name and not self.in_teardown and _task.current():
            self._read.add(path := _resolved(given))
            _watched.read_names.update([_name_of(given), path.name])
            _watched.readers.add(self)

    def keep_if_read(self, path: pathlib.Path, in_teardown: bool) -> None:
        """Call it before anything changes a path, be it another fixture or the test's body."""
        if path in self._read and os.getpid() == self._process and self._folders.is_users(path):
            self._claim(Attempt("keep", path, True, in_teardown))

    def check(self, action: Action, path: pathlib.Path) -> None:
        if not (exists := path.exists()) and action not in ("move", "remove"):
            self._made.add(path)
        if action in ("make", "append") or os.getpid() != self._process:
            return
        if not self._folders.is_users(path) or _is_meant():
            return
        if self._only_new and exists and self._made.isdisjoint([path, *path.parents]):
            raise AssertionError(f"{self._about_to_change(path)}, and has not. {self._only_new}")
        if action == "remove" and not self.in_teardown and self._has_read(path):
            action = "move"  # What was saved must be put back, which only one can do.
        self._claim(Attempt(action, path, exists, self.in_teardown))

    def _has_read(self, path: pathlib.Path) -> bool:
        if path.is_dir():
            return any(each.is_relative_to(path) for each in self._read)
        return path in self._read and path.exists()

    def _about_to_change(self, path: pathlib.Path) -> str:
        return f"{self._subject} was about to change {path}"

    def _claim(self, attempt: Attempt) -> None:
        if self._name and attempt not in self._claimed:
            if other := _claims.claim(self._name, attempt):
                raise AssertionError(
                    f"{self._about_to_change(attempt.path)}, which a set-up has changed in {other}."
                    f" Doing that twice can destroy the file, so this rank has not. {self._fix}"
                )
            self._claimed.add(attempt)

    def release(self) -> None:
        """Call it after the teardown."""
        _watched.readers.discard(self)
        if not _watched.readers:
            _watched.read_names.clear()
        if self._name and self._claimed:
            _claims.release(self._name)


def _is_meant() -> bool:
    return _fixture_marks.is_inside_per_worker(sys._getframe())


class _Watched(threading.local):
    def __init__(self) -> None:
        self.guard: Guard | None = None
        self.readers: set[Guard] = set()
        self.read_names: set[str] = set()


_watched = _Watched()


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not ((guard := _watched.guard) or _watched.readers):
        return
    if isinstance(args[0], int):  # A descriptor, which was seen as it was opened.
        return
    names = (_name_of(each) for each in args[:2] if isinstance(each, str | bytes | os.PathLike))
    if not guard and _watched.read_names.isdisjoint(names):
        return  # So a test's body pays little, and its mocks of `os` see no call of ours.
    with watching(None):
        # `os.open` has no mode, and its path may be relative to any folder.
        if guard and event == "open" and args[1] and args[2] & os.O_ACCMODE != os.O_WRONLY:
            guard.note_read(args[0])
        for action, given in _changes(event, args):
            path = _resolved(given)
            for reader in list(_watched.readers):
                reader.keep_if_read(path, bool(guard and guard.in_teardown))
            if guard:
                guard.check(action, path)


def _name_of(path: _Given) -> str:
    return os.fsdecode(path).rpartition("/")[2]


def _resolved(path: _Given) -> pathlib.Path:
    return pathlib.Path(os.path.realpath(os.fsdecode(path)))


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
    """Yields what an event is about to do, and to which path."""
    match event, args:
        # `tempfile` names a folder to open a new file in it.
        case "open", (path, _, flags) if flags & os.O_ACCMODE and not os.path.isdir(path):
            if flags & os.O_EXCL:
                yield "make", path
            elif flags & os.O_TRUNC or not flags & (os.O_CREAT | os.O_APPEND):
                yield "write", path
            else:
                yield "append", path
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
