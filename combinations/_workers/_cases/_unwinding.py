"""Ends the test of a worker that waits for a peer which has left, as if it skipped where it waits.

To kill it would lose what it has yet to report, such as a soft assertion or a teardown's check.
A signal raises the skip. Its handler cannot run inside a native collective, so the backend then
makes that fail.
"""

import signal
import threading
from collections.abc import Callable
from types import FrameType

from combinations._run import _stacks
from combinations._run._clock import Clock

__tracebackhide__ = True

REASON = "It waited for a worker that had left the case."
# So that each peer has its signal before its collective fails.
_PEERS_SECONDS = 0.1


class LeftWaiting(BaseException):
    """Not an Exception, which the code under test might catch."""


class Unwinder:
    """Make it in the main thread.

    Args:
        interrupt: Makes this worker's pending collectives raise.

    Attributes:
        skip_type: What to raise: a BaseException that the runner's plugins take for a skip.
        is_due: Whether the skip is yet to be raised.
    """

    def __init__(self, interrupt: Callable[[], None]) -> None:
        self.skip_type: type[BaseException] = LeftWaiting
        self.is_due = False
        self._interrupt, self._interrupting = interrupt, threading.Lock()
        signal.signal(signal.SIGVTALRM, self._raise)

    def start(self) -> None:
        """Runs in a spare thread."""
        with self._interrupting:
            if signal.getsignal(signal.SIGVTALRM) == self._raise:  # A test may have taken it.
                self.is_due = True
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGVTALRM)
            Clock.sleep(_PEERS_SECONDS)
            self._interrupt()

    def _raise(self, number: int, frame: FrameType | None) -> None:
        is_due, self.is_due = self.is_due, False
        # Outside the user's code, the collective's own error has ended the test already.
        if is_due and _stacks.users_place(frame):
            with self._interrupting:  # No collective of a teardown may meet the pending one.
                raise self.skip_type(REASON) from None
