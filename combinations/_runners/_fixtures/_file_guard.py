"""Stops a fixture from overwriting or moving one file in two processes, which can destroy it.

Python's audit events show each attempt before it is made. The process then asks the main process
for a claim on the path, which it keeps until the fixture has been torn down.

The main process leaves out most of a worker case's fixtures. One of those might have kept a later
one from the user's files, as by changing the folder. So that later one may change only new files.
"""

import contextlib
import filecmp
import functools
import os
import pathlib
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import pytest

from combinations._matrix import _words
from combinations._run import _fixture_marks, _pytest_internals
from combinations._run._pytest_internals import FixtureDef
from combinations._runners._fixtures import _once
from combinations._workers._processes import _parent
from combinations._workers._processes._process import Asker, Process

__tracebackhide__ = True

# To "publish" is to rename a file to a new name, as a cache does. To "replace" is to rename it
# over one with other contents.
_Action = Literal["make", "write", "move", "remove", "publish", "replace"]

_CACHES = {"__pycache__", ".pytest_cache"}
_LOCK_NAME = re.compile(r"(^|[._-])(lock|lck|lockfile)$", re.IGNORECASE)
_MAX_LOCK_BYTES = 256
_MAX_KEPT_BYTES = 16 << 20


class _Attempt(NamedTuple):
    action: _Action
    path: pathlib.Path
    exists: bool


class _Claims:
    """The paths that one fixture has changed in one process. `worker` is None for the main one."""

    def __init__(self, worker: Process | None) -> None:
        self.worker = worker
        self.actions: dict[pathlib.Path, set[_Action]] = {}
        self._users_files: set[pathlib.Path] = set()
        self._originals: dict[pathlib.Path, bytes] = {}

    def add(self, attempt: _Attempt) -> None:
        if attempt.exists and attempt.path not in self.actions:
            self._users_files.add(attempt.path)
            self._keep_original(attempt.path)
        self.actions.setdefault(attempt.path, set()).add(attempt.action)

    def _keep_original(self, path: pathlib.Path) -> None:
        task = self.worker and self.worker.task
        is_here = task and not (task.is_launched and task.node and task.node.number)
        with contextlib.suppress(OSError):
            if is_here and path.stat().st_size <= _MAX_KEPT_BYTES:
                self._originals[path] = path.read_bytes()

    def put_back(self) -> None:
        """For a worker that was killed before its teardown, as by Ctrl-C or a timeout."""
        while self._originals:
            path, contents = self._originals.popitem()
            with contextlib.suppress(OSError):
                path.write_bytes(contents)
                self._users_files.remove(path)

    def forbids(self, attempt: _Attempt) -> bool:
        paths = [attempt.path, *attempt.path.parents]
        if attempt.action in ("move", "remove") and attempt.path.is_dir():
            paths += [each for each in self.actions if each.is_relative_to(attempt.path)]
        if self.worker and self.worker.has_ended:  # Nothing has put these back.
            paths = [each for each in paths if each in self._users_files]
        done = {action for each in paths for action in self.actions.get(each, ())}
        return bool(done) and done | {attempt.action} not in ({"remove"}, {"publish"})


# In the main process: the claims of fixtures that are set up.
_held: dict[tuple[str, Process | None], _Claims] = {}


class FileClaims:
    """The main process's service. It also remembers the teardowns of the request in hand."""

    def __init__(self) -> None:
        self._released: list[_Claims] = []

    def claim(self, asker: Asker, fixture: str, attempt: _Attempt) -> None:
        asker.answer(self.grant(asker.worker, fixture, attempt))

    def grant(self, worker: Process | None, fixture: str, attempt: _Attempt) -> str:
        """Returns "", or who has the path."""
        others = [*_held.values(), *self._released]
        if attempt.action == "replace" and any(
            "publish" in c.actions.get(attempt.path, ()) for c in others
        ):
            attempt = attempt._replace(action="publish")  # Two have filled a cache at once.
        for other in others:
            if other.worker is not worker and other.forbids(attempt):
                return _describe(other.worker)
        if worker and (fixture, worker) not in _held:
            worker.must_tear_down = True
            worker.on_close.append(functools.partial(_put_back, fixture, worker))
        _held.setdefault((fixture, worker), _Claims(worker)).add(attempt)
        return ""

    def release(self, asker: Asker, fixture: str) -> None:
        self._released += filter(None, [_held.pop((fixture, asker.worker), None)])
        asker.worker.must_tear_down = any(worker is asker.worker for _, worker in _held)


def _put_back(fixture: str, worker: Process) -> None:
    if claims := _held.get((fixture, worker)):
        claims.put_back()


def _describe(worker: Process | None) -> str:
    if worker is None:
        return "the main process, for a test that runs there"
    return (
        "a worker that was killed before it could undo that" if worker.has_ended else "another rank"
    )


class _Watched(threading.local):
    on_event: Callable[[str, tuple[Any, ...]], None] | None = None


_watched = _Watched()
_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.truncate", "shutil.rmtree"}


