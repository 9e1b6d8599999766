"""What one run of a case gives."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from combinations._matrix._algebra import Decorator
from combinations._run._outcome import WORST_FIRST, Outcome


class Result(NamedTuple):
    """The result of a run that no runner was told of.

    Attributes:
        outcomes: All that happened, subTests and teardown included.
        seconds: How long it took.
        recorded: Each process's `CaseRun.recorded`, by rank, if the body passed in all.
        backend_name: The backend that it ran on, if it needed one.
    """

    outcomes: Sequence[Outcome]
    seconds: float
    recorded: Sequence[Any]
    backend_name: str | None

    @property
    def decisive(self) -> Outcome:
        """The worst outcome. A subTest's skip does not count."""
        counted = [each for each in self.outcomes if each.kind != "skip" or not each.subtest]
        return min(counted, key=lambda each: WORST_FIRST.index(each.kind), default=Outcome("pass"))

    @property
    def status(self) -> Literal["pass", "skip", "expected", "failure", "error"]:
        """How it ended. Any expected failure is "expected", and an unexpected success a pass."""
        kind = self.decisive.kind
        return "expected" if kind == "xfail" else kind


class Orders(NamedTuple):
    """What sets an extra run apart from a case with the same values.

    Attributes:
        for_watchers: Plain data that the test's watchers find in every process of the run.
        is_isolated: Whether it needs workers that run nothing else, even if it has one process.
            What it leaves in the user's caches then reaches no case.
    """

    for_watchers: object = None
    is_isolated: bool = False


NO_ORDERS = Orders()


class Execute(Protocol):
    """Runs one test with any values, with its own `setUp` and fixtures, here or in workers.

    `marks` are those that a row with these values would have. A listed row keeps its own.

    Attributes:
        key: Equal for two that run the same test, with the same class and pytest parameters.
    """

    key: Hashable

    def listed(self) -> Sequence[Mapping[str, object]]:
        """Returns the combinations that the test's matrix lists."""

    def __call__(
        self,
        values: Mapping[str, object],
        marks: Sequence[Decorator] = (),
        orders: Orders = NO_ORDERS,
    ) -> Result: ...
