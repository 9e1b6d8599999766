"""Which process has changed which of the user's files. The main process keeps this for all."""

import functools
import pathlib
from typing import Literal, NamedTuple

from combinations._runners._files import _originals
from combinations._workers._processes import _parent
from combinations._workers._processes._process import Asker, Process

# To "publish" is to rename a file to a new name, as a cache does. To "replace" is to rename it
# over one with other contents. To "keep" claims nothing: it only has the original copied.
Action = Literal["make", "append", "write", "move", "remove", "publish", "replace", "keep"]


class Attempt(NamedTuple):
    action: Action
    path: pathlib.Path
    exists: bool
    in_teardown: bool


class _Claims:
    """The paths that one set-up has changed in one process. `worker` is None for the main one."""

    def __init__(self, worker: Process | None) -> None:
        self.worker = worker
        self.actions: dict[pathlib.Path, set[Action]] = {}
        self._users_files: set[pathlib.Path] = set()

    def add(self, attempt: Attempt) -> None:
        task = self.worker and self.worker.task
        if task and not (task.is_launched and task.node and task.node.number):
            _originals.keep(attempt.path, self, may_be_changed=attempt.in_teardown)
        if attempt.action != "keep":
            if attempt.exists and attempt.path not in self.actions:
                self._users_files.add(attempt.path)
            self.actions.setdefault(attempt.path, set()).add(attempt.action)

    def put_back(self) -> None:
        """For a worker that was killed before its teardown, as by Ctrl-C or a timeout."""
        self._users_files -= _originals.let_go(self, was_killed=True)

    def forbids(self, attempt: Attempt) -> bool:
        paths = [attempt.path, *attempt.path.parents]
        if attempt.action in ("move", "remove") and attempt.path.is_dir():
            paths += [each for each in self.actions if each.is_relative_to(attempt.path)]
        if self.worker and self.worker.has_ended:  # Nothing has put these back.
            paths = [each for each in paths if each in self._users_files]
        done = {action for each in paths for action in self.actions.get(each, ())}
        return bool(done) and done | {attempt.action} not in ({"remove"}, {"publish"})


# In the main process: the claims of each set-up that has not been torn down.
_held: dict[tuple[str, Process | None], _Claims] = {}


class FileClaims:
    """The main process's service. It also remembers the teardowns of the request in hand."""

    def __init__(self) -> None:
        self._released: list[_Claims] = []

    def claim(self, asker: Asker, name: str, attempt: Attempt) -> None:
        asker.answer(self.grant(asker.worker, name, attempt))

    def grant(self, worker: Process | None, name: str, attempt: Attempt) -> str:
        """Returns "", or who has the path."""
        others = [*_held.values(), *self._released]
        if attempt.action == "replace" and any(
            "publish" in c.actions.get(attempt.path, ()) for c in others
        ):
            attempt = attempt._replace(action="publish")  # Two have filled a cache at once.
        for other in others:
            if other.worker is not worker and attempt.action != "keep" and other.forbids(attempt):
                _originals.owe(attempt.path)  # This may have been the one to put it back.
                return _describe(other.worker)
        if worker and (name, worker) not in _held:
            worker.must_tear_down = True
            worker.on_close.append(functools.partial(_put_back, name, worker))
        _held.setdefault((name, worker), _Claims(worker)).add(attempt)
        return ""

    def release(self, asker: Asker, name: str) -> None:
        if claims := _held.pop((name, asker.worker), None):
            self._released.append(claims)
            _originals.let_go(claims)
        asker.worker.must_tear_down = any(worker is asker.worker for _, worker in _held)


def _put_back(name: str, worker: Process) -> None:
    if claims := _held.get((name, worker)):
        claims.put_back()


def _describe(worker: Process | None) -> str:
    if worker is None:
        return "the main process, for a test that runs there"
    return (
        "a worker that was killed before it could undo that" if worker.has_ended else "another rank"
    )


def claim(name: str, attempt: Attempt) -> str:
    """Claims a path for the set-up of this name. Returns "", or who has it already."""
    if _parent.is_connected():
        return str(_parent.ask(FileClaims, "claim", name, attempt).get())
    return FileClaims().grant(None, name, attempt)


def release(name: str) -> None:
    _parent.tell(FileClaims, "release", name)
    _held.pop((name, None), None)
