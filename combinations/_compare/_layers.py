"""Compares what the modules of a failing case and of its reference take and give.

The case runs once more, watched, and the reference four times, to measure each tensor's floor.
"""

import collections
import dataclasses
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from combinations._compare import _distance, _floors, _matching, _runs
from combinations._compare._matching import Match
from combinations._compare._noise import Floats, Noise
from combinations._compare._runs import Run
from combinations._compare._storage import Array
from combinations._compare._trace import Site
from combinations._run._result import Execute

MAX_SECONDS = 60

PHASES = {
    "input": "forward",
    "output": "forward",
    "output's gradient": "backward",
    "input's gradient": "backward",
    "parameter's gradient": "gradient",
}

# A module's name, a side and a slot.
_Name = tuple[str, str, str]
# The site and the array of each call, by rank or replica.
_Calls = dict[int, list[tuple[Site, Array]]]


@dataclasses.dataclass(frozen=True)
class Step:
    """One tensor of the reference, and how the case's compares.

    Attributes:
        site: Where the case had it.
        match: How near it is.
        floor: The error that rounding gives.
        allowed: The largest error that counts as a match.
        scale: The factor by which all gradients of its phase differ, which is not counted.
    """

    site: Site
    match: Match
    floor: float
    allowed: float
    scale: float

    @property
    def phase(self) -> str:
        return PHASES[self.site.side]

    @property
    def error(self) -> float:
        return _matching.error_of(self.match.distance)

    @property
    def differs(self) -> bool:
        return self.error > self.allowed

    @property
    def floors(self) -> float:
        return self.error / self.floor if self.floor else math.inf if self.error else 0.0


class WatchedReference:
    """A reference that has run with its modules watched. `run.failure` is set if it could not."""

    def __init__(self, reference: Run, noise: Noise, execute: Execute) -> None:
        def run(seed: int, gain: float) -> Run:
            own = dataclasses.replace(noise, seed=seed, gain=gain)
            probe = dataclasses.replace(reference.probe, noise=own, watches=True)
            return reference.again(execute, probe)

        self.run = run(0, 0)
        self.calls = _by_name(self.run)
        self.floors: dict[Array, float] = collections.defaultdict(float)
        for seed, gain in enumerate(_floors.ROUNDS[0] if self.calls else (), 1):
            noisy = run(seed, gain)
            if noisy.failure:
                self.run = noisy
                return
            for name, by_holder in _by_name(noisy).items():
                for holder, calls in by_holder.items():
                    for (_, moved), (_, array) in zip(
                        calls, self.calls[name][holder], strict=False
                    ):
                        if moved.shape == array.shape:
                            error = _distance.measure(moved, array).error / gain
                            self.floors[array] = max(self.floors[array], error)


def _tensors(run: Run) -> Iterator[tuple[int, Site, Array]]:
    """Yields each tensor with its holder, taking the ranks in turn."""
    for turn in itertools.zip_longest(*(each.trace.tensors for each in run.recordings)):
        for rank, (site, replica, array) in ((i, x) for i, x in enumerate(turn) if x):
            yield rank if replica is None else replica, site, array


def _by_name(run: Run, known: set[str] | None = None) -> dict[_Name, _Calls]:
    """Groups a run's tensors. A rank's names lose any prefix that keeps them from being `known`."""
    names = collections.defaultdict(set)
    for holder, site, _ in _tensors(run):
        names[holder].add(site.module)
    prefixes = {holder: _prefix(own, known) if known else "" for holder, own in names.items()}
    found: dict[_Name, _Calls] = collections.defaultdict(lambda: collections.defaultdict(list))
    for holder, site, array in _tensors(run):
        if (module := _without(prefixes[holder], site.module)) is not None:
            found[module, site.side, site.slot][holder].append(
                (site._replace(module=module), array)
            )
    return found


def _without(prefix: str, name: str) -> str | None:
    is_inside = not prefix or f"{name}.".startswith(f"{prefix}.")
    return name.removeprefix(prefix).removeprefix(".") if is_inside else None


def _prefix(names: set[str], known: set[str]) -> str:
    """Returns the name that the reference's model has in a wrapper, such as a pipeline's stage."""
    tried = sorted({".".join(name.split(".")[:depth]) for name in names for depth in range(3)})
    return max(tried, key=lambda prefix: sum(_without(prefix, name) in known for name in names))


