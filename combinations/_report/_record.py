"""A run's outcomes as plain data. The fields of these classes are the JSON format.

A field with a default may be absent, as it is from the reports of earlier releases.
"""

import collections
import dataclasses
import json
import math
import re
import types
import typing
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from combinations._matrix import _words

FORMAT = "strategy-combinations-report"
VERSION = 1

OutcomeName = Literal[
    "error", "failed", "unexpected_success", "expected_failure", "skipped", "passed"
]
WORST_FIRST: tuple[OutcomeName, ...] = typing.get_args(OutcomeName)
FAILURES: tuple[OutcomeName, ...] = ("error", "failed")
BAD: tuple[OutcomeName, ...] = (*FAILURES, "unexpected_success")

_WORDS: dict[OutcomeName, tuple[str, str]] = {
    "passed": ("passed", "passed"),
    "failed": ("failed", "failed"),
    "error": ("error", "errors"),
    "skipped": ("skipped", "skipped"),
    "expected_failure": ("expected failure", "expected failures"),
    "unexpected_success": ("unexpected success", "unexpected successes"),
}
_MAX_TEXT = 50_000
_MAX_MESSAGE = 300


@dataclasses.dataclass(frozen=True, slots=True)
class Event:
    """One outcome that the runner was told, and counted. A case that only passed has none.

    Attributes:
        outcome: What it was.
        where: A subTest, a phase, or outside a case the test or fixture. "" for a case itself.
        text: The traceback, or the reason.
        message: For a failure, the type and the first words of the exception that caused it.
    """

    outcome: OutcomeName
    where: str
    text: str
    message: str = ""


@dataclasses.dataclass(frozen=True, slots=True)
class Compared:
    """How far one recorded value was from its reference.

    Attributes:
        name: The name that it was recorded under.
        error: The distance, or None if it has no finite measure, as with a NaN or another shape.
        tolerance: The largest error that passes. It is finite, since JSON has no infinity.
        floor: The error that rounding alone gives, in the unit of `error`. None if not measured.
    """

    name: str
    error: float | None
    tolerance: float
    floor: float | None = None


@dataclasses.dataclass(frozen=True, slots=True)
class ModuleDifference:
    """How far one module of a model was from the same module of the reference.

    Attributes:
        name: Its name in the model, such as "layers.2.mlp".
        kind: The name of its class.
        phase: "forward", "backward" or "gradient".
        ratio: Its error over its floor. None if that is not finite, or they cannot be compared.
        is_first: Whether this is where the two runs first differ.
    """

    name: str
    kind: str
    phase: str
    ratio: float | None
    is_first: bool


@dataclasses.dataclass(frozen=True, slots=True)
class CaseRecord:
    """One case.

    Attributes:
        name: Its name, as the runner knows it.
        position: Its place in the test's matrix.
        values: The label of each of its values, by key.
        outcome: The worst of its events.
        seconds: How long it took.
        backend: The backend that it ran on, if it needed one.
        simulated: Whether virtual CPU devices stood in for a GPU or a TPU.
        events: What the runner was told.
        rerun: The shell command that runs it again, if it went wrong.
        compared: Each value that it compared with a reference, in the order of recording.
        own_reference: Whether it was its own reference, and so was compared with no other run.
        error: The type of its first exception, and the user's line that it came from.
        modules: If a comparison failed, each module that was watched, in the order of execution.
        own_harness: Why its framework's own harness started its ranks, if it did.
    """

    name: str
    position: int
    values: dict[str, str]
    outcome: OutcomeName
    seconds: float
    backend: str | None
    simulated: bool
    events: list[Event]
    rerun: str | None
    compared: list[Compared] = dataclasses.field(default_factory=list)
    own_reference: bool = False
    error: str | None = None
    modules: list[ModuleDifference] = dataclasses.field(default_factory=list)
    own_harness: str = ""

    @property
    def ran(self) -> bool:
        """False for a skip, unless only subTests skipped."""
        skips = (event for event in self.events if event.outcome == "skipped")
        return self.outcome != "skipped" or all(skip.where for skip in skips)

    @property
    def message(self) -> str:
        """The message of its first failure, or else that failure's type and line."""
        messages = (event.message for event in self.events if event.outcome in BAD)
        return next(messages, "") or self.error or ""


@dataclasses.dataclass(frozen=True, slots=True)
class TestRecord:
    """One generated test.

    Attributes:
        file: Its file, from the folder where the run began.
        name: Its name, after that of its class.
        cases: Those that ran or were skipped.
        causes: The smallest sets of values that make it fail, where they are known exactly.
        extra_runs: How many more times it ran to find them. These runs are not cases.
        diagnosis: The summary's lines about those runs.
        diagnose: The shell command that turns diagnosis on, if it was off and could tell more.
        matrix_size: How many cases it has in all, before `select` and sharding. 0 if unknown.
    """

    __test__ = False

    file: str
    name: str
    cases: list[CaseRecord]
    causes: list[dict[str, str]] = dataclasses.field(default_factory=list)
    extra_runs: int = 0
    diagnosis: list[str] = dataclasses.field(default_factory=list)
    diagnose: str | None = None
    matrix_size: int = 0

    @property
    def size(self) -> int:
        """How many of its cases are here. One that ran several times counts once."""
        return len({(case.position, case.name) for case in self.cases})

    @property
    def is_diagnosed(self) -> bool:
        """If so, diagnosis has the last word, since it has seen runs that the cases do not show."""
        return bool(self.causes or self.diagnosis)


