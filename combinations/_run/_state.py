"""The state of a test run in this process, in one object."""

import contextlib
import threading
from collections.abc import Callable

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
        launched_count: In a worker that a launcher's rank 0 has for itself, the launcher's count.
        folder_of_launch: Under a launcher, rank 0's `shared_tempdir()` outside a case.
        follow: On a launcher's other ranks, waits while rank 0 runs a case in workers.
        on_run_end: On its rank 0, is called with each run that is over.
        inherited_backend: In a process that runs a function for a parent, the parent's backend.
        function_exits: In such a process, the contexts that are open around that function.
        inherited_folder: In a worker, the parent's `shared_tempdir()`.
        startup_calls: "module:function" of what each worker calls once, before it imports a test.
        real_terminal: Returns a context in which the runner does not capture descriptors 0 to 2.
    """

    def __init__(self) -> None:
        self.runs: list[CaseRun] = []
        self.thread = _RunsOfThread()
        self.listeners: list[Callable[[CaseRun], None]] = []
        self.assigned: CaseRun | None = None
        self.on_body_end: Callable[[CaseRun, BaseException | None], None] = lambda *_: None
        self.launched_count = 0
        self.folder_of_launch: str | None = None
        self.follow: Callable[[CaseRun], None] | None = None
        self.on_run_end: Callable[[CaseRun], None] = lambda _: None
        self.inherited_backend: str | None = None
        self.function_exits: contextlib.ExitStack | None = None
        self.inherited_folder: str | None = None
        self.startup_calls: list[str] = []
        self.real_terminal: Callable[[], contextlib.AbstractContextManager[object]]
        self.real_terminal = contextlib.nullcontext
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


STATE = RunState()


def current_backend() -> Backend:
    """Returns the running case's backend. Outside a case, the calling module decides."""
    if run := STATE.running:
        return run.backend()
    return _registry.load(STATE.inherited_backend or _choice.for_caller())
