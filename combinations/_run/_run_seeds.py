"""Chooses the seeds of a run's workers, so that the command that reruns a failure repeats them."""

import functools
import os
import re
from typing import NamedTuple

# "CLUSTER:CASE:HASH", or one number for all.
VARIABLE = "COMBINATIONS_SEED"


class Seeds(NamedTuple):
    """The seeds of rank 0 when it started and for one case. Each other rank adds its number."""

    cluster: int
    case: int

    def __str__(self) -> str:
        return f"{self.cluster}:{self.case}:{hash_seed()}"


def _drawn() -> int:
    return int.from_bytes(os.urandom(4), "big") % 10**9  # `random` may have been seeded.


_drawn_once = functools.cache(_drawn)


def _given() -> list[int]:
    """Returns the three seeds of the variable, or none."""
    text = os.environ.get(VARIABLE, "").strip()
    if text and not re.fullmatch(r"\d{1,9}( *: *\d{1,9}){0,2}", text):
        raise ValueError(
            f"{VARIABLE} is {text!r}. Give what a failure's rerun command gives, or a whole "
            "number below a billion."
        )
    numbers = list(map(int, text.split(":"))) if text else []
    return [*numbers, *numbers[-1:] * 2][:3]


def choose(cluster: int | None) -> Seeds:
    """Returns the seeds of a case. `cluster` is the seed of its workers, if they have started."""
    first, case, _ = _given() or [_drawn()] * 3
    return Seeds(first if cluster is None else cluster, case)


def hash_seed() -> int:
    """Returns the hash seed of the even ranks. The odd ones have the next."""
    return (_given() or [_drawn_once()])[-1]
