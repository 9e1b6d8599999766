"""Joins the reports of several runs, such as shards, and says which are missing."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from combinations._report import _record
from combinations._report._record import Report, TestRecord


def joined(reports: Sequence[Report]) -> Report:
    """Returns several reports as one. A case that two of them hold is kept twice."""
    tests = _record.grouped(test for report in reports for test in report.tests)
    selections = dict.fromkeys(report.select for report in reports if report.select)
    return Report(
        started=min(report.started for report in reports),
        shard=None,
        select="; ".join(selections) or None,
        complete=all(report.complete for report in reports),
        tests=[_with_backend_axis(test) for test in tests],
        events=[event for report in reports for event in report.events],
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
    )


def missing_shards(reports: Sequence[Report]) -> Iterator[str]:
    """Yields a warning for each sharded run of which a part is absent."""
    runs: dict[int, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for report in reports:
        if report.shard:
            runs[report.shard.total][report.shard.index] += 1
    for total, present in runs.items():
        most = max(present.values())  # Several programs may each have this many shards.
        whole = sorted(index for index, count in present.items() if count == most)
        if gaps := list(_gaps(whole, total)):
            yield (
                f"Shards are missing: of {total}, this has only {', '.join(map(str, whole))}. "
                f"It lacks {', '.join(gaps)}."
            )


def _gaps(present: Sequence[int], total: int) -> Iterator[str]:
    """Yields the numbers under `total` that are not present, a long run of them as one range."""
    inside = [index for index in present if 0 <= index < total]
    for before, after in zip([-1, *inside], [*inside, total], strict=True):
        if after - before > 4:
            yield f"{before + 1} to {after - 1}"
        else:
            yield from map(str, range(before + 1, after))


def _with_backend_axis(test: TestRecord) -> TestRecord:
    """Tells apart the runs of one case on several backends."""
    runs = {(case.name, case.backend) for case in test.cases if case.backend}
    if len(runs) == len({name for name, _ in runs}):
        return test
    cases = [
        dataclasses.replace(case, values={**case.values, "(backend)": case.backend or "none"})
        for case in test.cases
    ]
    return dataclasses.replace(test, cases=cases)
