"""The state of a test run in this process, in one object."""

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

from combinations._adapters import _choice, _registry
from combinations._adapters._protocol import Backend
from combinations._run import _clock  # noqa: F401 (loaded before a test can patch `time`)
from combinations._run._case import Case, CaseRun


class _RunsOfThread(threading.local):
    def __init__(self) -> None:
        self.runs: list[CaseRun] = []


class RunState:
    """Which cases are running, who listens to them, and what this process holds for them.

    Attributes:
        runs: The cases that are running, the latest last.
        thread: Its `runs` are those of them that the calling thread began.
        listeners: Each is called with a run of a case that has ended, unless it is an extra run.
        assigned: A run that the next call of its case is to continue, instead of starting its own.
        on_body_end: In a worker, called with what a test's body raised, if any, before `tearDown`.
        pool: The warm workers, once a case has needed some.
        job: The ranks of a launcher, once they have met.
        launched_count: In a worker of such a rank, how many ranks there are.
        groups_started: How many clusters of workers this process has started.
        identity_requests: How often `process_index` or `process_count` has been called.
        inherited_backend: In a process that runs a function for a parent, the parent's backend.
        function_exits: In such a process, the contexts that are open around that function.
        inherited_folder: In a worker, the parent's `shared_tempdir()`.
        startup_calls: "module:function" of what each worker calls once, before it imports a test.
    """

    def __init__(self) -> None:
        self.runs: list[CaseRun] = []
        self.thread = _RunsOfThread()
        self.listeners: list[Callable[[CaseRun], None]] = []
        self.assigned: CaseRun | None = None
        self.on_body_end: Callable[[CaseRun, BaseException | None], None] = lambda *_: None
        self.pool: Any = None
        self.job: Any = None
        self.launched_count = 0
        self.groups_started = 0
        self.identity_requests = 0
        self.inherited_backend: str | None = None
        self.function_exits: contextlib.ExitStack | None = None
        self.inherited_folder: str | None = None
        self.startup_calls: list[str] = []
        self._notes: dict[str, None] = {}

    @property
    def running(self) -> CaseRun | None:
        """The case that this thread began. A thread that a test started gets the latest case."""
        runs = self.thread.runs or self.runs[:]
        return runs[-1] if runs else None

    def is_running(self, run: CaseRun) -> bool:
        return run in self.runs

    def begin(self, run: CaseRun) -> None:
        self.thread.runs.append(run)
        self.runs.append(run)

    def end(self, run: CaseRun) -> None:
        self.thread.runs.remove(run)
        self.runs.remove(run)

    def claim(self, case: Case) -> CaseRun | None:
        """Returns the assigned run if it is one of `case`. Only one caller gets it."""
        run = self.assigned
        if run is None or not run.case.extends(case):
            return None
        self.assigned = None
        return run

    def note(self, text: str) -> None:
        """Adds a line to the run's summary, for something that fails no case."""
        self._notes[text] = None

    def take_notes(self) -> list[str]:
        """Returns the notes since the last call, each once."""
        notes, self._notes = list(self._notes), {}
        return notes

    def _forget_pool(self) -> None:
        self.pool = self.job = None


STATE = RunState()

if os.name == "posix":
    # A process that a test forks must leave its parent's workers alone.
    os.register_at_fork(after_in_child=STATE._forget_pool)


def current_backend() -> Backend:
    """Returns the running case's backend. Outside a case, the calling module decides."""
    if run := STATE.running:
        return run.backend()
    return _registry.load(STATE.inherited_backend or _choice.for_caller())
