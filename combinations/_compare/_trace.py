"""What passes through a model's modules in a watched run. A framework's reader fills it in."""

import abc
import sys
from typing import Literal, NamedTuple

from combinations._run import _stacks

Side = Literal["input", "output", "output's gradient", "input's gradient", "parameter's gradient"]


class Site(NamedTuple):
    """Where a tensor was seen.

    Attributes:
        module: The module's name in its model, with no wrapper's. "" for the model itself.
        kind: The name of its class.
        place: The file and line of its call.
        holds: Which modules in it have parameters. A pipeline's stage may have only some.
        side: Which of its tensors this is.
        slot: Tells apart those of one side.
    """

    module: str
    kind: str
    place: str
    holds: frozenset[str] = frozenset()
    side: Side = "input"
    slot: str = ""


class Draw(NamedTuple):
    """A call that drew random numbers. Two with equal fingerprints drew the same."""

    function: str
    place: str
    module: str | None
    fingerprint: object


class Trace(abc.ABC):
    """The tensors and the draws of one process, in order."""

    def __init__(self) -> None:
        self.draws: list[Draw] = []

    @abc.abstractmethod
    def add(self, site: Site, tensor: object, replica: int | None = None) -> None:
        """Keeps a copy of a `tensor` that a `replica` had at `site`."""

    def drew(self, function: str, fingerprint: object, module: str | None = None) -> None:
        """Notes that a `function` has drawn numbers with this `fingerprint`, in a `module`."""
        self.draws.append(Draw(function, _stacks.users_place(sys._getframe()), module, fingerprint))

    @staticmethod
    def place_outside(*packages: str) -> str:
        """Returns "file.py:line" for the innermost caller that is in none of these `packages`."""
        frames = _stacks.walk(sys._getframe(1))
        outside = (x for x in frames if not _stacks.module_of(x).startswith(packages))
        return next((_stacks.describe(frame).place for frame in outside), "")
