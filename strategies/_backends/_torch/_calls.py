"""Enters this rank's collectives and messages in the ledger, and stops those that cannot work."""

import collections
import dataclasses
import functools
import itertools
import sys
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any

import torch.distributed as dist

from combinations.backend.deadlocks import users_place
from strategies import _torch_internals
from strategies._backends._torch._ledger import Call, Ledger
from strategies._torch_internals import Arguments

__tracebackhide__ = True

# For each operator: its public name, and the argument whose tensors are alike on all ranks.
_COLLECTIVES = {
    "allreduce_": ("all_reduce", "tensors"),
    "allreduce_coalesced_": ("all_reduce_coalesced", "tensors"),
    "broadcast_": ("broadcast", "tensors"),
    "reduce_": ("reduce", "tensors"),
    "allgather_": ("all_gather", "output_tensors"),
    "_allgather_base_": ("all_gather_into_tensor", "input_tensor"),
    "allgather_coalesced_": ("all_gather_coalesced", "input_list"),
    "allgather_into_tensor_coalesced_": ("all_gather_into_tensor_coalesced", "inputs"),
    "reduce_scatter_": ("reduce_scatter", "input_tensors"),
    "_reduce_scatter_base_": ("reduce_scatter_tensor", "output_tensor"),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter_tensor_coalesced", "outputs"),
    "gather_": ("gather", "input_tensors"),
    "scatter_": ("scatter", "output_tensors"),
    "alltoall_": ("all_to_all", "input_tensors"),
    "alltoall_base_": ("all_to_all_single", "input"),
    "barrier": ("barrier", "tensor"),
}
_MESSAGES = ("send", "recv_", "recv_any_source_")

ledger: Ledger | None = None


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


def _flat(tensors: Any) -> list[Any]:
    if isinstance(tensors, list):
        return [tensor for each in tensors for tensor in _flat(each)]
    return [tensors]


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _collective_text(
    operator: str, arguments: Arguments, tensors: list[Any], ranks: list[int]
) -> str:
    name = _COLLECTIVES[operator][0]
    parts = []
    if name.startswith("all_to_all"):  # Each rank may send other sizes.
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


def _is_never_waited_for(frame: FrameType | None) -> bool:
    """Returns whether an asynchronous call comes from a function that names no `wait`."""
    while frame and frame.f_globals.get("__name__") in (__name__, _torch_internals.__name__):
        frame = frame.f_back
    is_from_api = False  # DDP and DTensor call from C++, and always wait.
    while frame and frame.f_globals.get("__name__") in _torch_internals.API_MODULES:
        frame, is_from_api = frame.f_back, True
    return is_from_api and frame is not None and "wait" not in frame.f_code.co_names


def _describe(operator: str, arguments: Arguments, group: GroupInfo) -> Call | None:
    tensors = _flat(arguments["tensors" if operator in _MESSAGES else _COLLECTIVES[operator][1]])
    if not tensors or tensors[0].is_meta:
        return None
    # NCCL and its kin queue a call on the device, apart from the group's calls on the CPU.
    on_nccl = not tensors[0].is_cpu and group.transport != "gloo"
    group_id = f"{group.id}/nccl" if on_nccl else group.id
    place = users_place(sys._getframe())
    peers = tuple(rank for rank in group.ranks if rank != group.rank)
    if operator not in _MESSAGES:
        text = _collective_text(operator, arguments, tensors, group.ranks) + group.label
        is_async = arguments.get("async_op", True)
        is_unattended = on_nccl or (is_async and _is_never_waited_for(sys._getframe()))
        return Call("collective", group.rank, group_id, peers, text, place, 0, is_unattended)
    parts, tag = [], 0 if on_nccl else arguments["tag"]  # NCCL ignores tags.
    for side in arguments.keys() & {"src", "dst"}:
        if not 0 <= arguments[side] < len(group.ranks):
            return None  # torch will refuse it.
        peers = (group.ranks[arguments[side]],)
        parts.append(f"{side}={peers[0]}")
    if tag:
        parts.append(f"tag={tag}")
    kind: Any = "send" if operator == "send" else "recv"
    text = f"{kind}({', '.join(parts)}){group.label}"
    return Call(kind, group.rank, group_id, peers, text, place, tag)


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


def make_call(operator: str, arguments: Arguments, proceed: Callable[[], Any]) -> Any:
    group = _torch_internals.group_of(arguments)
    info = ledger and info_of(group)
    call = info and _describe(operator, arguments, info)
    if not (ledger and call):
        return proceed()
    ledger.record(call)
    if call.kind != "collective" or arguments.get("timeout", -1) >= 0:
        ledger.risked_timeout = True
    if call.kind != "collective":
        return proceed()
    _check_agreement(ledger, call, group)
    if call.is_unattended and (absent := ledger.exits().keys() & call.peers):
        raise left_behind(call, [*absent])
    result = proceed()
    if not arguments.get("async_op", True) and not call.is_unattended:
        try:
            _torch_internals.work_of(result).wait()  # As the caller is about to.
        except RuntimeError as error:
            ledger.risked_timeout = True
            owing = next((ranks for each, ranks in ledger.unanswered() if each == call), ())
            _check_agreement(ledger, call, group)
            if owing:  # gloo names only an address that timed out or closed.
                error.args = (f"{_ranks_text(owing)} left out {call}: {error}",)
            raise
    return result


def _make_monitored_barrier(operator: str, arguments: Arguments, proceed: Callable[[], Any]) -> Any:
    """It is not entered in the ledger: it is there to be left out, and reports that itself."""
    if ledger:
        ledger.risked_timeout = True
    return proceed()


@functools.cache
def _intercept_all() -> None:
    for operator in itertools.chain(_COLLECTIVES, _MESSAGES):
        _torch_internals.intercept(operator, make_call)
    _torch_internals.intercept("monitored_barrier_", _make_monitored_barrier)


def enter_in(new_ledger: Ledger) -> None:
    """Enters each call in this ledger from now on."""
    global ledger
    ledger = new_ledger
    _intercept_all()
