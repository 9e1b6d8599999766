"""A default process group that outlives its cases, and starts anew if a case spoils it."""

import contextlib
from typing import Any

import torch
import torch.distributed as dist

from strategies import _torch_internals
from strategies._backends._torch import _calls, _mesh
from strategies._backends._torch._ledger import Exit, FinishedCase, Journal, Ledger
from strategies._backends._torch._ranks import Rank

__tracebackhide__ = True

# Whether this rank's device is a GPU. One on the CPU may have started CUDA too, as Adam does.
is_on_card = False


class World:
    """This process's part in the group. Making one waits until every rank has.

    Args:
        rank: Who this process is.
        store: Where the ranks meet.
        journal: Where they enter their calls.
    """

    def __init__(self, rank: Rank, store: Any, journal: Journal) -> None:
        self.rank = rank
        self.ledger = Ledger(journal, rank.count)
        self._store = store
        self._starts = 0
        _calls.enter_in(self.ledger)
        self._start()

    def _start(self) -> None:
        global is_on_card
        if is_on_card := self.rank.device.type == "cuda":
            torch.cuda.set_device(self.rank.device)
        self._starts += 1  # The store keeps the addresses of a group that was destroyed.
        dist.init_process_group(
            self.rank.transport,
            store=dist.PrefixStore(f"combinations/{self._starts}", self._store),
            rank=self.rank.index,
            world_size=self.rank.count,
            device_id=self.rank.bound_device,
        )
        self._group = dist.group.WORLD
        self._info = _calls.info_of(self._group)

    @property
    def is_default(self) -> bool:
        """Whether the default group is still this one: a test may have destroyed it."""
        return bool(dist.is_initialized()) and dist.group.WORLD is self._group

    def abort(self) -> None:
        """Makes whatever is pending in any of this rank's groups fail."""
        abort_groups(self._group)

    def restart(self) -> None:
        """Replaces all groups by a new default one. Every rank must call it."""
        self.abort()  # A group is not freed while it has a pending call.
        if dist.is_initialized():
            dist.destroy_process_group()
        _mesh.forget_all()
        self._start()

    def leave_case(self) -> None:
        risked, self.ledger.risked_timeout = self.ledger.risked_timeout, False
        self.ledger.record(Exit(self.rank.index, not self.is_default, dist.get_pg_count(), risked))

    def is_spoilt_by(self, ending: FinishedCase) -> bool:
        """Returns whether the next case needs a new group. Every rank must ask, and all agree."""
        # A call that is still pending would be answered by one of the next case.
        is_unsettled = any(
            self._info and call.group.startswith(self._info.id) for call, _ in ending.unanswered
        )
        was_destroyed = any(each.destroyed_world for each in ending.exits)
        if is_unsettled or was_destroyed or has_unequal_groups(ending):
            return True
        return any(each.risked_timeout for each in ending.exits) and not self._is_connected()

    def _is_connected(self) -> bool:
        """Returns whether the group still works: gloo closes it when a call times out."""
        with contextlib.suppress(RuntimeError):
            if "gloo" in self.rank.transport:
                dist.all_reduce(torch.zeros(1, dtype=torch.int32, device="cpu"))
            return True
        return False


def abort_groups(*others: Any) -> None:
    """Makes whatever is pending fail, in each group that torch knows of and in these others."""
    _torch_internals.abort(*filter(_calls.info_of, {*others, *_torch_internals.all_groups()}))


def has_unequal_groups(ending: FinishedCase) -> bool:
    """torch numbers its groups, so ranks that have made different numbers can form no more."""
    if any(each.destroyed_world for each in ending.exits):
        return False
    return len({each.group_count for each in ending.exits}) > 1


def check_groups(ending: FinishedCase) -> None:
    if has_unequal_groups(ending):
        raise _calls.LeftBehindError(
            "The ranks have made different numbers of groups. Every rank must call new_group, "
            "even one that is not to be a member."
        )
