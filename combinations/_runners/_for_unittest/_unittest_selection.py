"""Which generated cases a run of unittest or absltest has, and which of them it is asked for."""

import functools
import weakref
from collections.abc import Iterator

from combinations._matrix._labels import Labels
from combinations._matrix._select import Selection
from combinations._run._case import Case
from combinations._run._state import STATE
from combinations._runners import _unlisted, _variants

# Each TestCase that was given generated cases. Their subclasses have them too.
classes: weakref.WeakSet[type] = weakref.WeakSet()


def _loaded_classes() -> Iterator[type]:
    pending, seen = list(classes), set()
    while pending:
        if (owner := pending.pop()) not in seen:
            seen.add(owner)
            pending += owner.__subclasses__()
            yield owner


class LoadedTests:
    """The generated tests of one run. All their cases are selected, until `select` is called.

    Attributes:
        labels: Returns the tests of a class, by name.
    """

    def __init__(self) -> None:
        self.labels = functools.cache(_variants.labels_of_class)
        self._chosen: set[Case] | None = None
        # Each selected combination that its matrix does not list, by the case that carries it.
        self._unlisted: dict[Case, Case] = {}

    def label_all(self) -> list[Labels]:
        return [test for owner in _loaded_classes() for test in self.labels(owner).values()]

    def select(self, selection: Selection) -> None:
        candidates = {}
        for test in self.label_all():
            if unlisted := _unlisted.selected(selection, test):
                self._unlisted[_variants.carrier_of(unlisted)] = unlisted
            candidates[test] = [(c, test.of(self._unlisted.get(c, c))) for c in test.cases]
        self._chosen = selection.choose_among(candidates)

    def select_none(self) -> None:
        self._chosen = set()

    def case_to_run(self, called: Case) -> Case | None:
        """Returns what is to run when the runner calls a case. None if it is not selected."""
        if self._chosen is not None and called not in self._chosen:
            return None
        if unlisted := self._unlisted.get(called):
            STATE.note(_unlisted.note(unlisted))
        return unlisted or called

    def runs_unlisted(self, test: Labels) -> bool:
        return any(case in self._unlisted for case in test.cases)

    def stopped_by(self, fixture: str) -> Iterator[tuple[type, str]]:
        """Yields the class and name of each selected test that needs this set-up to pass."""
        for owner in _loaded_classes():
            module = owner.__module__
            own = (f"setUpClass ({module}.{owner.__qualname__})", f"setUpModule ({module})")
            if fixture in own:
                for name, test in self.labels(owner).items():
                    if self._chosen is None or self._chosen.intersection(test.cases):
                        yield owner, name