def _of_their_stages(
    own: Mapping[_Name, _Calls], theirs: Mapping[_Name, _Calls]
) -> dict[_Name, _Calls]:
    """Each stage of a pipeline may call a module. Only one with all its parameters counts."""
    stages: dict[int, frozenset[str]] = collections.defaultdict(frozenset)
    for calls in own.values():
        for holder, ((site, _), *_) in calls.items():
            stages[holder] = max(stages[holder], site.holds, key=len)
    kept = {}
    for name in own.keys() & theirs.keys():
        calls, whole = own[name], next(iter(theirs[name].values()))[0][0].holds
        if len({stages[holder] for holder in calls}) > 1:
            calls = {h: each for h, each in calls.items() if whole and each[0][0].holds == whole}
        if calls:
            kept[name] = calls
    return kept


def _numbers(site: Site, array: Array) -> Floats:
    """Returns an array's rows. A parameter's are in a fixed order, so they count as one."""
    shape = (1, *array.shape) if PHASES[site.side] == "gradient" else array.shape
    numbers: Floats = array.read(0, array.size).astype(float).reshape(shape)
    return numbers


def _size(calls: _Calls) -> float:
    sizes = [(_distance.measure(x, x)) for each in calls.values() for _, x in each]
    return math.hypot(*(x.norm for x in sizes)) / math.sqrt(sum(x.counted for x in sizes) or 1)


def _scales(own: Mapping[_Name, _Calls], theirs: Mapping[_Name, _Calls]) -> dict[str, float]:
    """A rank's loss is a mean over fewer rows, and clipping scales every parameter's gradient."""
    ratios: dict[str, list[float]] = collections.defaultdict(list)
    for name in (each for each in theirs if each in own):
        phase = PHASES[name[1]]
        is_needed = phase == "gradient" or (phase == "backward" and not ratios[phase])
        if is_needed and (size := _size(theirs[name])) and (own_size := _size(own[name])):
            ratios[phase].append(own_size / size)
    return {phase: statistics.median_high(each) for phase, each in ratios.items() if each}


def axes_of(run: Run) -> dict[str, int]:
    topology = _runs.topology_in(run.combination)
    return topology.axes if topology else {"replicas": len(run.recordings)}


def steps(case: Run, reference: WatchedReference) -> Iterator[Step]:
    """Yields a step for each tensor of the reference that the case has too, in order.

    Raises:
        TimeoutError: After `MAX_SECONDS`.
    """
    deadline, theirs = time.monotonic() + MAX_SECONDS, reference.calls
    own = _of_their_stages(_by_name(case, {module for module, _, _ in theirs}), theirs)
    scales, sizes = _scales(own, theirs), list(axes_of(case).values())
    is_whole = math.prod(axes_of(reference.run).values()) == 1
    if not is_whole and axes_of(reference.run) != axes_of(case):
        return
    for holder, site, array in _tensors(reference.run):
        if time.monotonic() > deadline:
            raise TimeoutError(f"comparing them took more than {MAX_SECONDS} s")
        name = site.module, site.side, site.slot
        calls = {h: each for h, each in own.get(name, {}).items() if is_whole or h == holder}
        if not calls or not all(map(_are_alike, calls.values())):
            continue
        grid = {
            tuple(map(int, np.unravel_index(h % math.prod(sizes), sizes))): np.concatenate(
                [_numbers(*call) for call in each]
            )
            for h, each in calls.items()
        }
        own_site, own_array = next(iter(calls.values()))[0]
        floor, allowed = _bounds(array, own_array, reference.floors[array])
        expected, scale = _numbers(site, array), scales.get(PHASES[site.side], 1.0)
        rows = len(expected) * len(theirs[name][holder])
        with np.errstate(all="ignore"):
            match = _matching.best(grid, expected, rows, scale, allowed)
        if match and not (match.is_reordered and match.distance.error > allowed):
            yield Step(own_site, match, floor, allowed, scale)


def _are_alike(calls: Sequence[tuple[Site, Array]]) -> bool:
    return len({array.shape[1:] for _, array in calls}) == 1


def _bounds(expected: Array, actual: Array, moved: float) -> tuple[float, float]:
    """Returns the floor of a tensor, and the error that is allowed in it."""
    size = _distance.measure(expected, expected).size
    precisions = [*filter(None, map(_distance.precision_of, (expected, actual)))]
    floor = max([moved, *(size * each.epsilon / 2 for each in precisions)])
    return floor, max([_distance.FLOORS * floor, *(size * each.tolerance for each in precisions)])
