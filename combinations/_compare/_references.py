"""Runs references, and keeps the latest for the cases that share them."""

import collections
import contextvars
import dataclasses
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from combinations._compare import _differences, _joining
from combinations._compare._joining import Key, RecordingError, Value
from combinations._compare._recording import Recording
from combinations._run._result import Execute

__tracebackhide__ = True

# The cache drops its oldest references to stay within all of these, but keeps the newest.
MAX_REFERENCES = 1000
MAX_IN_MEMORY = 100_000_000
MAX_ON_DISK = 2_000_000_000
MAX_FILES = 16

# The key of the test whose reference this thread is running.
_running: contextvars.ContextVar[Hashable] = contextvars.ContextVar("reference", default=None)


def is_running(execute: Execute) -> bool:
    """Returns whether the run that `execute` belongs to is a reference, and so needs none."""
    return _running.get() == execute.key


@dataclasses.dataclass
class Reference:
    """How a run of a reference ended.

    Attributes:
        combination: Its values. Holding them keeps their ids, which the cache's key has, in use.
        values: What it recorded.
        recordings: Where that is kept.
        skip: Its reason, if it skipped.
        problem: What went wrong, if no case can be compared with it.
        is_empty: Whether the problem is that it recorded nothing.
        has_run_again: Whether it has been compared with a second run of itself.
        instability: How that run differed, if it did.
        first_user: The case that it was run for.
    """

    combination: Mapping[str, Any]
    values: dict[Key, Value] = dataclasses.field(default_factory=dict)
    recordings: Sequence[Recording] = ()
    skip: str | None = None
    problem: str | None = None
    is_empty: bool = False
    has_run_again: bool = False
    instability: str | None = None
    first_user: object = None


def run(execute: Execute, combination: Mapping[str, Any]) -> Reference:
    token = _running.set(execute.key)
    try:
        result = execute(combination)
    finally:
        _running.reset(token)
    outcome = result.decisive
    if result.status == "skip":
        return Reference(combination, skip=outcome.summary)
    if result.status != "pass":
        return Reference(
            combination, problem=outcome.trace or outcome.summary or "It is expected to."
        )
    recordings = [each for each in result.recorded if each is not None]
    try:
        values = _joining.join(recordings)
    except RecordingError as error:
        is_empty = isinstance(error, _joining.NothingRecordedError)
        return Reference(combination, problem=str(error), is_empty=is_empty)
    return Reference(combination, values, recordings, problem=problem_within(values))


def problem_within(values: Mapping[Key, Value]) -> str | None:
    """Says what is wrong with a run by itself: a NaN, an overflow, or ranks that disagree."""
    for value in values.values():
        arrays = (array for copies in value.leaves.values() for array in copies.values())
        if all(a.kind == "f" and all(np.isinf(x).all() for x in a.chunks()) for a in arrays):
            return f"{value.label!r} holds only infinities, so it would match any other overflow."
    for each in _differences.check(values, values):
        if not each.passes:
            return f"{each.value.label!r} is at fault. {each.explanation(1, with_patterns=False)}"
    return None


def instability(first: Reference, second: Reference) -> str | None:
    """Says how two runs of one reference differ, if they do."""
    if not second.values:
        return None  # It ran before the case's `tearDown`, which may be why it did not pass.
    sides = ("the second run", "the first")
    if sentence := _differences.unmatched_name(second.values, first.values, sides):
        return sentence
    for each in _differences.check(second.values, first.values):
        if not each.passes:
            return each.explanation(1, with_patterns=False)
    return None


def _identity(value: Any) -> object:
    """Equal objects may behave differently, as 1 and 1.0 do, so most count by identity."""
    if type(value) in (bool, int, float, str, type(None)):
        return type(value), value.hex() if type(value) is float else value
    return tuple(map(_identity, value)) if type(value) is tuple else id(value)


class Cache:
    """The references that were used last."""

    def __init__(self) -> None:
        self._references: collections.OrderedDict[Hashable, Reference] = collections.OrderedDict()
        self._lock = threading.Lock()

    def get(self, execute: Execute, combination: Mapping[str, Any], user: object) -> Reference:
        """Returns the reference that has these values, for the case `user`."""
        key = execute.key, frozenset((k, _identity(v)) for k, v in combination.items())
        with self._lock:
            reference = self._references.pop(key, None)
        # A case that runs again, as a flaky test's may, gets a new try at its reference too.
        if reference is None or reference.first_user is user:
            reference = run(execute, combination)
            reference.first_user = user
        with self._lock:
            self._references[key] = reference
            while len(self._references) > 1 and self._is_too_large():
                self._references.popitem(last=False)
        return reference

    def _is_too_large(self) -> bool:
        stores = [each.store for kept in self._references.values() for each in kept.recordings]
        return (
            len(self._references) > MAX_REFERENCES
            or sum(store.in_memory for store in stores) > MAX_IN_MEMORY
            or sum(store.on_disk for store in stores) > MAX_ON_DISK
            or sum(store.on_disk > 0 for store in stores) > MAX_FILES
        )


CACHE = Cache()
