"""Renders reports as one HTML page that needs nothing else.

Users' text reaches the page only as JSON, and `page.js` only ever makes text nodes of it. The
page's security policy lets no other script run and nothing load, should that ever slip.
"""

import base64
import collections
import dataclasses
import hashlib
import html
import importlib.resources
import json
import string
from collections.abc import Iterator, Sequence
from typing import Any

from combinations._report import record, summary
from combinations._report.record import Report, TestRecord


def joined(reports: Sequence[Report]) -> Report:
    """Returns several reports as one. A case that two of them hold is kept twice."""
    tests = record.grouped(test for report in reports for test in report.tests)
    selections = dict.fromkeys(report.select for report in reports if report.select)
    return Report(
        started=min(report.started for report in reports),
        shard=None,
        select="; ".join(selections) or None,
        complete=all(report.complete for report in reports),
        tests=[_with_backend_axis(test) for test in tests],
        events=[event for report in reports for event in report.events],
    )


def missing_shards(reports: Sequence[Report]) -> Iterator[str]:
    """Yields a sentence for each sharded run of which a part is absent."""
    runs: dict[int, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for report in reports:
        if report.shard:
            runs[report.shard.total][report.shard.index] += 1
    for total, present in runs.items():
        most = max(present.values())  # Several programs may each have this many shards.
        whole = sorted(index for index, count in present.items() if count == most)
        if len(whole) < total:
            yield f"Shards are missing: of {total}, this has only {', '.join(map(str, whole))}."


def render(reports: Sequence[Report]) -> str:
    report = joined(reports)
    headline = summary.headline_of(list(report.cases()))
    data = {
        "headline": headline,
        "started": report.started,
        "select": report.select,
        "warnings": [*missing_shards(reports), *["The run stopped early."] * (not report.complete)],
        "tests": [_test(test) for test in report.tests],
        "skips": summary.skip_reasons(report),
        "events": [event for event in report.events if event.outcome != "skipped"],
    }
    style, script = _asset("page.css"), _asset("page.js")
    return string.Template(_asset("page.html")).substitute(
        headline=html.escape(ascii(headline)[1:-1]),
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        data=json.dumps(data, default=record.fields_of, separators=(",", ":")).replace(
            "<", r"\u003c"
        ),
    )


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


def _test(test: TestRecord) -> dict[str, Any]:
    """Returns a test for `page.js`. A case holds the index of its label on each axis."""
    keys = dict.fromkeys(key for case in test.cases for key in case.values)
    axes: dict[str, dict[str | None, int]] = {key: {} for key in keys}
    cases = [
        {
            **record.fields_of(case),
            "values": [own.setdefault(case.values.get(key), len(own)) for key, own in axes.items()],
        }
        for case in test.cases
    ]
    return {
        "file": test.file,
        "name": test.name,
        "counts": summary.counts(case.outcome for case in test.cases),
        "finding": summary.finding(test),
        "ran": any(case.ran for case in test.cases),
        "axes": [{"key": key, "labels": list(labels)} for key, labels in axes.items()],
        "cases": cases,
    }


def _asset(name: str) -> str:
    return importlib.resources.files("combinations._report").joinpath(name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
