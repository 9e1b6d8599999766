"""Runs a file of another project's tests on its own harness and on this library, and compares."""

import collections
import dataclasses
import json
import os
import pathlib
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from xml.etree import ElementTree

CACHE = pathlib.Path.home() / ".cache" / "strategy-combinations"


@dataclasses.dataclass(frozen=True)
class Result:
    """One run of one file. `problem` says why its verdicts prove nothing, if they do not."""

    verdicts: dict[str, str]
    seconds: float
    cpu_seconds: float
    problem: str = ""

    def __str__(self) -> str:
        counts = sorted(collections.Counter(self.verdicts.values()).items())
        return self.problem or ", ".join(f"{count} {verdict}" for verdict, count in counts)


def run(
    command: Sequence[str | pathlib.Path],
    variables: Mapping[str, str],
    log: pathlib.Path,
    timeout: float,
    conftest: str = "",
) -> Result:
    """Runs a command in a new folder, in which it is to write report.xml."""
    with tempfile.TemporaryDirectory() as folder, log.open("w") as output:
        report = pathlib.Path(folder, "report.xml")
        pathlib.Path(folder, "conftest.py").write_text(conftest)
        env = {k: v for k, v in os.environ.items() if not k.startswith("COMBINATIONS_")}
        env |= {"XML_OUTPUT_FILE": str(report), "TEST_TMPDIR": os.path.join(folder, "tmp")}
        env |= variables
        start, cpu_start = time.monotonic(), _cpu_seconds()
        try:
            subprocess.run(
                command, cwd=folder, env=env, stdout=output, stderr=output, timeout=timeout
            )
            verdicts = _verdicts(report) if report.exists() else {}
            problem = "" if verdicts else f"no case ran: see {log.name}"
        except subprocess.TimeoutExpired:
            verdicts, problem = {}, "timed out"
    return Result(verdicts, time.monotonic() - start, _cpu_seconds() - cpu_start, problem)


def kept(stored: pathlib.Path, fresh: bool, make: Callable[[], Result]) -> Result:
    """Returns the result in a file. Makes and stores it if there is none, or if `fresh`."""
    if stored.exists() and not fresh:
        return Result(**json.loads(stored.read_text()))
    result = make()
    if not result.problem:
        stored.write_text(json.dumps(dataclasses.asdict(result)))
    return result


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _verdicts(report: pathlib.Path) -> dict[str, str]:
    verdicts = {}
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        skipped = "skipped" in tags or case.get("status") == "notrun"
        verdict = "error" if "error" in tags else "failed" if "failure" in tags else None
        if case.find("skipped[@type='pytest.xfail']") is not None:
            verdict = verdict or "failed as expected"
        name = f"{case.get('classname', '').rpartition('.')[2]}.{case.get('name')}"
        verdicts[name] = verdict or ("skipped" if skipped else "passed")
    return verdicts


def differences(theirs: Result, ours: Result) -> list[str]:
    if theirs.problem or ours.problem:
        return [theirs.problem or ours.problem]
    return [
        f"{name}: {theirs.verdicts.get(name, 'missing')}, ours {ours.verdicts.get(name, 'missing')}"
        for name in sorted(theirs.verdicts.keys() | ours.verdicts.keys())
        if theirs.verdicts.get(name) != ours.verdicts.get(name)
    ]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(
    peer: str, names: Sequence[str], both: Callable[[str], tuple[Result, Result]]
) -> list[str]:
    """Prints a Markdown table of the peer's results and ours, and returns the differences."""
    row("file", peer, "ours", f"seconds, {peer} / ours", "CPU seconds", "agree")
    row(*["---"] * 6)
    found = []
    for name in names:
        theirs, ours = both(name)
        unlike = differences(theirs, ours)
        wall = f"{theirs.seconds:.0f} / {ours.seconds:.0f}"
        cpu = f"{theirs.cpu_seconds:.1f} / {ours.cpu_seconds:.1f}"
        row(name, theirs, ours, wall, cpu, "**no**" if unlike else "yes")
        found += [f"{name}: {each}" for each in unlike]
    return found
