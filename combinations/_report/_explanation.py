"""Says in one line what a test's failures have in common."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from combinations._matrix import _words
from combinations._report import _causes, _error_kind
from combinations._report._causes import Cause, Explanation, Search
from combinations._report._record import FAILURES, CaseRecord

_MAX_GROUPS = 4
_MAX_LABELS = 8
_MAX_RIVALS = 3

# For each key, the labels of which a case has one.
Box = dict[str, list[str | None]]


class Finding(NamedTuple):
    """What a test's cases show.

    Attributes:
        line: The words for it. Empty if no case failed.
        is_ambiguous: Whether some passed and some failed, and no one explanation fits them best.
        cause: The values that all its failures have, if that is all. Empty if no case passed.
    """

    line: str
    is_ambiguous: bool = False
    cause: str | None = None


def explain(cases: Sequence[CaseRecord]) -> Finding:
    """Skips and expected failures are no evidence."""
    found = _explain(cases)
    apart = []
    if count := sum(_error_kind.is_about_reference(case.error) for case in cases):
        apart.append(f"{count:,} failed for a bad reference run, for which no value is to blame")
    if flaky := flaky_cases(cases):
        runs = [run for each in flaky for run in each]
        values = _as_text({key: [label] for key, label in runs[0].values.items()})
        which = values if len(flaky) == 1 and values else _words.counted(len(flaky), "case")
        failed = sum(run.outcome in FAILURES for run in runs)
        apart.append(f"flaky, {failed:,} of {len(runs):,} runs failed ({which})")
    if not apart:
        return found
    rest = [f"of the rest, {found.line}"] if found.line else []
    return Finding("; ".join(apart + rest), found.is_ambiguous)


def flaky_cases(cases: Sequence[CaseRecord]) -> list[list[CaseRecord]]:
    """Returns the runs of each case that was repeated, and both passed and failed."""
    runs = collections.defaultdict(list)
    for case in cases:
        if case.outcome == "passed" or _is_own_failure(case):
            runs[case.position, frozenset(case.values.items())].append(case)
    return [own for own in runs.values() if len({run.outcome == "passed" for run in own}) > 1]


def failures_of(cases: Sequence[CaseRecord]) -> list[CaseRecord]:
    """Returns the cases that failed, and whose own values may be to blame."""
    failures = list(filter(_is_own_failure, cases))
    flaky = {id(run) for runs in flaky_cases(cases) for run in runs} if failures else ()
    return [case for case in failures if id(case) not in flaky]


def _is_own_failure(case: CaseRecord) -> bool:
    return case.outcome in FAILURES and not _error_kind.is_about_reference(case.error)


def _explain(cases: Sequence[CaseRecord]) -> Finding:
    failures = [case.values for case in failures_of(cases)]
    passes = [case.values for case in cases if case.outcome == "passed"]
    count = len(failures)
    if not failures:
        return Finding("")
    if not passes and not failures[0]:  # A test of another harness has no values to blame.
        message = next(filter(None, (event.message for event in cases[0].events)), "failed")
        return Finding(message.partition("\n")[0], cause="")
    if not passes:
        failed = _words.counted(count, "case")
        return Finding(f"{failed} failed and none passed, so no value stands out", cause="")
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
        return Finding(line, is_ambiguous=True)
    if readable and len(readable[0]) == 1:
        subject = {1: "the only failure has", 2: "both failures have"}.get(count)
        words = readable[0][0][0]
        return Finding(f"{subject or f'all {count:,} failures have'} {words}", cause=words)
    if readable:
        parts = [f"{n:,} {'has' if n == 1 else 'have'} {words}" for words, n in readable[0]]
        return Finding(f"{count:,} failures in {len(parts)} groups: {'; '.join(parts)}")
    if cause := search.dominant():
        line = (
            f"{search.having(cause).bit_count():,} of {count:,} failures have "
            f"{_as_text(_box(cause, search))}; no small set of values explains the rest"
        )
        return Finding(line, is_ambiguous=True)
    return Finding(f"no small set of values explains {its_failures}", is_ambiguous=True)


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
