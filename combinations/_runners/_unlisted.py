"""Runs one combination that a matrix allows and does not list, as if it were a case.

`diagnose` with a `select` that names each of its keys asks for that. It is how the summary's
command reproduces a failure that only an extra run had.
"""

from collections.abc import Mapping

from combinations import _options
from combinations._matrix._labels import Labels
from combinations._matrix._select import Selection
from combinations._run._case import Case
from combinations._runners import _variants
from combinations._runners._ending import DIAGNOSE_ON


def selected(selection: Selection, test: Labels) -> Case | None:
    """Returns the unlisted case that this run's options ask of a test, if they do."""
    if not _options.DIAGNOSE.value() or not any(case.row.origins for case in test.cases):
        return None
    keys = {key for case in test.cases for key in case.row.values}
    named = [(key, labels) for key, labels in selection.allowed_labels(test) if key in keys]
    if not named or any(len(labels) != 1 for _, labels in named):
        return None
    combination = {key: min(labels) for key, labels in named}
    if any(combination.items() <= test.of(case).items() for case in test.cases):
        return None
    return case_of(test, combination)


def case_of(test: Labels, combination: Mapping[str, str]) -> Case | None:
    """Returns a case with these labels, on the same carrier in every run, if the matrix allows."""
    from combinations._matrix._space import ListedRow, Space  # It imports the solver.

    space = Space(ListedRow(test.of(c), c.row.origins, c.row.marks) for c in test.cases)
    if not space.allows(combination):
        return None
    values = values_of(test, combination)
    return _variants.case_for(values, space.marks(combination), test.cases, test.cases[0])


def values_of(test: Labels, combination: Mapping[str, str]) -> dict[str, object]:
    keys = (key for key in test.axes if key in combination)
    return {key: test.axes[key].values[combination[key]] for key in keys}


def variables(case: Case, test: Labels) -> dict[str, str]:
    """Returns what the command that names a case's carrier must set, to run that case."""
    if case.is_listed:
        return {}
    text = ",".join(f"{key}={label}" for key, label in test.of(case).items())
    return {**DIAGNOSE_ON, _options.SELECT.variable: text}


def note(case: Case) -> str:
    return (
        f"The matrix of {case.test.name} does not list the selected combination, so that ran "
        "under the name of another case."
    )
