"""Gives each rank of a compared run its seed, and later tests their own random state back."""

import contextlib
import pickle
import random
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from combinations._adapters import _choice, _frontend, _registry, _task
from combinations._adapters._protocol import Backend, UnsupportedError
from combinations._compare import _probe, _readers
from combinations._compare._recording import Recording
from combinations._compare._tree import Reader
from combinations._run import _frontend_cases
from combinations._run._case import CaseRun

SEED = 0
# Hypothesis draws its examples from the run's own seed, unless that is 0.
_EXAMPLES_SEED = 1


def _frameworks(run: CaseRun) -> list[str]:
    """Returns the case's backend, and each other framework that its module imports."""
    own = run.backend_name or _choice.named_by(run.case.row.values)
    return sorted({*filter(None, [own]), *_choice.imported_frameworks(*run.home())})


def readers(run: CaseRun) -> list[Reader]:
    """Returns the readers of those frameworks, and of the frontend if the test uses it."""
    frontend = [_frontend.current().package] if _frontend_cases.backend_for(run) else []
    return _readers.of([*_frameworks(run), *frontend])


def _backends(run: CaseRun) -> list[Backend]:
    backends = []
    for name in _frameworks(run):
        with contextlib.suppress(UnsupportedError):
            backends.append(_registry.load(name))
    return backends


@contextlib.contextmanager
def _seeded(backends: Sequence[Backend], seed: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        for backend in backends:
            stack.enter_context(backend.seeded(seed))
        stack.enter_context(_frontend.current().seeded(seed))
        random.seed(seed)
        np.random.seed(seed)
        yield


def _seed_of_rank(run: CaseRun, first: int) -> int:
    own = _task.current()
    return first + own.rank if own and not _probe.of(run).shares_seed else first


@contextlib.contextmanager
def for_case(run: CaseRun) -> Iterator[None]:
    run.seed = _EXAMPLES_SEED
    with _seeded(_backends(run), _seed_of_rank(run, SEED)):
        yield


@contextlib.contextmanager
def noting_draws(run: CaseRun, recording: Recording) -> Iterator[None]:
    """Leaves in the recording a digest of each generator that was used or seeded meanwhile."""
    backends = _backends(run)
    before = _state(backends)
    yield
    recording.draws = [
        None if later == earlier else zlib.crc32(pickle.dumps(later))
        for earlier, later in zip(before, _state(backends), strict=True)
    ]


def _state(backends: Sequence[Backend]) -> list[Any]:
    numpys = pickle.dumps(np.random.get_state(legacy=False))
    return [random.getstate(), numpys, *(backend.random_state() for backend in backends)]


@contextlib.contextmanager
def for_fixture(run: CaseRun, name: str, outlasting: contextlib.ExitStack) -> Iterator[list[Any]]:
    """Gives a pytest fixture random numbers of its own.

    A fixture may run in the main process for a case in workers, and just before the body for its
    reference. What it draws must then not change what the body draws. But a fixture that gives no
    value and yet touches a generator is there to seed it, so its effect stays.

    Args:
        run: The case.
        name: The fixture's name.
        outlasting: Lasts as long as the case.
    """
    backends = _backends(run)
    given: list[Any] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(_seeded(backends, _seed_of_rank(run, zlib.crc32(name.encode()) >> 1)))
        before = _state(backends)
        yield given
        if all(value is None for value in given) and _state(backends) != before:
            outlasting.enter_context(stack.pop_all())