@dataclasses.dataclass(frozen=True, slots=True)
class Shard:
    index: int
    total: int


@dataclasses.dataclass(frozen=True, slots=True)
class Report:
    """One run.

    Attributes:
        started: When, in ISO 8601.
        shard: Which part of a sharded run it was.
        select: The `select` option.
        complete: False if the runner stopped early.
        tests: The generated tests.
        events: What went wrong outside their cases, and the skips that kept them from starting.
        notes: What the user should know, though nothing failed for it.
    """

    started: str
    shard: Shard | None
    select: str | None
    complete: bool
    tests: list[TestRecord]
    events: list[Event]
    notes: list[str] = dataclasses.field(default_factory=list)

    def cases(self) -> Iterator[CaseRecord]:
        return (case for test in self.tests for case in test.cases)


def event(outcome: OutcomeName, where: str, text: str, message: str = "") -> Event:
    """Returns an event, without the middle of a huge text."""
    return Event(outcome, where, _words.without_middle(text, _MAX_TEXT).rstrip(), message)


def first_words(text: str) -> str:
    """Returns the first line of a message. One that ends in a colon runs on into the next."""
    line = re.sub(r":\s*\n\s*", ": ", text.strip()).partition("\n")[0]
    return _words.cut_middle(line.rstrip(), _MAX_MESSAGE)


def counts(outcomes: Iterable[OutcomeName]) -> str:
    counted = collections.Counter(outcomes)
    return ", ".join(
        f"{count:,} {one if count == 1 else many}"
        for outcome, (one, many) in _WORDS.items()
        if (count := counted[outcome])
    )


def worst(events: Iterable[Event]) -> OutcomeName:
    return min((each.outcome for each in events), key=WORST_FIRST.index, default="passed")


def grouped(entries: Iterable[TestRecord]) -> list[TestRecord]:
    """Joins the entries of each test, and puts its cases in the order of its matrix."""
    tests: dict[tuple[str, str], list[TestRecord]] = {}
    for entry in entries:
        tests.setdefault((entry.file, entry.name), []).append(entry)
    return [_joined(tests[key]) for key in sorted(tests)]


def _joined(parts: list[TestRecord]) -> TestRecord:
    cases = sorted((case for part in parts for case in part.cases), key=lambda case: case.position)
    causes = {frozenset(cause.items()): cause for part in parts for cause in part.causes}
    # One run's cause may be contradicted by another run, such as one on another backend.
    passes = [case.values.items() for case in cases if case.outcome == "passed"]
    standing = [c for c in causes.values() if not any(c.items() <= each for each in passes)]
    still_true = [part for part in parts if all(cause in standing for cause in part.causes)]
    return dataclasses.replace(
        parts[0],
        cases=cases,
        causes=standing,
        extra_runs=sum(part.extra_runs for part in parts),
        diagnosis=[line for part in still_true for line in part.diagnosis],
        diagnose=next(filter(None, (part.diagnose for part in parts)), None),
        matrix_size=max(part.matrix_size for part in parts),
    )


def fields_of(record: Report | TestRecord | CaseRecord) -> dict[str, object]:
    return {name: getattr(record, name) for name in record.__slots__}


def to_json(report: Report) -> str:
    document = {"format": FORMAT, "version": VERSION, **fields_of(report)}
    return json.dumps(document, default=fields_of) + "\n"


def from_json(text: str | bytes) -> Report:
    """Reads a report, ignoring fields that it does not know. Raises ValueError for a bad one."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"It is not JSON: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("It is JSON, but not one that the report option wrote.")
    if document.get("version") != VERSION:
        raise ValueError(
            f"Its version is {document.get('version')!r}, and this release reads {VERSION}. "
            "Upgrade strategy-combinations."
        )
    report: Report = _read(Report, document, "report")
    return report


def _read(kind: object, data: object, path: str) -> Any:
    """Returns `data` as the annotated type `kind`."""
    if kind is float and (type(data) is int or type(data) is float) and 0 <= data < math.inf:
        return data
    if type(data) is kind is not float:
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if data is None else _read(arguments[0], data, path)
    if origin is Literal and data in arguments:
        return data
    if origin is list and type(data) is list:
        return [_read(arguments[0], each, f"{path}[{index}]") for index, each in enumerate(data)]
    if origin is dict and type(data) is dict:
        return {key: _read(arguments[1], each, f"{path}.{key}") for key, each in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and type(data) is dict:
        given = [f for f in dataclasses.fields(kind) if f.name in data or not _has_default(f)]
        return kind(**{f.name: _read(f.type, data.get(f.name), f"{path}.{f.name}") for f in given})
    raise ValueError(f"It is damaged: {path} is missing, or of the wrong kind.")


def _has_default(field: dataclasses.Field[object]) -> bool:
    return not (field.default is field.default_factory is dataclasses.MISSING)
