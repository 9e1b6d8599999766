"""A barrier for the tasks of a cluster. The parent counts them, so a restarted one can rejoin."""

import dataclasses
import itertools
import math
import queue
import threading
from collections.abc import Sequence

from combinations._run import _turns
from combinations._run._clock import Clock
from combinations._workers._deadlock import _waits
from combinations._workers._processes import _parent
from combinations._workers._processes._process import Asker

_BROKEN = "A task aborted, or timed out at, the barrier."
# The barrier that tests use. An adapter has another.
_OF_TESTS = "tests"
_serials = itertools.count()


@dataclasses.dataclass
class _State:
    waiting: list[Asker] = dataclasses.field(default_factory=list)
    why_broken: str = ""

    def break_for(self, reason: str) -> None:
        self.why_broken = self.why_broken or reason
        while self.waiting:
            self.waiting.pop().answer(self.why_broken)


class Barriers:
    """The parent's service. A wait is answered with its index, or with why the barrier broke."""

    def __init__(self) -> None:
        self._states: dict[str, _State] = {}

    def _state(self, name: str) -> _State:
        return self._states.setdefault(name, _State())

    def arrive(self, asker: Asker, name: str, parties: int) -> None:
        state = self._state(name)
        state.waiting = [*(each for each in state.waiting if not each.worker.has_ended), asker]
        if state.why_broken:
            state.break_for(state.why_broken)
        elif len(state.waiting) == parties:
            for index, each in enumerate(state.waiting):
                each.answer(index)
            state.waiting = []

    def withdraw(self, asker: Asker, name: str) -> None:
        state = self._state(name)
        state.waiting = [each for each in state.waiting if each.worker is not asker.worker]

    def time_out(self, asker: Asker, name: str) -> None:
        if any(each.worker is asker.worker for each in self._state(name).waiting):
            self.abort(asker, name)

    def abort(self, asker: Asker, name: str) -> None:
        self._state(name).break_for(_BROKEN)

    def leave(self, asker: Asker) -> None:
        self._state(_OF_TESTS).break_for(
            f"{asker.worker.task.label} finished the test without reaching this barrier. "
            "Every task must call wait() the same number of times."
        )

    def is_broken(self, asker: Asker, name: str) -> None:
        asker.answer(self._state(name).why_broken == _BROKEN)


def leave() -> None:
    """Says that this task has finished its test, so that none waits for it."""
    _parent.tell(Barriers, "leave")


class Barrier:
    """Works as `threading.Barrier` does. A task that dies while it waits no longer counts."""

    def __init__(self, parties: int, name: str = _OF_TESTS) -> None:
        self.parties = parties
        self._name = name

    @property
    def broken(self) -> bool:
        return bool(_parent.ask(Barriers, "is_broken", self._name).get())

    def abort(self) -> None:
        """Makes every wait, now and later, raise `threading.BrokenBarrierError`."""
        _parent.tell(Barriers, "abort", self._name)

    def wait(self, timeout: float | None = None) -> int:
        """Returns when all tasks have called it, with a different index for each.

        Args:
            timeout: The seconds after which to break the barrier for all.

        Raises:
            threading.BrokenBarrierError: A task aborted, timed out or finished its test.
        """
        start, serial = Clock.monotonic(), next(_serials)  # noqa: F841 (for `_BarrierReader`)
        _turns.pause()
        answers = _parent.ask(Barriers, "arrive", self._name, self.parties)
        try:
            answer = answers.get(timeout=None if timeout is None else max(timeout, 0))
        except queue.Empty:
            _parent.tell(Barriers, "time_out", self._name)
            answer = answers.get()
        except BaseException:
            _parent.tell(Barriers, "withdraw", self._name)
            raise
        if not isinstance(answer, int):
            raise threading.BrokenBarrierError(answer)
        _turns.resume()
        return answer


class _BarrierReader(_waits.WaitReader):
    def wait_of(
        self, thread: _waits.ThreadState, threads: Sequence[_waits.ThreadState]
    ) -> _waits.PeerWait | None:
        frame = thread.frame_of(Barrier.wait)
        if frame is None:
            return None
        start, timeout, serial = (frame.f_locals[name] for name in ("start", "timeout", "serial"))
        seconds_left = math.inf if timeout is None else start + timeout - Clock.monotonic()
        return _waits.PeerWait("get_barrier().wait()", gives_up_in=seconds_left, serial=serial)


_waits.add_wait_reader(_BarrierReader())
