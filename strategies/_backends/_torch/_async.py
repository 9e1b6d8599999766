"""Holds back the result of a program's asynchronous call until something proves that it has ended.

On one machine a call is over in microseconds, so a program that does not wait for it seems right.
These prove an end: `wait`, a true `is_completed`, the completion of a future, a barrier in the same
group, and for a send, the end of any call after its peer has received it.
"""

import collections
import contextlib
import datetime
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed as dist

from combinations.backend import turns
from strategies import _torch_internals
from strategies._backends._torch._buffers import Buffers
from strategies._backends._torch._ledger import Call, Ledger

__tracebackhide__ = True

_MOST_CALLS_SHOWN = 3


class _Case:
    """What is known of the running case.

    Attributes:
        pending: The calls that still have their buffers, oldest first.
        sent: How many messages went on each route.
        held_back: The calls whose results were NaN for a while.
        errors: Kept, since one may be raised in a future that nobody reads.
        has_ended_early: Whether the body raised, and so had no chance to await its calls.
    """

    def __init__(self) -> None:
        self.pending: dict[Pending, None] = {}
        self.sent: collections.Counter[object] = collections.Counter()
        self.held_back: dict[str, None] = {}
        self.errors: list[RuntimeError] = []
        self.has_ended_early = False


_case = _Case()
_lock = threading.RLock()
# Each thread's newest handle. Nothing else keeps it alive on its way through torch's C++.
_newest = threading.local()


class Pending:
    """A call that has started.

    Args:
        call: Its entry in the ledger.
        work: torch's own handle.
        buffers: Its tensors.
        ledger: Tells what its peers have done.
        ranks: Those of its group.
    """

    def __init__(
        self, call: Call, work: Any, buffers: Buffers, ledger: Ledger, ranks: Sequence[int]
    ) -> None:
        self.call, self.work, self.buffers = call, work, buffers
        self._ledger, self._ranks, self._case = ledger, ranks, _case
        self.is_awaited = self.has_future = self.has_waiter = self._has_ended = False
        self._waiting = threading.Lock()  # On gloo, a second wait for a message never returns.
        self._earlier = started() if call.text.startswith("barrier") else []
        _newest.handle = _Handle(self)
        self.handle = weakref.ref(_newest.handle)
        with _lock:
            buffers.lend()
            if buffers.has_nan:
                _case.held_back[str(call)] = None
            if call.kind == "send":
                _case.sent[call.route] += 1
            self._number = _case.sent[call.route]
            _case.pending[self] = None

    def wait(self, *timeout: datetime.timedelta) -> None:
        self.is_awaited = True
        with self._waiting, self.ending():
            if not self._has_ended:
                self.work.wait(*timeout)

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        """Surrounds what proves that the call is over, and then delivers its result."""
        try:
            yield
        except BaseException:
            self.give_back()
            raise
        with _lock:
            if self._has_ended:
                return
            self._has_ended, is_untouched = True, self.give_back()
        # In this order, or two ranks that exchange messages could each excuse the other's send.
        after(self.call.group, self._earlier)
        if self.call.kind == "recv":
            source = self.call.peers[0]
            if len(self.call.peers) > 1:
                source = self._ranks[_torch_internals.source_of(self.work)]
            self._ledger.record(self.call._replace(kind="received", peers=(source,)))
        if not is_untouched:
            error = RuntimeError(
                f"A buffer of {self.call} was changed before that call was awaited. "
                "Call wait() on what it returned first, or give it a copy."
            )
            self._case.errors.append(error)
            raise error

    def give_back(self) -> bool:
        with _lock:
            self._case.pending.pop(self, None)
            return self.buffers.give_back()

    def is_proven_over(self, is_behind_barrier: bool) -> bool:
        if self.call.kind == "collective":
            return is_behind_barrier
        if self.is_awaited or self.handle() is None:  # gloo drops a message with its handle.
            return False
        if is_behind_barrier:
            return all(self.call != each for each, _ in self._ledger.unanswered())
        return self.call.kind == "send" and self._ledger.received(self.call) >= self._number


class _Handle(dist.Work):  # type: ignore[misc]
    """What the program gets in place of torch's own."""

    def __init__(self, pending: Pending) -> None:
        super().__init__()
        self._pending = pending

    def __getattribute__(self, name: str) -> Any:
        if name in vars(_Handle) or name in ("_pending", "boxed") or name.startswith("__"):
            return super().__getattribute__(name)
        return getattr(self._pending.work, name)

    @_torch_internals.untraced
    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        with turns.waiting(()):
            self._pending.wait(*filter(None, [timeout]))
        return True

    @_torch_internals.untraced
    def is_completed(self) -> bool:
        if not self._pending.work.is_completed():
            return False
        with contextlib.suppress(RuntimeError):  # A later `wait` raises it, or the case's end.
            self._pending.wait()
        return True

    @_torch_internals.untraced
    def result(self) -> Any:
        tensors = self._pending.work.result()  # It raises unless the call is over.
        self._pending.wait()
        return self._pending.buffers.as_originals(tensors)

    @_torch_internals.untraced
    def get_future(self) -> Any:
        pending = self._pending
        future = pending.work.get_future()
        pending.has_future = True
        if pending.has_waiter:  # DDP waits for it, and there is nothing to deliver.
            pending.give_back()
            return future

        def deliver(done: Any) -> Any:
            with pending.ending():
                return pending.buffers.as_originals(done.value())

        return future.then(deliver)


def started() -> list[Pending]:
    with _lock:
        return list(_case.pending)


def after(group: str, before_barrier: Sequence[Pending] = ()) -> None:
    """Delivers what a call's end proves to be over. A barrier gives the calls that came before."""
    _newest.handle = None
    behind_barrier = {each for each in before_barrier if each.call.group == group}
    for each in started():
        if each.is_proven_over(each in behind_barrier):
            each.wait()


def _listed(calls: Sequence[str]) -> str:
    calls = list(dict.fromkeys(calls))
    more = len(calls) - _MOST_CALLS_SHOWN
    return "; ".join(calls[:_MOST_CALLS_SHOWN]) + (f"; and {more} more" if more > 0 else "")


def explain(error: BaseException) -> None:
    """Takes in that a body has raised. A result that was read through another tensor is NaN."""
    _case.has_ended_early = True
    if not isinstance(error, Exception) or error in _case.errors:
        return
    unawaited = [str(each.call) for each in started() if not each.is_awaited]
    if unawaited and isinstance(error, AssertionError):
        note = f"Not yet awaited, and so without a result: {_listed(unawaited)}."
    elif _case.held_back and re.search(r"\bnan\b", str(error), re.IGNORECASE):
        note = f"These results are NaN until they are awaited: {_listed([*_case.held_back])}."
    else:
        return
    vars(error).setdefault("__notes__", []).append(note)


def end_case() -> RuntimeError | None:
    """Gives back every buffer, and returns the error of a call that was awaited late or never."""
    global _case
    for each in started():
        if each.has_future and not _case.has_ended_early:
            with contextlib.suppress(RuntimeError):  # If a peer left it out, this is a deadlock.
                each.wait()
    unawaited = [each for each in started() if not each.is_awaited]
    for each in unawaited:
        each.give_back()
    ended, _case, _newest.handle = _case, _Case(), None
    if unawaited:
        calls = _listed([str(each.call) for each in unawaited])
        ended.errors.append(
            RuntimeError(
                f"Never awaited: {calls}. Keep what the call returns, and call its wait()."
            )
        )
    return None if ended.has_ended_early else next(iter(ended.errors), None)
