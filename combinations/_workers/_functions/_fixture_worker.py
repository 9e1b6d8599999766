"""Runs the function of a strategy fixture's `run` or `start` inside a worker."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

from combinations._adapters import _registry
from combinations._adapters._protocol import Clusters, part_of
from combinations._adapters._topology import Topology
from combinations._run import _outcome
from combinations._run._placement import Placement
from combinations._run._state import STATE
from combinations._workers._cases import _forwarding, _member
from combinations._workers._processes import _parent, _payload, _worker
from combinations._workers._processes._messages import Notice, Reply

__tracebackhide__ = True


def run(
    function: Callable[..., Any],
    args: Sequence[Any],
    placement: Placement,
    topology: Topology,
    mode: str | None,
) -> Reply:
    """Calls `function` in a worker that has joined its cluster, and replies with its result."""
    assert placement.backend_name is not None
    STATE.inherited_backend = placement.backend_name
    backend = _registry.load(placement.backend_name)
    _member.use_own_temp_folder()
    _member.guard_debugger()
    _forwarding.turn_on()
    try:
        with contextlib.ExitStack() as stack:
            stack.callback(part_of(backend, Clusters).end_worker_case)
            stack.enter_context(backend.around_case(topology, placement.simulated))
            if mode:
                stack.enter_context(backend.mode(mode))
            STATE.function_exits = stack
            _worker.notify()
            try:
                value = _packed(function(*args))
            except BaseException as error:
                # At once, since what follows may wait for a peer.
                _parent.send(Notice(body_ended=_outcome_of(error)))
                raise
    except BaseException as error:
        return Reply((_outcome_of(error),))
    _member.leave_barrier(())
    return Reply(value=value)


def _outcome_of(error: BaseException) -> _outcome.Outcome:
    # A barrier breaks when any peer finishes, and so hides that it was waiting for a killed one.
    at_barrier = isinstance(error, threading.BrokenBarrierError)
    return _member.with_blame(_outcome.of_exception(error, caused_by_peer=at_barrier), error)


def _packed(result: object) -> _payload.Payload:
    try:
        return _payload.pack(result)
    except Exception as error:
        raise TypeError(
            f"The function returned a {type(result).__name__} that cannot be sent back: {error}. "
            "Return plain data, such as NumPy arrays."
        ) from None
