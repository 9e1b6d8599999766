"""The one thing that a comparison changes when it runs a test again."""

import dataclasses

from combinations._compare._noise import Noise
from combinations._run._case import CaseRun


@dataclasses.dataclass(frozen=True)
class Probe:
    """The orders for an extra run, which is recorded and is not itself compared.

    Attributes:
        shares_seed: Whether every rank starts from rank 0's seed.
        noise: What the framework is to add to its results.
        watches: Whether it is to keep what passes through each module.
    """

    shares_seed: bool = False
    noise: Noise | None = None
    watches: bool = False


def is_probed(run: CaseRun) -> bool:
    return isinstance(run.orders.for_watchers, Probe)


def of(run: CaseRun) -> Probe:
    probe = run.orders.for_watchers
    return probe if isinstance(probe, Probe) else Probe()
