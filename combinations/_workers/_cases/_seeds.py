"""Gives each worker random numbers of its own, from seeds that a rerun can repeat.

A worker is seeded when it starts, and again for each case. A generator that the user's code has
seeded between cases, as at import or in `setUpClass`, is theirs from then on.
"""

import contextlib
import dataclasses
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from combinations._adapters._protocol import Backend

_WORDS = 624
# Code that draws more than these 2 million words between cases is taken to have seeded.
_MAX_TWISTS = 3200


@dataclasses.dataclass(eq=False, repr=False)
class _Generator:
    state: Callable[[], Any]
    seeded: Callable[[int], contextlib.AbstractContextManager[Any]]
    # Given an earlier state and a later one, says whether drawing alone leads to the later.
    leads_to: Callable[[Any, Any], bool]
    # For one whose `seeded` does not put the state back.
    seed: Callable[[int], Any] | None = None
    last_state: Any = None

    def is_unseeded(self) -> bool:
        state = self.state()
        return state == self.last_state or self.leads_to(self.last_state, state)


def _seeding(seed: Callable[[int], object]) -> Callable[[int], Any]:
    return lambda number: contextlib.nullcontext(seed(number))


def _python_words() -> bytes:
    return np.array(random.getstate()[1][:-1], np.uint32).tobytes()


def _numpy_words() -> bytes | None:
    state: Any = np.random.get_state(legacy=False)
    return state["state"]["key"].tobytes() if state["bit_generator"] == "MT19937" else None


def _twists_into(words: bytes | None, later_words: bytes | None) -> bool:
    """Replays a Mersenne Twister, which keeps no record of its seed."""
    if words is None or later_words is None:
        return False
    earlier, later = (np.random.MT19937(0) for _ in range(2))
    for twister, key in ((earlier, words), (later, later_words)):
        state = {"key": np.frombuffer(key, np.uint32), "pos": _WORDS}
        twister.state = {"bit_generator": "MT19937", "state": state}  # type: ignore[typeddict-item]
    blocks = earlier.random_raw((_MAX_TWISTS, _WORDS))[:, :4]
    return bool((blocks == later.random_raw(4)).all(axis=1).any())


def _has_same_seed(state: object, later: object) -> bool:
    return isinstance(state, tuple) and isinstance(later, tuple) and state[0] == later[0]


class WorkerSeeds:
    """The global random generators of one worker.

    Attributes:
        may_have_changed: To be set when code outside a case runs, such as a class's fixtures.
    """

    def __init__(self, backend: Backend | None, seed: int) -> None:
        self._generators = [
            _Generator(_python_words, _seeding(random.seed), _twists_into, random.seed),
            _Generator(_numpy_words, _seeding(np.random.seed), _twists_into, np.random.seed),
        ]
        if backend and backend.random_state() is not None:
            self._generators.append(
                _Generator(backend.random_state, backend.seeded, _has_same_seed)
            )
        self._seed, self.may_have_changed = seed, True
        self._for_life = contextlib.ExitStack()
        for each in self._generators:
            self._for_life.enter_context(each.seeded(seed))
            each.last_state = each.state()

    @contextlib.contextmanager
    def for_case(self, seed: int) -> Iterator[None]:
        if self.may_have_changed:
            self._generators = [each for each in self._generators if each.is_unseeded()]
            self.may_have_changed = False
        with contextlib.ExitStack() as stack:
            for each in self._generators:
                stack.enter_context(each.seeded(seed))
            try:
                yield
            finally:
                # Back to `last_state`, where a backend's context leaves its own.
                for each in self._generators:
                    if each.seed:
                        each.seed(self._seed)
