"""Tells deadlock detection when a rank waits for others.

gloo waits with the group's timeout: for a message in the calling thread, and for a collective in a
thread of its own. So a thread that sleeps with a timeout shows a pending call, whoever made it,
and the ledger supplies its name. Where the system does not show that, only a blocking call that
the ledger knows to be unanswered counts.

NCCL queues a call on the device, and the rank waits at some later line, or spins. So a queued call
that the ledger knows to be unanswered counts as a wait, whatever the rank's threads do.
"""

import dataclasses
import math
import threading
from collections.abc import Sequence

import torch.distributed as dist

from combinations.backend.deadlocks import PeerWait, ThreadState, WaitReader
from strategies import _torch_internals
from strategies._backends._torch import _async, _calls, _workers, _world
from strategies._backends._torch._ledger import Unanswered

_MOST_CALLS_SHOWN = 3


def _own_unanswered(collectives: bool) -> Unanswered:
    if _calls.ledger is None or not dist.is_initialized():
        return []
    return [
        (call, absent)
        for call, absent in _calls.ledger.unanswered()
        if call.rank == dist.get_rank() and (call.kind == "collective") == collectives
    ]


def _api_function(thread: ThreadState) -> str:
    """Returns the innermost function of `torch.distributed` that the thread is in, if any."""
    modules = _torch_internals.API_MODULES
    frames = (each for each in thread.frames if each.f_globals.get("__name__") in modules)
    return next((frame.f_code.co_name for frame in frames), "")


def _calls_waited_in(thread: ThreadState, collectives: bool) -> Unanswered:
    pending = [each for each in _own_unanswered(collectives) if not each[0].is_queued]
    if frame := thread.frame_of(_calls.make_call):
        return [each for each in pending if each[0] == frame.f_locals["call"]][:1]
    if frame := thread.frame_of(_async.Pending.wait):
        return [each for each in pending if each[0] == frame.f_locals["self"].call][:1]
    if (function := _api_function(thread)) in ("send", "recv"):
        return [each for each in pending if each[0].kind == function][-1:]
    if function:
        return []
    return pending[:1] if collectives else pending


def _named(calls: Unanswered, seconds: float, serial: object = None) -> PeerWait:
    texts = [*dict.fromkeys(call.text for call, _ in calls)]
    if len(texts) > _MOST_CALLS_SHOWN:
        texts[_MOST_CALLS_SHOWN:] = [f"{len(texts) - _MOST_CALLS_SHOWN} more"]
    absent = tuple(rank for _, ranks in calls for rank in ranks)
    return PeerWait(" or ".join(texts), absent, calls[0][0].kind == "collective", seconds, serial)


def _by_timeouts(thread: ThreadState, threads: Sequence[ThreadState]) -> PeerWait | None:
    in_collective = thread.wakes_in == math.inf
    has_collective = any(not each.frames and each.wakes_in < math.inf for each in threads)
    if not thread.is_blocked_in_extension or (in_collective and not has_collective):
        return None
    # A `wait` for a collective may have a timeout too.
    calls = _calls_waited_in(thread, in_collective) or _calls_waited_in(thread, has_collective)
    if calls:
        return _named(calls, thread.wakes_in)
    if not (function := _api_function(thread)) and not has_collective and _calls.ledger:
        return None
    text = f"{function}()" if function else "a call of torch.distributed"
    return PeerWait(text, (), is_collective=False, gives_up_in=thread.wakes_in, is_vague=True)


def _by_ledger(thread: ThreadState) -> PeerWait | None:
    in_collective = thread.frame_of(_calls.make_call) is thread.frames[0]
    if not in_collective and _api_function(thread) not in ("send", "recv"):
        return None
    calls = _calls_waited_in(thread, in_collective)
    if not calls or not calls[0][1]:
        return None
    modules = (_calls.__name__, *_torch_internals.API_MODULES)
    names = next(each for each in thread.frames if each.f_globals["__name__"] in modules).f_locals
    seconds = _torch_internals.timeout_of(names.get("group") or dist.group.WORLD)
    if names.get("arguments", {}).get("timeout", -1) > 0:
        seconds = names["arguments"]["timeout"] / 1000
    return _named(calls, seconds, serial=_calls.ledger and _calls.ledger.length)


def _queued() -> Unanswered:
    if not (_calls.ledger and _calls.ledger.has_queued):  # To read it may take a round trip.
        return []
    own = _own_unanswered(collectives=True) + _own_unanswered(collectives=False)
    return [(call, absent) for call, absent in own if call.is_queued and absent][:1]


def _in_queue(thread: ThreadState) -> PeerWait | None:
    calls = _queued()
    if not calls or not thread.is_main:
        return None
    wait = _named(calls, math.inf, serial=_calls.ledger and _calls.ledger.length)
    return dataclasses.replace(wait, queued_at=calls[0][0].place)


class Reader(WaitReader):
    def is_background(self, thread: ThreadState) -> bool:
        modules = (frame.f_globals.get("__name__") for frame in thread.frames)
        if _torch_internals.COMPILER_TIMER in modules and thread.frame_of(threading.Thread.run):
            return True
        is_known = thread.is_event_loop or thread.name.startswith(_torch_internals.SERVICE_THREADS)
        return not thread.frames and (is_known or bool(_queued()))

    def own_ports(self) -> Sequence[int]:
        return _workers.journal_ports

    def wait_of(self, thread: ThreadState, threads: Sequence[ThreadState]) -> PeerWait | None:
        if made := _torch_internals.group_being_made(thread.frames):
            name, ranks, timeout = made
            text = f"new_group({ranks}) for group {name!r}" if ranks else "init_process_group()"
            return PeerWait(text, tuple(ranks) or None, True, timeout.total_seconds(), name)
        wait = _by_timeouts(thread, threads) if thread.name else _by_ledger(thread)
        # On a card, a call that the ledger cannot name may be waiting for a kernel.
        if wait and not (wait.is_vague and _world.is_on_card):
            return wait
        return _in_queue(thread)
