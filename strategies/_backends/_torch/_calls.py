"""Enters this rank's collectives and messages in the ledger, and stops those that cannot work."""

import collections
import contextlib
import dataclasses
import functools
import re
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any, Literal

import torch.distributed as dist

from combinations.backend import CollectiveCall, UnsupportedError, turns
from combinations.backend.deadlocks import users_place
from strategies import _torch_internals, _traffic
from strategies._backends._torch import _async, _buffers
from strategies._backends._torch._ledger import Call, Ledger
from strategies._backends._torch._operators import OPERATORS, Operator, flat
from strategies._torch_internals import Arguments, Proceed

__tracebackhide__ = True

ledger: Ledger | None = None
# A test on PyTorch's harness may expect the errors of PyTorch's own check, when it turns that on.
yields_to_debug_check = False


class LeftBehindError(RuntimeError):
    """One rank made a call that needs others, and one of them left the test without it."""


@dataclasses.dataclass(frozen=True)
class GroupInfo:
    """What the ledger needs of a process group.

    Attributes:
        id: The same on all its ranks, and never that of another group.
        rank: This rank, in the world.
        ranks: All its ranks, in the world.
        label: What a message adds to a call in it.
        transport: Such as "gloo" or "cpu:gloo,cuda:nccl".
    """

    id: str
    rank: int
    ranks: list[int]
    label: str
    transport: str


_groups: weakref.WeakKeyDictionary[Any, GroupInfo | None] = weakref.WeakKeyDictionary()


def _look_up(group: Any) -> GroupInfo | None:
    store = _torch_internals.store_of(group)
    if store is None or group.size() == 1 or dist.get_backend(group) == "fake":
        return None
    ranks = dist.get_process_group_ranks(group)
    name = group.group_name if group.group_desc in ("", "undefined") else group.group_desc
    label = "" if group is dist.group.WORLD else f" in group {name!r} of ranks {ranks}"
    # Names recur once a test has destroyed the world, so the first rank to ask picks an id.
    group_id = store.compare_set("combinations/id", "", uuid.uuid4().hex[:12]).decode()
    return GroupInfo(group_id, dist.get_rank(), ranks, label, str(dist.get_backend(group)))


def info_of(group: Any) -> GroupInfo | None:
    """Returns None for a group that has nothing to compare."""
    if group not in _groups:
        _groups[group] = _look_up(group)
    return _groups[group]


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _collective_text(operator: Operator, arguments: Arguments, ranks: list[int]) -> str:
    name, tensors = operator.op + operator.suffix, operator.shared(arguments)
    parts = []
    if operator.op == "all_to_all":  # Each rank may send other sizes.
        parts = [_dtype(tensors[0])]
    elif name != "barrier":
        parts = [f"{_dtype(tensor)}{list(tensor.shape)}" for tensor in tensors]
    if name in ("all_gather", "reduce_scatter") and len(set(parts)) == 1:
        del parts[1:]
    if "root_rank" in arguments and 0 <= arguments["root_rank"] < len(ranks):
        side = "src" if name in ("broadcast", "scatter") else "dst"
        parts.append(f"{side}={ranks[arguments['root_rank']]}")
    if (
        "reduce_op" in arguments
        and (reduction := _torch_internals.reduction_of(arguments)) != "SUM"
    ):
        parts.append(f"op={reduction}")
    return f"{name}({', '.join(parts)})"


def _caller(frame: FrameType | None) -> Literal["torch", "waiter", "program"]:
    """Returns who answers for a call that returns a handle.

    DDP, FSDP and pipelining wait for their own calls, some in C++ and some never. A "waiter" is the
    program's, and lends no buffer: a blocking `send` or `recv`, or a hook that DDP waits for.
    """
    caller, is_waiter = None, False
    while frame:  # To the outermost call: a mode, such as a default device, makes it again.
        if frame.f_globals.get("__name__") in _torch_internals.API_MODULES:
            caller, is_waiter = frame.f_back, is_waiter or frame.f_code.co_name in ("send", "recv")
        frame = frame.f_back
    while caller and caller.f_globals is vars(contextlib):
        caller = caller.f_back
    if caller is None or str(caller.f_globals.get("__name__")).partition(".")[0] == "torch":
        return "torch"
    return "waiter" if is_waiter or _torch_internals.is_in_ddp_hook(caller) else "program"


def _describe(operator: Operator, arguments: Arguments, group: GroupInfo) -> Call | None:
    tensors = operator.shared(arguments)
    if not tensors or tensors[0].is_meta:
        return None
    # NCCL and its kin queue a call on the device, apart from the group's calls on the CPU.
    on_nccl = not tensors[0].is_cpu and group.transport != "gloo"
    group_id = f"{group.id}/nccl" if on_nccl else group.id
    place = users_place(sys._getframe())
    peers = tuple(rank for rank in group.ranks if rank != group.rank)
    if not operator.is_message:
        text = _collective_text(operator, arguments, group.ranks) + group.label
        return Call("collective", group.rank, group_id, peers, text, place, 0, on_nccl)
    parts, tag = [], 0 if on_nccl else arguments["tag"]  # NCCL ignores tags.
    for side in arguments.keys() & {"src", "dst"}:
        if not 0 <= arguments[side] < len(group.ranks):
            return None  # torch will refuse it.
        peers = (group.ranks[arguments[side]],)
        parts.append(f"{side}={peers[0]}")
    if tag:
        parts.append(f"tag={tag}")
    kind: Any = operator.op
    text = f"{kind}({', '.join(parts)}){group.label}"
    return Call(kind, group.rank, group_id, peers, text, place, tag, on_nccl)


