"""Lists the failing tests of a run, and joins those that failed in the same way."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from combinations._report import _explanation, _record
from combinations._report._record import BAD, FAILURES, CaseRecord, TestRecord

_MIN_JOINED = 3


class Group(NamedTuple):
    """Failing tests, and what their failures have in common. A diagnosed test has no words here."""

    tests: list[TestRecord]
    explanation: str


class _Likeness(NamedTuple):
    """The values that all of a test's failures have, and their messages or else their place."""

    cause: str
    errors: tuple[str, ...]


def grouped(tests: Sequence[TestRecord]) -> list[Group]:
    failing = [test for test in tests if any(case.outcome in BAD for case in test.cases)]
    described = list(map(_describe, failing))
    uses = collections.Counter(each for _, likenesses in described for each in likenesses)
    alike: dict[_Likeness | int, list[Group]] = collections.defaultdict(list)
    for test, (line, likenesses) in zip(failing, described, strict=True):
        alike[max(likenesses, key=uses.__getitem__, default=id(test))].append(Group([test], line))
    groups = []
    for likeness, each in alike.items():
        if isinstance(likeness, _Likeness) and len(each) >= _MIN_JOINED:
            groups.append(_joined([group.tests[0] for group in each], likeness))
        else:
            groups += each
    return groups


def _describe(test: TestRecord) -> tuple[str, list[_Likeness]]:
    """Returns a test's own line, and the ways in which another test could be like it."""
    if test.causes or test.diagnosis:  # Diagnosis has seen runs that the cases do not show.
        return "", []
    found = _explanation.explain(test.cases)
    if surprises := _record.counts(
        c.outcome for c in test.cases if c.outcome == "unexpected_success"
    ):
        return "; ".join(filter(None, [found.line, surprises])), []
    kind, *other_kinds = {case.error or "" for case in _failures(test)}
    if found.cause is None or other_kinds or not kind:
        return found.line, []
    # One error may have a message for each topology, since that names the ranks.
    likenesses = [_Likeness(found.cause, tuple(sorted({c.message for c in _failures(test)})))]
    if " at " in kind:  # A type alone, as of any failed comparison, is not one error.
        likenesses.append(_Likeness(found.cause, (kind,)))
    return found.line, list(dict.fromkeys(likenesses))


def _failures(test: TestRecord) -> list[CaseRecord]:
    return [case for case in test.cases if case.outcome in FAILURES]


def _joined(tests: list[TestRecord], likeness: _Likeness) -> Group:
    count = sum(len(_failures(test)) for test in tests)
    line = f"{count:,} cases failed and none passed"
    if likeness.cause:
        line = f"all {count:,} failures have {likeness.cause}"
    return Group(tests, f"{line}, with one error: {likeness.errors[0]}")
