"""Renders reports as one HTML page that needs nothing else.

Users' text reaches the page only as JSON, and the scripts only ever make text nodes of it. The
page's security policy lets no other script run and nothing load, should that ever slip.
"""

import base64
import collections
import hashlib
import html
import importlib.resources
import json
import math
import re
import string
from collections.abc import Iterable, Sequence

from combinations._report import _candidates, _failures, _record, _shards, _summary
from combinations._report._record import FAILURES, CaseRecord, Event, Report, TestRecord

# They share one scope, and the last one starts the page.
_SCRIPTS = (
    "page_parts.js",
    "page_filter.js",
    "page_grid.js",
    "page_plots.js",
    "page_case.js",
    "page.js",
)
_MAX_CANDIDATES = 5_000
# Past this many compared values in all, the page leaves out those of cases that passed.
_MAX_COMPARED = 50_000
# What steers a terminal: colours and cursor moves, and the marks around a link or a title.
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z])")
# How unittest names the place of what happens around a class or a module.
_FIXTURE = re.compile(r"(?:setUp|tearDown)(Class|Module) \((.+)\)")

_TestId = tuple[str, str]


def render(reports: Sequence[Report]) -> str:
    """Returns the page of one report, or of several joined."""
    report = _shards.joined(reports)
    warnings = list(_shards.missing_shards(reports))
    is_partial = bool(warnings) or not report.complete
    if not report.complete:
        warnings.append("The run stopped early.")
    events, outside = _events_by_test(reports)
    headline = _summary.headline(list(report.cases()))
    if report.events:
        headline += f" {_summary.outside(_events(report.events))}"
    verdict, verdict_class = _verdict(report, is_partial)
    is_large = sum(len(case.compared) for case in report.cases()) > _MAX_COMPARED
    tests = [
        {
            **_test(test, is_large),
            "events": _events(events[test.file, test.name]),
            "lack": _lack(test, is_partial, bool(report.select)),
        }
        for test in report.tests
    ]
    places = {id(test): index for index, test in enumerate(report.tests)}
    data = {
        "started": report.started,
        "select": report.select,
        "warnings": warnings,
        "notes": list(map(_plain, report.notes)),
        "tests": tests,
        "failures": [
            {
                "tests": [places[id(test)] for test in group.tests],
                "explanation": "" if group.is_only_a_count else _plain(group.explanation),
            }
            for group in _failures.grouped(report.tests)
        ],
        "events": _events(outside),
    }
    style = _asset("page.css")
    script = "\n".join(map(_asset, _SCRIPTS))
    text = json.dumps(data, default=_record.fields_of, separators=(",", ":"))
    return string.Template(_asset("page.html")).substitute(
        headline=html.escape(ascii(headline)[1:-1]),
        verdict=verdict,
        verdict_class=verdict_class,
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        data=text.replace("<", r"\u003c"),
    )


def _verdict(report: Report, is_partial: bool) -> tuple[str, str]:
    """Returns the word for the whole run, and the class that page.css draws it with."""
    outcomes = {case.outcome for case in report.cases()} | {each.outcome for each in report.events}
    if outcomes.intersection(FAILURES):
        return "✗ Failed", "failed"
    if "unexpected_success" in outcomes:
        return "? Unexpected success", "unexpected_success"
    if is_partial:
        return "Incomplete", "partial"
    if any(case.ran for case in report.cases()):
        return "✓ Passed", "passed"
    return "Nothing ran", "partial"


def _events_by_test(reports: Sequence[Report]) -> tuple[dict[_TestId, list[Event]], list[Event]]:
    """Returns for each test the events of its class and its module, and then all other events."""
    by_test: dict[_TestId, list[Event]] = collections.defaultdict(list)
    others = []
    for report in reports:
        for event in report.events:
            fixture = _FIXTURE.fullmatch(event.where)
            tests = [test for test in report.tests if fixture and _is_in(test, *fixture.groups())]
            for test in tests:
                by_test[test.file, test.name].append(event)
            if not tests:
                others.append(event)
    return by_test, others


def _is_in(test: TestRecord, kind: str, dotted_name: str) -> bool:
    """Returns whether a test belongs to the "Class" or the "Module" that has this name."""
    module, _, owner = dotted_name.rpartition(".") if kind == "Class" else (dotted_name, "", "")
    if owner and not test.name.startswith(f"{owner}."):
        return False
    path = "." + re.sub(r"[/\\]", ".", test.file.removesuffix(".py"))
    return module == "__main__" or path.endswith(f".{module}")


def _lack(test: TestRecord, is_partial: bool, is_selected: bool) -> str | None:
    """Says how many of a test's cases are absent. `is_partial` is true if any should be here."""
    present, size = test.size, test.matrix_size
    if size and present >= size:
        return None
    if not is_partial:
        return f"{present:,} of its {size:,} cases" if size else None
    if size and not is_selected:
        return f"lacks {size - present:,} of {size:,} cases"
    return "may lack cases"


def _test(test: TestRecord, is_large: bool) -> dict[str, object]:
    """Returns a test for the scripts. A case holds the index of its label on each axis."""
    keys = sorted({key for case in test.cases for key in case.values}, key=_natural_order)
    axes = {key: _indices(case.values.get(key) for case in test.cases) for key in keys}
    suspects, is_all = ([], True) if test.is_diagnosed else _candidates.find(test.cases)
    return {
        "file": test.file,
        "name": test.name,
        "counts": _record.counts(case.outcome for case in test.cases),
        "diagnosis": list(map(_plain, test.diagnosis)),
        "diagnose": test.diagnose,
        "causes": [list(cause.items()) for cause in test.causes],
        "candidates": suspects[:_MAX_CANDIDATES],
        "hasMoreCandidates": len(suspects) > _MAX_CANDIDATES or not is_all,
        "ran": any(case.ran for case in test.cases),
        "axes": [{"key": key, "labels": list(labels)} for key, labels in axes.items()],
        "cases": [_case(case, axes, is_large) for case in test.cases],
    }


def _case(
    case: CaseRecord, axes: dict[str, dict[str | None, int]], is_large: bool
) -> dict[str, object]:
    return {
        **_record.fields_of(case),
        "values": [indices[case.values.get(key)] for key, indices in axes.items()],
        "events": [_plain_event(event) for event in case.events],
        "compared": [] if is_large and case.outcome == "passed" else case.compared,
        "message": _plain(case.message),
    }


def _indices(labels: Iterable[str | None]) -> dict[str | None, int]:
    """Numbers the labels of an axis: by size if they differ only in numbers, or else as met."""
    distinct = list(dict.fromkeys(labels))
    present = [label for label in distinct if label is not None]
    try:
        if all(math.isfinite(float(label)) for label in present):
            present.sort(key=float)
    except ValueError:
        if len({re.sub(r"\d+", "0", label) for label in present}) == 1:
            present.sort(key=_natural_order)
    ordered = [*present, None] if None in distinct else present
    return {label: index for index, label in enumerate(ordered)}


def _natural_order(text: str) -> tuple[str, str]:
    """Puts opt2 before opt10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), text), text


def _events(events: Iterable[Event]) -> list[Event]:
    """Every shard reports the same failed `setUpClass`, and once is enough."""
    return list(dict.fromkeys(map(_plain_event, events)))


def _plain_event(event: Event) -> Event:
    return Event(event.outcome, *map(_plain, (event.where, event.text, event.message)))


def _plain(text: str) -> str:
    return _TERMINAL_CODE.sub("", text)


def _asset(name: str) -> str:
    return importlib.resources.files("combinations._report").joinpath(name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
