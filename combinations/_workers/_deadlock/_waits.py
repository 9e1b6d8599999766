"""How a backend says which threads of a worker wait for other workers."""

import dataclasses
import math
import sys
from collections.abc import Callable, Hashable, Sequence
from types import FrameType


@dataclasses.dataclass(frozen=True)
class ThreadState:
    """One thread of a worker, at one moment.

    Attributes:
        name: What Linux calls it, in at most 15 characters. Empty on other systems.
        frames: Its Python frames, innermost first. A native thread has none.
        is_blocked: Whether it sleeps on a lock or a condition of its own process. Only Linux
            shows that for every lock; elsewhere it is known for the waits of `threading`.
        wakes_in: If it is blocked, the seconds until it gives up, at most.
        is_event_loop: Whether it is a native thread that has been seen to poll descriptors.
        is_main: Whether it is Python's main thread.
    """

    name: str = ""
    frames: Sequence[FrameType] = ()
    is_blocked: bool = False
    wakes_in: float = math.inf
    is_event_loop: bool = False
    is_main: bool = False

    @property
    def is_blocked_in_extension(self) -> bool:
        """Whether it is blocked in compiled code, and not in Python's own queues or locks."""
        if not (self.is_blocked and self.frames):
            return False
        package = str(self.frames[0].f_globals.get("__name__")).partition(".")[0]
        return package not in sys.stdlib_module_names

    def frame_of(self, function: Callable[..., object]) -> FrameType | None:
        """Returns the innermost frame that runs `function`, if the thread is inside it."""
        return next((frame for frame in self.frames if frame.f_code is function.__code__), None)


@dataclasses.dataclass(frozen=True)
class PeerWait:
    """A call that returns only when other workers act.

    Attributes:
        call: How a message shows it, such as "recv(src=0)".
        peers: The ranks that it needs. None means all.
        is_collective: Whether those ranks were to make this same call.
        gives_up_in: The seconds until its own timeout.
        serial: Needed for a wait that polls, to tell it from the thread's earlier ones.
        is_vague: Whether `call` may stand for different calls, so that ranks can be stuck though
            all are in it. Otherwise such ranks are taken to be slow.
        queued_at: The line of a call that runs on a device while the thread goes on. The thread
            may be busy, so this counts as a wait only once one of `peers` has finished.
    """

    call: str
    peers: tuple[int, ...] | None = None
    is_collective: bool = True
    gives_up_in: float = math.inf
    serial: Hashable = None
    is_vague: bool = False
    queued_at: str | None = None


class WaitReader:
    """Recognizes one framework's waits. Its methods run in a spare thread, and must not block."""

    def is_background(self, thread: ThreadState) -> bool:
        """Returns whether `thread` only carries messages or heartbeats, and starts nothing."""
        return False

    def own_ports(self) -> Sequence[int]:
        """Returns the TCP ports that it talks to itself, whose traffic shows no progress."""
        return ()

    def wait_of(self, thread: ThreadState, threads: Sequence[ThreadState]) -> PeerWait | None:
        """Returns what a Python thread waits in, or None unless it surely waits for a peer.

        Args:
            thread: The thread to judge.
            threads: Every thread of the process, native ones too.
        """
        return None


readers: list[WaitReader] = []


def add_wait_reader(reader: WaitReader) -> None:
    """Has deadlock detection in this worker consult `reader` from now on.

    Args:
        reader: Recognizes the waits of a backend's framework.
    """
    readers.append(reader)
