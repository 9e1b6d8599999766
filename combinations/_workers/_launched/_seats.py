"""Works out, once for all ranks, which of them share a machine or its cards."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from combinations._adapters._launcher import Launch
from combinations._adapters._task import Cards, Node


class Arrival(NamedTuple):
    """What a rank says of itself.

    Attributes:
        launch: Its place, as its launcher tells it.
        program: Its Python's version and its working folder, which its worker will need to match.
        cards: The UUID of each GPU that it may use. Numbers would not do: Slurm gives all 0.
    """

    launch: Launch
    program: str
    cards: tuple[str, ...]


class Seat(NamedTuple):
    """A rank's place. `own_cards` is its share of those that it sees, if there are enough."""

    node: Node
    cards: Cards
    own_cards: tuple[str, ...]


def visible_cards() -> tuple[str, ...]:
    if not shutil.which("nvidia-smi"):
        return ()
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    cards = [] if listed.returncode else listed.stdout.split()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return tuple(cards)
    by_name = {str(number): card for number, card in enumerate(cards)}
    names = (name.strip() for name in visible.split(","))
    return tuple(by_name.get(n, n) for n in names if n in by_name or n.startswith(("GPU-", "MIG-")))


def assign(arrivals: Sequence[Arrival], hosts: Sequence[str]) -> list[Seat]:
    machines = list(dict.fromkeys(hosts))
    sharers: dict[tuple[str, tuple[str, ...]], list[int]] = {}
    for rank, (host, each) in enumerate(zip(hosts, arrivals, strict=True)):
        sharers.setdefault((host, each.cards), []).append(rank)
    are_enough = all(len(cards) >= len(ranks) for (_, cards), ranks in sharers.items())
    seats = []
    for rank, (host, each) in enumerate(zip(hosts, arrivals, strict=True)):
        ranks, launch = sharers[host, each.cards], each.launch
        place = ranks.index(rank)
        node = Node(machines.index(host), len(machines), launch.local_rank, launch.local_count)
        own = each.cards[place :: len(ranks)] if are_enough else ()
        seats.append(Seat(node, Cards(place, len(ranks), are_enough), own))
    return seats
