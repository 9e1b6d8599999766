"""A generated case, one run of it, and what may watch that run."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from combinations._adapters import _choice, _registry
from combinations._adapters._protocol import Backend
from combinations._matrix._algebra import Decorator, Origin
from combinations._report._record import Compared, ModuleDifference
from combinations._run._body import Body
from combinations._run._hooks import TestCombination
from combinations._run._outcome import Outcome
from combinations._run._placement import Placement
from combinations._run._result import NO_ORDERS, Execute, Orders
from combinations._run._turns import Schedule

# The attribute under which a generated method keeps its Case.
CASE = "_combinations_case"
# The attribute under which a class keeps its own cases by name, for a wrapper may hide CASE.
CASES = "_combinations_cases"
# The pytest parameter through which a generated function gets its Case.
CASE_PARAMETER = "_combination"
# The attribute that leads from any decorator above `generate` to its `Generated`.
GENERATED = "_combinations_generated"
# The attribute under which a function or a class keeps its watchers.
WATCHERS = "_combinations_watchers"

_Test = TypeVar("_Test")


class NamedRow(NamedTuple):
    """A named combination."""

    values: dict[str, Any]
    suffix: str
    description: str
    marks: tuple[Decorator, ...]
    origins: tuple[Origin, ...] = ()
    id: str | None = None  # What pytest shows in brackets, if the user chose it.


@dataclasses.dataclass(frozen=True, eq=False)
class Test:
    """What the cases of one test share.

    Attributes:
        name: The test's name, without a case's suffix.
        body: The function that the user wrote.
        hooks: Its hooks, the defaults included.
        plain: True if its cases are only values, with nothing to judge, enter or build.
    """

    __test__ = False

    name: str
    body: Body
    hooks: tuple[TestCombination, ...]
    plain: bool


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Case:
    """One test with one combination.

    Attributes:
        test: The test.
        row: The combination.
        entry: The test under `generate` and any decorators above it, this case's marks included.
        inner: The case of a method that a class-level `generate` multiplied into this one.
        name: The name of its method.
        is_listed: False if its values are not a row of the matrix. `inner` then runs it.
    """

    test: Test
    row: NamedRow
    entry: Callable[..., Any]
    inner: "Case | None" = None
    name: str = ""
    is_listed: bool = True

    def __repr__(self) -> str:
        return self.row.description

    def extends(self, other: "Case") -> bool:
        return self is other or (self.inner is not None and self.inner.extends(other))


class Exploration(NamedTuple):
    """What `explore` has found: the words for a failure, and any that an extra run has had."""

    words: str
    failure: Outcome | None


@dataclasses.dataclass(eq=False, repr=False)
class Entered:
    """What lasts from before a run's set-up until after its teardown.

    Attributes:
        exits: The contexts around it.
        built: The arguments that a pytest fixture asked for, and so were built before the body.
        in_mode: Whether its mode was entered early, to build those.
    """

    exits: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    built: dict[str, object] = dataclasses.field(default_factory=dict)
    in_mode: bool = False


class CaseRun:
    """One run of a case, from `setUp` to `tearDown`.

    Attributes:
        case: The case.
        owner: The class that it runs on; None for a function.
        instance: The test's `self`, once there is one.
        is_extra: Whether comparison or diagnosis asked for it, so that no runner is told of it.
        orders: What they asked of it.
        member: In a worker, the watcher that has it take its part in the cluster.
        fixture_names: The pytest fixtures that it has, and the keys that those name.
        backend_name: Set once the case has loaded a backend.
        simulated: Whether its accelerators are virtual CPUs.
        is_prepared: Whether its preflight is done.
        refusal: What the preflight or a watcher raised to skip or fail it.
        is_refused_by_preflight: Whether it was the preflight, which may be done again.
        placement: The workers that it needs. None if it runs in this process.
        in_workers: Runs its body in workers that a runner has already set up for it.
        entered: What surrounds it, once that has been entered.
        body_reached: Whether the decorators above `generate` have called down.
        misused: Whether it failed for how it is written, not for what it checks.
        seed: A random number that is the same in all its processes. 0 if it has only one.
        schedule: The order in which its ranks take turns.
        exploration: How its other schedules went.
        shared_folder: The path of `shared_tempdir()`, once there is one.
        rerun_variables: What the command that runs it again must set, to get the same seeds.
        recorded: What a watcher keeps of the body in this process. It must be picklable.
        recorded_by_rank: Each process's `recorded`, once the body has passed in all.
        compared: For the report, how far each recorded value was from its reference.
        modules: For the report, how far each module was from the reference's, in order.
        own_reference: For the report, whether it is the reference of its own comparison.
        own_harness: For the report, why its framework's harness started its ranks, if it did.
    """

    case: Case
    owner: type | None
    instance: Any = None
    is_extra: bool = False
    orders: Orders = NO_ORDERS
    member: "Watcher | None" = None
    fixture_names: Collection[str] = ()
    backend_name: str | None = None
    simulated: bool = False
    is_prepared: bool = False
    refusal: BaseException | None = None
    is_refused_by_preflight: bool = False
    placement: Placement | None = None
    in_workers: Callable[[], Outcome] | None = None
    entered: Entered | None = None
    body_reached: bool = False
    misused: bool = False
    seed: int = 0
    schedule: Schedule | None = None
    exploration: Exploration | None = None
    shared_folder: str | None = None
    rerun_variables: dict[str, str] | None = None
    recorded: Any = None
    recorded_by_rank: Sequence[Any] = ()
    compared: Sequence[Compared] = ()
    modules: Sequence[ModuleDifference] = ()
    own_reference: bool = False
    own_harness: str = ""

    def __init__(self, case: Case, owner: type | None, instance: object = None) -> None:
        # The defaults stay on the class: a large matrix makes many runs, and uses few of them.
        self.case = case
        self.owner = owner
        self.instance = instance

    @property
    def watchers(self) -> "tuple[Watcher, ...]":
        """Its watchers: its class's, then its test's, then those that `mark` gave it."""
        found: tuple[Watcher, ...] = (
            getattr(self.owner, WATCHERS, ())
            + getattr(self.case.test.body, WATCHERS, ())
            + getattr(self.case.entry, WATCHERS, ())
        )
        if self.member:
            found = (self.member, *found)
        return found and tuple(dict.fromkeys(found))

    def runs_here(self, case: Case) -> bool:
        """Returns whether this is a run of `case` that has been admitted to this process."""
        is_admitted = self.is_prepared and self.placement is None
        return is_admitted and (self.case is case or self.case.extends(case))

    @property
    def name(self) -> str:
        """Its case's, with the module and the class."""
        owner = f"{self.owner.__qualname__}." if self.owner else ""
        return (
            f"{self.case.test.body.module_name}.{owner}{self.case.test.name}{self.case.row.suffix}"
        )

    def home(self) -> tuple[str, type | None]:
        """Returns the module that defines the test, and the class that it runs on."""
        return self.case.test.body.module_name, self.owner

    def backend(self) -> Backend:
        if self.backend_name is None:
            name = _choice.for_test(self.case.row.values, *self.home())
            _registry.load(name)  # The summary must not name one that fails to load.
            self.backend_name = name
        return _registry.load(self.backend_name)


