"""Measures how far rounding alone can move each leaf, by running the reference with noise.

The framework's reader adds the noise, in workers that run no case. A run with none goes first. It
fills the user's caches with clean values, and the noisy runs are measured against it, so that
nothing but the noise can count toward a floor.

Three runs are enough for most leaves. But a lone number may stay put three times by chance, and a
jump, as when a router picks another expert, may not come up. So before a case is accused there are
more runs, whose louder noise finds such things, and whose changes are scaled down to match.
"""

import dataclasses
from collections.abc import Iterator

from combinations._compare import _differences, _distance
from combinations._compare._differences import Floors
from combinations._compare._distance import Floor
from combinations._compare._noise import Noise
from combinations._compare._runs import Run
from combinations._run._result import Execute

# The gain of each noisy run, in two rounds.
ROUNDS = ((1, 1, 1), (2, 2, 2, 2, 2, 2))


@dataclasses.dataclass
class Measured:
    """The floors of one reference, as far as they have been needed.

    Attributes:
        reference: Its run.
        noise: That of the run with none.
        rounds: The floors after each round. A verdict must not depend on how many are cached.
        obstacle: Why the first round gave no floors, if it did not.
    """

    reference: Run
    noise: Noise
    rounds: list[Floors] = dataclasses.field(default_factory=list)
    obstacle: str | None = None

    def after(self, execute: Execute, rounds: int) -> Floors:
        """Returns the floors that so many rounds give."""
        while len(self.rounds) < rounds:
            floors = dict(self.rounds[-1]) if self.rounds else {}
            if self.obstacle is None:
                self._measure(execute, floors)
            self.rounds.append(floors)
        return self.rounds[rounds - 1]

    def _run(self, execute: Execute, seed: int = 0, gain: float = 0.0) -> Run:
        noise = dataclasses.replace(self.noise, seed=seed, gain=gain)
        return self.reference.again(execute, dataclasses.replace(self.reference.probe, noise=noise))

    def _measure(self, execute: Execute, floors: Floors) -> None:
        quiet = self._run(execute)
        if quiet.failure:
            self.obstacle = f"in a worker of its own, it ends with {quiet.failure.summary}"
            return
        # Another process may round in another way. If it does, it must at least repeat itself.
        if not _agree(quiet, self.reference) and not _agree(self._run(execute), quiet):
            self.obstacle = "it does not give the same numbers twice"
            return
        first_seed = 1 + sum(map(len, ROUNDS[: len(self.rounds)]))
        for seed, gain in enumerate(ROUNDS[len(self.rounds)], first_seed):
            noisy = self._run(execute, seed, gain)
            if noisy.failure:
                if not floors:
                    self.obstacle = f"with noise added, it ends with {noisy.failure.summary}"
                return
            for leaf, distance in _changes(noisy, quiet):
                whole, peak = floors.get(leaf, Floor())
                floors[leaf] = Floor(
                    max(whole, distance.error / gain), max(peak, distance.peak_error / gain)
                )


def _agree(first: Run, second: Run) -> bool:
    return _differences.are_alike(first.values, second.values)


def _changes(noisy: Run, quiet: Run) -> Iterator[tuple[_differences.LeafKey, _distance.Distance]]:
    """Yields how far each leaf has moved, unless it has not, or there is no measure of that."""
    for key, value in quiet.values.items():
        moved = noisy.values[key].leaves if key in noisy.values else {}
        for path in value.leaves.keys() & moved.keys():
            after, before = (next(iter(each[path].values())) for each in (moved, value.leaves))
            if after.shape == before.shape and before.kind in "fc":
                distance = _distance.measure(after, before)
                if distance.error and not distance.non_finite:
                    yield (key, path), distance