def _audit(event: str, args: tuple[object, ...]) -> None:
    if event in _EVENTS and (on_event := _watched.on_event):
        with _watching(None):
            on_event(event, args)


_install = functools.cache(lambda: sys.addaudithook(_audit))


@contextlib.contextmanager
def _watching(on_event: Callable[[str, tuple[object, ...]], None] | None) -> Iterator[None]:
    before, _watched.on_event = _watched.on_event, on_event
    try:
        yield
    finally:
        _watched.on_event = before


def _changes(event: str, args: tuple[Any, ...]) -> Iterator[tuple[_Action, Any]]:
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


class FileGuard:
    """The plugin, in the main process and in each rank.

    Args:
        root: The project's folder.
        temporary: Folders that hold none of the user's files, even if they are inside that.
    """

    def __init__(self, root: pathlib.Path, temporary: Callable[[], Sequence[str]]) -> None:
        self._root, self._temporary = root.resolve(), temporary
        self._claimed: dict[FixtureDef, set[_Attempt]] = {}
        self._process = os.getpid()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: FixtureDef) -> Generator[None, object, object]:
        left_out = _once.left_out_before(fixturedef)
        if _pytest_internals.is_built_in(fixturedef) or (_is_meant(fixturedef) and not left_out):
            with _watching(None):
                return (yield)
        _install()
        on_event = functools.partial(self._check, fixturedef, left_out, set())
        try:
            with _watching(on_event):
                return (yield)
        finally:
            _pytest_internals.wrap_finalizers(fixturedef, _watching(on_event))

    def _check(
        self,
        fixture: FixtureDef,
        left_out: Sequence[str],
        made: set[pathlib.Path],
        event: str,
        args: tuple[object, ...],
    ) -> None:
        for action, given in _changes(event, args) if os.getpid() == self._process else ():
            if isinstance(given, int) or not self._is_users(path := _resolved(given)):
                continue
            attempt = _Attempt(action, path, path.exists())
            if not attempt.exists:
                made.add(path)
            if action == "make":
                continue
            if left_out and made.isdisjoint([path, *path.parents]):
                pytest.fail(_without_its_sandbox(fixture, path, left_out))
            if not _is_meant(fixture):
                self._claim(fixture, attempt)

    def _claim(self, fixture: FixtureDef, attempt: _Attempt) -> None:
        claimed = self._claimed.setdefault(fixture, set())
        if attempt not in claimed and (other := _holder(_name_of(fixture), attempt)):
            pytest.fail(
                f"The fixture {fixture.argname!r} was about to change {attempt.path}, which a "
                f"fixture has changed in {other}. Doing that twice can destroy the file, so "
                "this rank has not. Mark the fixture with @combinations.once, or with "
                "@combinations.per_worker if each rank is meant to."
            )
        claimed.add(attempt)

    def _is_users(self, path: pathlib.Path) -> bool:
        def is_in(folders: Sequence[str]) -> bool:
            return any(path.is_relative_to(os.path.realpath(each)) for each in folders)

        if _CACHES.intersection(path.parts) or is_in([*self._temporary(), "/dev", "/proc"]):
            return False
        if is_in([tempfile.gettempdir()]) and not path.is_relative_to(self._root):
            return False
        with contextlib.suppress(OSError):
            if not (path.is_file() or path.is_dir()) and path.exists():
                return False
            if path.stat().st_size > _MAX_LOCK_BYTES:  # As poetry.lock is.
                return True
        return not _LOCK_NAME.search(path.name)

    def pytest_fixture_post_finalizer(self, fixturedef: FixtureDef) -> None:
        if self._claimed.pop(fixturedef, None):
            _parent.tell(FileClaims, "release", _name_of(fixturedef))
            _held.pop((_name_of(fixturedef), None), None)


def _resolved(path: str | bytes | os.PathLike[str]) -> pathlib.Path:
    return pathlib.Path(os.path.realpath(os.fsdecode(path)))


def _name_of(fixture: FixtureDef) -> str:
    return f"{fixture.func.__module__}.{fixture.argname}"


def _is_meant(fixture: FixtureDef) -> bool:
    return bool(_fixture_marks.place_of(fixture.func)) or _pytest_internals.is_xunit(fixture)


def _without_its_sandbox(fixture: FixtureDef, path: pathlib.Path, left_out: Sequence[str]) -> str:
    names = _words.listed(list(map(repr, left_out)))
    return (
        f"The fixture {fixture.argname!r} was about to change {path}, and has not. It runs in the "
        f"main process, without {names}, which the test sets up first and which may be meant to "
        f"keep it from that file. If so, have it ask for {names}. If not, have the test ask for "
        "it first."
    )


def _holder(fixture: str, attempt: _Attempt) -> str:
    """Claims a path. Returns "", or who has it already."""
    if _parent.is_connected():
        return str(_parent.ask(FileClaims, "claim", fixture, attempt).get())
    return FileClaims().grant(None, fixture, attempt)