def _ranks_text(ranks: Iterable[int]) -> str:
    *others, last = map(str, sorted(ranks))
    return f"ranks {', '.join(others)} and {last}" if others else f"rank {last}"


def left_behind(call: Call, absent: Sequence[int]) -> LeftBehindError:
    name = call.text.partition("(")[0].upper().replace("ALL_", "ALL")
    return LeftBehindError(
        f"Rank {call.rank} called {name} after another rank had left the test: "
        f"{_ranks_text(absent)} left out {call}."
    )


def _check_agreement(ledger: Ledger, call: Call, group: Any) -> None:
    calls = ledger.mismatch_in(call.group)
    if not calls:
        return
    _torch_internals.abort(group)  # So that the ranks that came first fail too, and at once.
    ranks = collections.defaultdict(list)
    for each in calls:
        ranks[str(each)].append(each.rank)
    lines = [f"{_ranks_text(ranks[text])} called {text}" for text in ranks]
    raise RuntimeError(
        f"Detected mismatch between collectives: {'; '.join(lines)}. Every rank must call the "
        "same collectives in the same order, on tensors of the same shape and dtype."
    ) from None


def _start_async(
    operator: Operator, arguments: Arguments, proceed: Proceed, call: Call, ledger: Ledger
) -> Any:
    group, inputs = _torch_internals.group_of(arguments), flat(arguments[operator.input])
    caller = _caller(sys._getframe())
    if caller == "torch" or not operator.shared(arguments)[0].is_cpu:
        return proceed(arguments)
    outputs = operator.written(arguments, group.rank())
    if caller == "waiter":
        inputs, outputs = [], []
    buffers = _buffers.Buffers(str(call), inputs, outputs)
    result = proceed({name: buffers.as_copies(value) for name, value in arguments.items()})
    work, ranks = _torch_internals.work_of(result), dist.get_process_group_ranks(group)
    pending = _async.Pending(call, work, buffers, ledger, ranks)
    pending.has_waiter, handle = caller == "waiter", pending.handle()
    assert handle is not None
    if isinstance(result, tuple):
        return buffers.as_originals(result[0]), handle.boxed()
    return handle.boxed()


def _announce(operator: Operator, arguments: Arguments, group: Any) -> None:
    inputs = [] if operator.op == "barrier" else flat(arguments[operator.input])
    size = sum(each.numel() * each.element_size() for each in inputs)
    axis = re.fullmatch(r"mesh_(?!dim_\d|default)(.+)", group.group_desc)
    members = (axis[1],) if axis else _torch_internals.ranks_of(group)
    _traffic.announce(CollectiveCall(operator.op, size, members, users_place(sys._getframe())))


def make_call(name: str, arguments: Arguments, proceed: Proceed) -> Any:
    operator, group = OPERATORS.get(name), _torch_internals.group_of(arguments)
    if _traffic.listeners:
        if operator is None:
            raise UnsupportedError(f"collectives() does not know PyTorch's operator {name}.")
        _announce(operator, arguments, group)
    if yields_to_debug_check and dist.get_debug_level() == dist.DebugLevel.DETAIL:
        return proceed(arguments)
    info = ledger and info_of(group)
    call = info and operator and _describe(operator, arguments, info)
    if not (ledger and operator and call):
        return proceed(arguments)
    if operator.is_message or arguments.get("timeout", -1) >= 0:
        ledger.risked_timeout = True
    if name == "monitored_barrier_":  # It is there to be left out, and reports that itself.
        ledger.risked_timeout = True
        proceed(arguments)
        return _async.after(call.group)
    ledger.record(call)
    if threading.current_thread() is threading.main_thread():
        turns.pause(call.peers)
        _torch_internals.after_backward(turns.resume)  # DDP and FSDP wait there, unseen.
    if not operator.is_message:
        _check_agreement(ledger, call, group)
    if call.is_queued:
        if not operator.is_message and (absent := ledger.exits().keys() & call.peers):
            raise left_behind(call, [*absent])
        return proceed(arguments)
    if arguments.get("async_op", True):
        return _start_async(operator, arguments, proceed, call, ledger)
    earlier = _async.started() if operator.op == "barrier" else []
    result = proceed(arguments)
    try:
        _torch_internals.work_of(result).wait()  # As the caller is about to.
    except RuntimeError as error:
        ledger.risked_timeout = True
        owing = next((ranks for each, ranks in ledger.unanswered() if each == call), ())
        _check_agreement(ledger, call, group)
        if owing:  # gloo names only an address that timed out or closed.
            error.args = (f"{_ranks_text(owing)} left out {call}: {error}",)
        raise
    _async.after(call.group, earlier)
    turns.resume()
    return result


@functools.cache
def _intercept_all() -> None:
    for name in _torch_internals.operators():
        _torch_internals.intercept(name, make_call)


def enter_in(new_ledger: Ledger) -> None:
    """Enters each call in this ledger from now on."""
    global ledger
    ledger = new_ledger
    _intercept_all()


def watch_collectives(
    listener: Callable[[CollectiveCall], None],
) -> contextlib.AbstractContextManager[None]:
    if dist.is_initialized() and type(dist.group.WORLD) is not dist.ProcessGroup:
        raise UnsupportedError("The calls of a process group written in Python cannot be seen.")
    _torch_internals.check("collectives()")
    _intercept_all()
    return _traffic.listening(listener)
