"""The lines that end a run."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence

from combinations._matrix import _labels, _words
from combinations._report._record import BAD, CaseRecord, Event, Report, TestRecord, counts

_MAX_LISTED = 10
_MAX_REASON = 300


def headline(cases: Sequence[CaseRecord]) -> str:
    ran, total = [case for case in cases if case.ran], _words.counted(len(cases), "case")
    line = f"{total}: {counts(case.outcome for case in cases)}." if cases else f"{total}."
    if simulated := counts(case.outcome for case in ran if case.simulated):
        line += f" Of these, on simulated devices: {simulated}."
    if count := sum(case.own_reference for case in ran):
        line += f" {count:,} {'was its' if count == 1 else 'were their'} own reference."
    if names := sorted({case.backend for case in ran if case.backend}):
        line += f" {'Backend' if len(names) == 1 else 'Backends'}: {', '.join(names)}."
    return line


def outside(events: Iterable[Event]) -> str:
    return f"Outside these cases: {counts(event.outcome for event in events)}."


def _skip_reasons(report: Report) -> list[tuple[str, int]]:
    """Returns each reason and the number of cases that gave it, the most common first."""
    reasons = collections.Counter(
        reason
        for case in report.cases()
        for reason in dict.fromkeys(e.text for e in case.events if e.outcome == "skipped")
    )
    reasons.update(
        f"{each.where}: {each.text}" for each in report.events if each.outcome == "skipped"
    )
    return [(reason or "(no reason given)", count) for reason, count in reasons.most_common()]


def lines(report: Report, tail: str = "") -> list[str]:
    """Returns the summary. `tail` ends its first line, which is all that a clean run has."""
    cases = list(report.cases())
    first = headline(cases)
    if not report.complete:
        first += " The run stopped early."
    notes = (f"Note: {' '.join(note.split())}" for note in dict.fromkeys(report.notes))
    details = [f"  {line}" for line in (*_details(report, cases), *notes)]
    return list(map(_labels.printable, [f"combinations: {first}{tail}", *details]))


def _details(report: Report, cases: list[CaseRecord]) -> Iterator[str]:
    told = [event.outcome for case in cases for event in case.events]
    told += [case.outcome for case in cases if not case.events]
    if counts(told) != counts(case.outcome for case in cases):
        yield f"The runner counts each subTest and teardown apart: {counts(told)}."
    if report.events:
        yield outside(report.events)
    harnesses = collections.Counter(case.own_harness for case in cases if case.own_harness)
    for reason, count in harnesses.most_common():
        yield f"{count:,} ran on the framework's own harness, since {reason}."
    names = _short_names(report.tests)
    if any(case.outcome in BAD for case in cases):
        from combinations._report import _failures  # A green run never pays for it.

        for tests, explanation, _ in _failures.grouped(report.tests):
            line, *more = tests[0].diagnosis or [explanation]
            listed = _words.listed((names[test.file, test.name] for test in tests), most=2)
            yield f"{len(tests):,} tests ({listed}): {line}" if tests[1:] else f"{listed}: {line}"
            if tests[0].diagnose and not tests[0].diagnosis:
                more = ["To find the exact cause:", f"  {tests[0].diagnose}"]
            yield from (f"  {each}" for each in more)
    if reruns := [case for case in cases if case.rerun]:
        yield "Rerun one:"
        yield f"  {min(reruns, key=lambda case: case.outcome == 'unexpected_success').rerun}"
    reasons = _skip_reasons(report)
    for reason, count in reasons[:_MAX_LISTED]:
        yield f"{count:,} skipped: {_words.cut_middle(' '.join(reason.split()), _MAX_REASON)}"
    if rest := reasons[_MAX_LISTED:]:
        yield f"{sum(count for _, count in rest):,} skipped for {len(rest):,} other reasons."
    # A test of another harness has no matrix, and its skip is counted above.
    matrices = (test for test in report.tests if [case.values for case in test.cases] != [{}])
    idle = [test for test in matrices if not any(case.ran for case in test.cases)]
    if idle:
        where = " in this shard" if report.shard else ""
        yield f"No case ran{where}: {', '.join(names[test.file, test.name] for test in idle)}"


def _short_names(tests: Sequence[TestRecord]) -> Mapping[tuple[str, str], str]:
    uses = collections.Counter(test.name for test in tests)
    return {(t.file, t.name): f"{t.file}::{t.name}" if uses[t.name] > 1 else t.name for t in tests}
