"""Lists the failing tests of a run, and joins those that failed in the same way."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from combinations._report import _explanation, _record
from combinations._report._record import BAD, FAILURES, CaseRecord, TestRecord

_MIN_JOINED = 3


class Group(NamedTuple):
    """Failing tests, and what their failures have in common.

    Attributes:
        tests: One test, or several that failed with one error.
        explanation: The words for it. Empty for a diagnosed test.
        is_only_a_count: Whether the words say no more than that no case passed.
    """

    tests: list[TestRecord]
    explanation: str
    is_only_a_count: bool = False


class _Likeness(NamedTuple):
    """The values that all of a test's failures have, and their messages or else their place."""

    cause: str
    errors: tuple[str, ...]


def grouped(tests: Sequence[TestRecord]) -> list[Group]:
    described = [_describe(t) for t in tests if any(case.outcome in BAD for case in t.cases)]
    uses = collections.Counter(each for _, likenesses in described for each in likenesses)
    alike: dict[_Likeness | int, list[Group]] = collections.defaultdict(list)
    for alone, likenesses in described:
        alike[max(likenesses, key=uses.__getitem__, default=id(alone))].append(alone)
    groups = []
    for likeness, each in alike.items():
        if isinstance(likeness, _Likeness) and len(each) >= _MIN_JOINED:
            groups.append(_joined([group.tests[0] for group in each], likeness))
        else:
            groups += each
    return groups


def _describe(test: TestRecord) -> tuple[Group, list[_Likeness]]:
    """Returns a test as a group of its own, and the ways in which another could be like it."""
    if test.is_diagnosed:
        return Group([test], ""), []
    found = _explanation.explain(test.cases)
    if surprises := _record.counts(
        c.outcome for c in test.cases if c.outcome == "unexpected_success"
    ):
        return Group([test], "; ".join(filter(None, [found.line, surprises]))), []
    alone = Group([test], found.line, is_only_a_count=found.cause == "")
    kind, *other_kinds = {case.error or "" for case in _failures(test)}
    if found.cause is None or other_kinds or not kind:
        return alone, []
    # One error may have a message for each topology, since that names the ranks.
    errors = {tuple(sorted({case.message for case in _failures(test)})): None, (kind,): None}
    # A type alone, as of any failed comparison or deadlock, is not one error.
    return alone, [_Likeness(found.cause, e) for e in errors if e != (kind,) or " at " in kind]


def _failures(test: TestRecord) -> list[CaseRecord]:
    return [case for case in test.cases if case.outcome in FAILURES]


def _joined(tests: list[TestRecord], likeness: _Likeness) -> Group:
    count = sum(len(_failures(test)) for test in tests)
    line = f"{count:,} cases failed and none passed"
    if likeness.cause:
        line = f"all {count:,} failures have {likeness.cause}"
    return Group(tests, f"{line}, with one error: {likeness.errors[0]}")
