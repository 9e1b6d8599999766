"""Builds records without running anything."""

import itertools

from combinations._report._record import CaseRecord, Event, Report, TestRecord


def case(values, outcome="passed", position=0, text="Traceback: boom", **fields):
    return CaseRecord(
        **{
            "name": f"test_{position}",
            "position": position,
            "values": {key: str(value) for key, value in values.items()},
            "outcome": outcome,
            "seconds": 0.012,
            "backend": None,
            "simulated": False,
            "events": [] if outcome == "passed" else [Event(outcome, "", text)],
            "rerun": None,
            **fields,
        }
    )


def product(**axes):
    return [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]


def cases(rows, fails):
    return [case(row, "failed" if fails(**row) else "passed", n) for n, row in enumerate(rows)]


def report(tests, **fields):
    """`tests` maps a name to its cases."""
    return Report(
        **{
            "started": "2026-01-02T03:04:05+00:00",
            "shard": None,
            "select": None,
            "complete": True,
            "tests": [TestRecord("user_test.py", name, own) for name, own in tests.items()],
            "events": [],
            **fields,
        }
    )
