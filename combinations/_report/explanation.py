"""Says in one line what a test's failures have in common."""

from collections.abc import Sequence

from combinations._report import causes
from combinations._report.causes import Cause, Explanation, Search
from combinations._report.record import FAILURES, CaseRecord

_MAX_GROUPS = 4
_MAX_LABELS = 8
_MAX_RIVALS = 3

# For each key, the labels of which a case has one.
Box = dict[str, list[str | None]]


def explain(cases: Sequence[CaseRecord]) -> str | None:
    """Returns the line, or None if no case failed. Skips and expected failures are no evidence."""
    failures = [case.values for case in cases if case.outcome in FAILURES]
    passes = [case.values for case in cases if case.outcome == "passed"]
    count = len(failures)
    if not failures:
        return None
    if not passes:
        failed = "1 case failed" if count == 1 else f"{count:,} cases failed"
        return f"{failed} and none passed, so no value stands out"
    search = Search(failures, passes)
    its_failures = "its failure" if count == 1 else f"its {count:,} failures"
    try:
        found = search.cheapest()
    except causes.TooHardError:
        found = []
    rivals = sorted(_groups(each, search) for each in found if _says_something(each, search))
    if len(rivals) < len(found) and len(rivals) < 2:
        rivals = []  # One that reads well is no more likely than its equals.
    capped = len(found) == causes.MAX_EXPLANATIONS
    rivals = rivals or [[(_words(box), count)] for box in search.boxes()]
    if len(rivals) > 1:
        shown = [" or ".join(f"({words})" for words, _ in each) for each in rivals[:_MAX_RIVALS]]
        return (
            f"{len(rivals)}{' or more' * capped} explanations fit {its_failures} equally, and "
            f"these cases cannot tell them apart: {'; '.join(shown)}"
            + "; ..."
            * (len(rivals) > _MAX_RIVALS)
        )
    if rivals and len(rivals[0]) == 1:
        subject = {1: "the only failure has", 2: "both failures have"}.get(count)
        return f"{subject or f'all {count:,} failures have'} {rivals[0][0][0]}"
    if rivals:
        parts = [f"{n:,} {'has' if n == 1 else 'have'} {words}" for words, n in rivals[0]]
        return f"{count:,} failures in {len(parts)} groups: {'; '.join(parts)}"
    if cause := search.dominant():
        return (
            f"{search.having(cause).bit_count():,} of {count:,} failures have "
            f"{_words(_box(cause, search))}; no few values were found to separate the rest"
        )
    return f"no few values were found to separate {its_failures} from its passes"


def _says_something(explanation: Explanation, search: Search) -> bool:
    """False for what would only list the failures one by one, or is too long to read."""
    groups = len(_groups(explanation, search))
    if any(search.having(cause).bit_count() > 1 for cause in explanation):
        return groups <= _MAX_GROUPS
    return groups == 1 and len(explanation) <= _MAX_LABELS


def _box(cause: Cause, search: Search) -> Box:
    return {key: [label] for key, label in sorted(cause, key=search.order.__getitem__)}


def _groups(explanation: Explanation, search: Search) -> list[tuple[str, int]]:
    """Joins causes that differ in one key. Returns the words and the count of each, most first."""
    ordered = sorted(explanation, key=lambda cause: sorted(map(search.order.__getitem__, cause)))
    groups = [(_box(cause, search), search.having(cause)) for cause in ordered]
    for key in search.keys:
        joined: dict[str, tuple[Box, int]] = {}
        for box, cases in groups:
            others = repr({**box, key: key in box})
            if others in joined:
                earlier, more = joined[others]
                box, cases = {**box, key: earlier[key] + box[key]}, cases | more
            joined[others] = (box, cases)
        groups = list(joined.values())
    return sorted(((_words(box), cases.bit_count()) for box, cases in groups), key=lambda g: -g[1])


def _words(box: Box) -> str:
    return ", ".join(_choice(key, labels) for key, labels in box.items())


def _choice(key: str, labels: list[str | None]) -> str:
    if labels == [None]:
        return f"no {key}"
    shown = ["(absent)" if label is None else label for label in labels[:_MAX_LABELS]]
    shown += [f"{len(labels) - _MAX_LABELS:,} more"] * (len(labels) > _MAX_LABELS)
    return f"{key}={' or '.join(shown)}"
