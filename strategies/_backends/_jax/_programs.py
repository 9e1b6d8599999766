"""Sees each run of a program on several devices: to list its collectives, and to compare it.

JAX trusts all processes to run the same programs. So before a process runs one that has a
collective, it posts what it has run since the last such one, and reads what its peers have posted.
Nobody waits, and still the later of two that differ finds out before their data can mix.
"""

import collections
import contextlib
import functools
import hashlib
import json
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from combinations.backend import CollectiveCall, turns
from combinations.backend.deadlocks import users_place
from strategies import _traffic
from strategies._backends._jax import _hlo, _internals

__tracebackhide__ = True

_Processes = tuple[int, ...]


class _Run(NamedTuple):
    digest: str
    name: str
    place: str
    has_collective: bool


class _Program:
    """What is known of an executable. Each part is worked out when first needed."""

    def __init__(self, executable: _internals.Executable) -> None:
        self._executable = executable
        devices = executable.shardings[0].device_set
        self.processes = tuple(sorted({device.process_index for device in devices}))

    @functools.cached_property
    def run(self) -> _Run:
        text = self._executable.canonical_text()
        digest = hashlib.sha256(text.encode())
        for array in self._executable.constants:
            if getattr(array, "is_fully_addressable", True):
                is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
                with jax.transfer_guard("allow"):
                    digest.update(
                        np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
                    )
        has_collective = bool(_hlo.COLLECTIVE.search(text))
        return _Run(digest.hexdigest()[:16], self._executable.name, "", has_collective)

    @functools.cached_property
    def collectives(self) -> list[CollectiveCall]:
        shardings = self._executable.shardings
        axes = {"": shardings[0].num_devices}
        for each in shardings:
            if isinstance(each, jax.NamedSharding):
                axes = {str(name): size for name, size in each.mesh.shape.items()}
        return _hlo.collectives(self._executable.text(), axes)


class _Case:
    """The runs of one case, for each set of processes that a mesh spans."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.unposted: dict[_Processes, list[_Run]] = collections.defaultdict(list)
        self._posts: collections.Counter[_Processes] = collections.Counter()

    def post(self, processes: _Processes) -> None:
        runs, store = self.unposted.pop(processes), _internals.key_value_store()
        self._posts[processes] += 1
        folder = f"combinations/{self.number}/{processes}/{self._posts[processes]}"
        try:
            store.key_value_set(f"{folder}/{jax.process_index()}", json.dumps(runs))
            posts = store.key_value_dir_get(folder)
        except jax.errors.JaxRuntimeError:  # The coordinator has died, which JAX will report.
            return
        for key, posted in posts:
            theirs = [_Run(*fields) for fields in json.loads(posted)]
            _compare({int(key.rpartition("/")[2]): theirs, jax.process_index(): runs})


_programs: weakref.WeakKeyDictionary[object, _Program] = weakref.WeakKeyDictionary()
_case: _Case | None = None


def _first_difference(runs: dict[int, list[_Run]]) -> dict[int, _Run] | None:
    """A program with no collective may be left out, as when one rank alone checks a loss."""
    last = {rank: each[-1] for rank, each in runs.items()}
    if len(runs) == 1 or len({each.has_collective for each in last.values()}) > 1:
        return None  # One of them has left the case, which deadlock detection will tell.
    fewer, more = sorted(runs, key=lambda rank: len(runs[rank]))
    remaining = iter(runs[more])
    for run in runs[fewer]:
        if not any(run.digest == each.digest for each in remaining):
            known = {each.digest for each in runs[fewer]}
            others = [each for each in runs[more] if each.digest not in known] or runs[more]
            other = max(others, key=lambda each: each.place == run.place)
            return {fewer: run, more: other}
    return None


def _compare(runs: dict[int, list[_Run]]) -> None:
    if difference := _first_difference(runs):
        low, high = sorted(difference)
        lines = (f"rank {n} ran {run.name} at {run.place}" for n, run in sorted(difference.items()))
        raise RuntimeError(
            f"rank {high} ran another program than rank {low}: {'; '.join(lines)}. On a mesh that "
            "spans processes, all must run the same programs, with the same constants and shapes, "
            "in the same order. Give a process's own values as a sharded argument, or work on "
            "them in NumPy: under jax.set_mesh, every new array is on the mesh."
        )


def _is_watched(shardings: Sequence[Any]) -> bool:
    if not shardings or shardings[0].num_devices == 1:
        return False
    return bool(_traffic.listeners) or not (_case is None or shardings[0].is_fully_addressable)


def _before_run(key: object, executable: _internals.Executable) -> None:
    if key not in _programs:
        _programs[key] = _Program(executable)
    program, place = _programs[key], users_place(sys._getframe())
    for call in program.collectives if _traffic.listeners else ():
        _traffic.announce(call._replace(where=call.where or place))
    if _case is None or len(program.processes) == 1:
        return
    # Another thread's programs fall among the main thread's in no fixed order.
    if program.run.has_collective or threading.current_thread() is threading.main_thread():
        _case.unposted[program.processes].append(program.run._replace(place=place))
    if program.run.has_collective:
        _case.post(program.processes)
        turns.pause(())


@functools.cache
def _intercept() -> None:
    _internals.intercept_runs(_is_watched, _before_run)


def start_comparing() -> None:
    global _case
    _case = _Case(0)
    # The other calls return before their peers have answered, so no turn can start after them.
    for name in ("broadcast_one_to_all", "process_allgather"):
        setattr(multihost_utils, name, turns.waiting()(getattr(multihost_utils, name)))
    _intercept()


def end_case() -> None:
    """Compares what was run after the last collective."""
    global _case
    if ended := _case:
        _case = _Case(ended.number + 1)
        for processes in list(ended.unposted):
            ended.post(processes)


@contextlib.contextmanager
def watch_collectives(listener: Callable[[CollectiveCall], None]) -> Iterator[None]:
    _internals.check("collectives()")
    _intercept()
    _internals.forget_shortcuts()
    try:
        with _traffic.listening(listener):
            yield
    finally:
        _internals.forget_shortcuts()