class Watcher:
    """Takes part in each run of a test, as `timeout` and `compare_with` do.

    Extra runs have the watchers too, so a watcher that makes some looks at `run.is_extra`.
    """

    def before(self, run: CaseRun, execute: Execute) -> None:
        """Called in the main process, before `setUp` and fixtures. May raise to skip or fail."""

    def around_case(self, run: CaseRun) -> contextlib.AbstractContextManager[object]:
        """Returns a context for `setUp`, function fixtures, the body and the teardown.

        If `run.placement` is set, the main process enters one too, for the `@once` fixtures.
        """
        return contextlib.nullcontext()

    def around_fixture(
        self, run: CaseRun, name: str
    ) -> contextlib.AbstractContextManager[list[object]]:
        """Returns a context for the set-up of a function-scoped pytest fixture, wherever it runs.

        The fixture's value is appended to the list that the context gives.
        """
        return contextlib.nullcontext([])

    def around_body(self, run: CaseRun) -> contextlib.AbstractContextManager[object]:
        """Returns a context for the body alone, inside its mode."""
        return contextlib.nullcontext()

    def after(self, run: CaseRun, recorded: Sequence[object]) -> None:
        """Called in the main process, once the body has passed everywhere. May raise to fail."""


def watch(test: _Test, watcher: Watcher) -> _Test:
    """Gives a watcher to a function or a class, on either side of `generate`, and returns that."""
    generated = getattr(test, "__dict__", {}).get(GENERATED)
    # Above `generate`, a function's cases exist already. They all share its body.
    holder = test if generated is None else generated.body
    setattr(holder, WATCHERS, (*getattr(holder, WATCHERS, ()), watcher))
    return test
