"""A barrier for the tasks of a cluster. It is a locked file, so a restarted task can rejoin."""

import contextlib
import dataclasses
import json
import math
import os
import signal
import threading
from collections.abc import Iterator, Sequence

from combinations._run._clock import Clock
from combinations._workers._deadlock import _waits

_POLL_SECONDS = 0.002
_GONE_BYTES = 64

# How many cases, set-ups and teardowns this worker has begun. It is the same in every worker.
_round = 0


def begin_round() -> None:
    """Gives this worker a fresh barrier, whatever the last test did to it."""
    global _round
    _round += 1


@dataclasses.dataclass(eq=False, repr=False)
class _State:
    round: int = 0
    generation: int = 0
    waiting: list[int] = dataclasses.field(default_factory=list)
    broken: bool = False


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@contextlib.contextmanager
def _unwinding_later() -> Iterator[None]:
    """Holds back the signal that unwinds a worker, which could leave a file open and locked."""
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGVTALRM])
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGVTALRM])


class Barrier:
    """Works as `threading.Barrier` does. A task that dies while it waits no longer counts."""

    def __init__(self, folder: str, parties: int) -> None:
        self._path = os.path.join(folder, "barrier")
        self._gone_path = f"{self._path}-gone"
        self.parties = parties

    @contextlib.contextmanager
    def _state(self) -> Iterator[_State]:
        import fcntl  # Not on Windows, where `multi_process_runner` must still import.

        with open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", 0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = file.read()
            state = _State(*json.loads(before or b"[]"))
            state = state if state.round >= _round else _State(_round)
            yield state
            # One write that covers the old text, so a killed task cannot leave half of it.
            after = json.dumps(dataclasses.astuple(state)).encode().ljust(len(before))
            if after != before:
                os.pwrite(file.fileno(), after, 0)

    @property
    def broken(self) -> bool:
        with self._state() as state:
            return state.broken

    def abort(self) -> None:
        """Makes every wait, now and later, raise `threading.BrokenBarrierError`."""
        with self._state() as state:
            state.broken = True

    def _stop_waiting(self) -> None:
        """Takes this task off the list of those that wait, if an exception left it there."""
        with self._state() as state:
            state.waiting = [pid for pid in state.waiting if pid != os.getpid()]

    def _leave(self, label: str) -> None:
        """Says that a task has finished its test, so that none waits for it."""
        # Every passing case does this, so it takes no lock: one write replaces the whole record.
        descriptor = os.open(self._gone_path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.pwrite(descriptor, f"{_round} {label}".ljust(_GONE_BYTES).encode(), 0)
        finally:
            os.close(descriptor)

    def _gone(self) -> str:
        """Returns the label of a task that has left this round, or ""."""
        try:
            with open(self._gone_path, "rb", 0) as file:
                number, _, label = file.read().decode().strip().partition(" ")
        except FileNotFoundError:
            return ""
        return label if number == str(_round) else ""

    def wait(self, timeout: float | None = None) -> int:
        """Returns when all tasks have called it, with a different index for each.

        Args:
            timeout: The seconds after which to break the barrier for all.

        Raises:
            threading.BrokenBarrierError: A task aborted, timed out or finished its test.
        """
        start = Clock.monotonic()
        with _unwinding_later(), self._state() as state:
            state.waiting = [*filter(_is_alive, state.waiting), os.getpid()]
            index, generation = len(state.waiting) - 1, state.generation
            if len(state.waiting) == self.parties and not state.broken:
                state.generation, state.waiting = generation + 1, []
        while True:
            with _unwinding_later():
                # First, since a task leaves only after its last barrier has opened.
                gone = self._gone()
                with self._state() as state:
                    if state.generation == generation and timeout is not None:
                        state.broken |= Clock.monotonic() - start > timeout
            if state.generation != generation:
                return index
            if state.broken:
                raise threading.BrokenBarrierError("A task aborted, or timed out at, the barrier.")
            if gone:
                raise threading.BrokenBarrierError(
                    f"{gone} finished the test without reaching this barrier. "
                    "Every task must call wait() the same number of times."
                )
            Clock.sleep(_POLL_SECONDS)


class _BarrierReader(_waits.WaitReader):
    def wait_of(
        self, thread: _waits.ThreadState, threads: Sequence[_waits.ThreadState]
    ) -> _waits.PeerWait | None:
        frame = thread.frame_of(Barrier.wait)
        if frame is None:
            return None
        start, timeout = frame.f_locals["start"], frame.f_locals["timeout"]
        seconds_left = math.inf if timeout is None else start + timeout - Clock.monotonic()
        serial = (_round, frame.f_locals["generation"])
        return _waits.PeerWait("get_barrier().wait()", gives_up_in=seconds_left, serial=serial)


_waits.add_wait_reader(_BarrierReader())
