"""Judges, inside a worker, whether any of its threads could still do something."""

import gc
import math
import signal
import sys
import threading
from collections.abc import Hashable, Sequence
from os import getpid
from types import FrameType
from typing import NamedTuple

from combinations._run import _stacks
from combinations._workers._deadlock import _kernel, _waits
from combinations._workers._deadlock._waits import PeerWait, ThreadState

# A call's own timeout gets to raise if it is shorter. The frameworks' defaults are longer.
_SHORT_TIMEOUT_SECONDS = 300.0
# Threads that run these functions wake up now and then, and never call a peer.
_HOUSEKEEPING = (
    ("multiprocessing.pool", "_handle_workers"),
    ("tqdm._monitor", "run"),
)
_TIMEOUT_PLUGIN = "pytest_timeout"


class Waiter(NamedTuple):
    """A wait, and the user's line that led to it."""

    wait: PeerWait
    place: str


class Snapshot(NamedTuple):
    """A worker that is still.

    Attributes:
        waiters: Its threads that wait for peers, the main thread first.
        progress: Equal in two snapshots only if nothing happened between them.
        stacks: The frames of each thread that waits for a peer or runs the user's code, by name.
    """

    waiters: tuple[Waiter, ...]
    progress: Hashable
    stacks: tuple[tuple[str, tuple[_stacks.Frame, ...]], ...]


class _Thread(NamedTuple):
    state: ThreadState
    switches: int
    owner: threading.Thread | None = None


def _is_in_untimed_wait(frame: FrameType) -> bool:
    """Judges by the innermost frame, on a system that does not show what a thread sleeps on."""
    if _stacks.module_of(frame) != "threading":
        return False
    timeout = frame.f_locals.get("timeout", 0)
    return frame.f_code.co_name in ("wait", "join", "_wait_for_tstate_lock") and (
        timeout is None or timeout == -1
    )


def _native_id(owner: threading.Thread) -> int:
    # Before Python 3.13, a forked main thread keeps the id that its parent had.
    return getpid() if owner is threading.main_thread() else owner.native_id or 0


def _python_stacks() -> dict[int, tuple[FrameType, ...]]:
    # Before Python 3.12, reading a frame may collect garbage. A callback of that, such as JAX's,
    # lets the frame's thread run on and free it, and then this thread crashes.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return {ident: tuple(_stacks.walk(top)) for ident, top in sys._current_frames().items()}
    finally:
        if was_enabled:
            gc.enable()


def _python_thread(frames: Sequence[FrameType], owner: threading.Thread | None) -> _Thread:
    if owner and _kernel.shows_threads():
        native = _kernel.thread(_native_id(owner))
    else:
        native = _kernel.NativeThread(is_blocked=_is_in_untimed_wait(frames[0]))
    is_main = owner is threading.main_thread()
    state = ThreadState(native.name, frames, native.is_blocked, native.wakes_in, is_main=is_main)
    return _Thread(state, native.switches, owner)


def _threads(with_main: bool) -> list[_Thread]:
    """Returns the threads other than this one: the main thread, Python's others, native ones."""
    owners = {each.ident: each for each in threading.enumerate()}
    frames = _python_stacks()
    del frames[threading.get_ident()]
    seen = {_native_id(owners[ident]) for ident in frames if ident in owners}
    main = frames.pop(threading.main_thread().ident or 0)
    found = [_python_thread(main, threading.main_thread())] if with_main else []
    found += [_python_thread(stack, owners.get(ident)) for ident, stack in frames.items()]
    for native_id in sorted(set(_kernel.thread_ids()) - seen - {threading.get_native_id()}):
        native = _kernel.thread(native_id)
        state = ThreadState(
            native.name, (), native.is_blocked, native.wakes_in, native.is_event_loop
        )
        found.append(_Thread(state, native.switches))
    return found


def _is_background(thread: _Thread) -> bool:
    functions = ((_stacks.module_of(each), each.f_code.co_name) for each in thread.state.frames)
    timer_function = getattr(thread.owner, "function", None)
    return (
        getattr(timer_function, "__module__", None) == _TIMEOUT_PLUGIN
        or any(function in _HOUSEKEEPING for function in functions)
        or any(reader.is_background(thread.state) for reader in _waits.readers)
    )


def _wait_of(thread: ThreadState, threads: Sequence[ThreadState]) -> PeerWait | None:
    if not thread.frames:
        return None
    return next(filter(None, (each.wait_of(thread, threads) for each in _waits.readers)), None)


def _seconds_to_alarm() -> float:
    seconds, _ = signal.getitimer(signal.ITIMER_REAL)
    handler = signal.getsignal(signal.SIGALRM)
    is_the_tests = getattr(handler, "__module__", None) != _TIMEOUT_PLUGIN
    return seconds if seconds and is_the_tests else math.inf


def take(has_finished: bool, seconds_left: float) -> Snapshot | None:
    """Returns this worker's snapshot, or None unless it is still.

    Args:
        has_finished: Whether it has answered, so that its main thread only awaits a request.
        seconds_left: Until the case's timeout. What would happen later does not count.
    """
    if _seconds_to_alarm() < seconds_left:
        return None
    short = min(seconds_left, _SHORT_TIMEOUT_SECONDS)
    threads = _threads(with_main=not has_finished)
    states = [thread.state for thread in threads]
    waiters, shown = [], []
    progress: list[Hashable] = []
    for thread in threads:
        if _is_background(thread):
            continue
        state = thread.state
        if wait := _wait_of(state, states):
            if wait.gives_up_in < short:
                return None
            # A framework may hand the user's call to a thread of its own.
            # Each frame is tried, since one of a wait that polls may have returned by now.
            places = (_stacks.users_place(f) for each in (state, *states) for f in each.frames)
            waiters.append(Waiter(wait, wait.queued_at or next(filter(None, places), "")))
        elif not state.is_blocked or state.wakes_in < (seconds_left if state.frames else short):
            return None
        # A wait that polls runs all the time, so only its serial shows progress.
        polls = wait is not None and wait.serial is not None
        progress.append((wait.call, wait.serial) if wait and polls else thread.switches)
        if wait or (state.frames and _stacks.users_place(state.frames[0])):
            name = thread.owner.name if thread.owner else "a native thread"
            shown.append((name, tuple(map(_stacks.describe, state.frames))))
    if not waiters and not has_finished:
        return None
    ports = {port for reader in _waits.readers for port in reader.own_ports()}
    return Snapshot(tuple(waiters), (*progress, _kernel.tcp_bytes_received(ports)), tuple(shown))
