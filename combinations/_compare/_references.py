"""Runs references, and keeps the latest, with their floors, for the cases that share them."""

import collections
import dataclasses
import threading
from collections.abc import Hashable, Mapping

from combinations._compare import _differences, _runs, _wording
from combinations._compare._floors import Measured
from combinations._compare._layers import WatchedReference
from combinations._compare._noise import Noise
from combinations._compare._probe import Probe
from combinations._compare._runs import Run
from combinations._run._result import Execute

__tracebackhide__ = True

# The cache drops its oldest references to stay within all of these, but keeps the newest.
MAX_REFERENCES = 1000
MAX_IN_MEMORY = 100_000_000
MAX_ON_DISK = 2_000_000_000
MAX_FILES = 16


@dataclasses.dataclass
class Reference:
    """A run that cases are compared with.

    Attributes:
        run: The run. Holding its combination keeps the ids in the cache's key in use.
        first_user: The case that it was run for.
        problem: What is wrong with it by itself, once that has been looked into.
        floors: By the kind of noise that a case has needed.
        instability: How a second run differed, or "" if it did not. None until there is one.
    """

    run: Run
    first_user: object
    problem: str | None = None
    floors: dict[Noise, Measured] = dataclasses.field(default_factory=dict)
    instability: str | None = None

    def run_again(self, execute: Execute) -> str:
        """Says how a second run differs, if it does."""
        if self.instability is None:
            self.instability = _instability(self.run, self.run.again(execute, self.run.probe))
        return self.instability


def _instability(first: Run, second: Run) -> str:
    if second.failure:
        return ""  # It ran before the case's `tearDown`, which may be why it did not pass.
    sides = ("the second run", "the first")
    if sentence := _differences.unmatched_name(second.values, first.values, sides):
        return sentence
    checks = _differences.check(second.values, first.values)
    return next((_wording.of_value(each, None) for each in checks if not each.passes), "")


def _identity(value: object) -> object:
    """Equal objects may behave differently, as 1 and 1.0 do, so most count by identity."""
    if type(value) in (bool, int, float, str, type(None)):
        return type(value), value.hex() if type(value) is float else value
    return tuple(map(_identity, value)) if type(value) is tuple else id(value)


class Cache:
    """The references that were used last."""

    def __init__(self) -> None:
        self._references: collections.OrderedDict[Hashable, Reference] = collections.OrderedDict()
        self._lock = threading.Lock()
        self._watched: tuple[Reference, Noise, WatchedReference] | None = None

    def get(
        self, execute: Execute, combination: Mapping[str, object], probe: Probe, user: object
    ) -> Reference:
        """Returns the reference that has these values, for the case `user`."""
        key = execute.key, probe, frozenset((k, _identity(v)) for k, v in combination.items())
        with self._lock:
            reference = self._references.pop(key, None)
        # A case that runs again, as a flaky test's may, gets a new try at its reference too.
        if reference is None or reference.first_user is user:
            reference = Reference(_runs.make(execute, combination, probe), user)
        with self._lock:
            self._references[key] = reference
            while len(self._references) > 1 and self._is_too_large():
                self._references.popitem(last=False)
        return reference

    def watched(self, reference: Reference, noise: Noise, execute: Execute) -> WatchedReference:
        """Returns a reference with its modules watched. That is large, so only the last is kept."""
        if not self._watched or self._watched[0] is not reference or self._watched[1] != noise:
            self._watched = reference, noise, WatchedReference(reference.run, noise, execute)
        return self._watched[2]

    def _is_too_large(self) -> bool:
        stores = [x.store for kept in self._references.values() for x in kept.run.recordings]
        return (
            len(self._references) > MAX_REFERENCES
            or sum(store.in_memory for store in stores) > MAX_IN_MEMORY
            or sum(store.on_disk for store in stores) > MAX_ON_DISK
            or sum(store.on_disk > 0 for store in stores) > MAX_FILES
        )


CACHE = Cache()
