"""Says in one line what a test's failures have in common."""

from collections.abc import Sequence

from combinations._matrix import _words
from combinations._report import _causes, _error_kind
from combinations._report._causes import Cause, Explanation, Search
from combinations._report._record import FAILURES, CaseRecord

_MAX_GROUPS = 4
_MAX_LABELS = 8
_MAX_RIVALS = 3

# For each key, the labels of which a case has one.
Box = dict[str, list[str | None]]


def explain(cases: Sequence[CaseRecord]) -> str | None:
    """Returns the line, or None if no case failed. Skips and expected failures are no evidence."""
    line = _explain(cases)[0]
    if count := sum(_error_kind.is_about_reference(case.error) for case in cases):
        blameless = f"{count:,} failed for a bad reference run, for which no value is to blame"
        return f"{blameless}; of the rest, {line}" if line else blameless
    return line


def is_ambiguous(cases: Sequence[CaseRecord]) -> bool:
    """Returns whether some cases passed and some failed, and no one explanation fits them best."""
    return _explain(cases)[1]


def failures_of(cases: Sequence[CaseRecord]) -> list[CaseRecord]:
    """Returns the cases that failed, and whose own values may be to blame."""
    failed = (case for case in cases if case.outcome in FAILURES)
    return [case for case in failed if not _error_kind.is_about_reference(case.error)]


def _explain(cases: Sequence[CaseRecord]) -> tuple[str | None, bool]:
    failures = [case.values for case in failures_of(cases)]
    passes = [case.values for case in cases if case.outcome == "passed"]
    count = len(failures)
    if not failures:
        return None, False
    if not passes:
        return (
            f"{_words.counted(count, 'case')} failed and none passed, so no value stands out",
            False,
        )
    search = Search(failures, passes)
    its_failures = "its failure" if count == 1 else f"its {count:,} failures"
    try:
        found = search.cheapest()
    except _causes.TooHardError:
        found = []
    readable = sorted(_groups(each, search) for each in found if _says_something(each, search))
    if len(readable) < len(found) and len(readable) < 2:
        readable = []  # One that reads well is no more likely than its equals.
    equals = len(found)
    if not readable:
        readable = [[(_as_text(box), count)] for box in search.boxes()]
        equals = len(readable)
    if equals > 1:
        how_many = f"{equals} or more" if equals == _causes.MAX_EXPLANATIONS else equals
        line = (
            f"{how_many} explanations fit {its_failures} equally, "
            "and these cases cannot tell them apart"
        )
        if len(readable) == equals <= _MAX_RIVALS:  # A few picked from among equals would mislead.
            shown = (" or ".join(f"({words})" for words, _ in each) for each in readable)
            line += f": {'; '.join(shown)}"
        return line, True
    if readable and len(readable[0]) == 1:
        subject = {1: "the only failure has", 2: "both failures have"}.get(count)
        return f"{subject or f'all {count:,} failures have'} {readable[0][0][0]}", False
    if readable:
        parts = [f"{n:,} {'has' if n == 1 else 'have'} {words}" for words, n in readable[0]]
        return f"{count:,} failures in {len(parts)} groups: {'; '.join(parts)}", False
    if cause := search.dominant():
        return (
            f"{search.having(cause).bit_count():,} of {count:,} failures have "
            f"{_as_text(_box(cause, search))}; no small set of values explains the rest"
        ), True
    return f"no small set of values explains {its_failures}", True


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
    return sorted(
        ((_as_text(box), cases.bit_count()) for box, cases in groups), key=lambda g: -g[1]
    )


def _as_text(box: Box) -> str:
    return ", ".join(_choice(key, labels) for key, labels in box.items())


def _choice(key: str, labels: list[str | None]) -> str:
    if labels == [None]:
        return f"no {key}"
    shown = ["(absent)" if label is None else label for label in labels[:_MAX_LABELS]]
    if len(labels) > _MAX_LABELS:
        shown.append(f"{len(labels) - _MAX_LABELS:,} more")
    return f"{key}={' or '.join(shown)}"
