"""Runs a file of scenarios, each in the main process and on two workers, and compares the two."""

import dataclasses
import json
import pathlib
import tempfile

from tests import user_runs

# What each file of scenarios starts with. With one worker, a case runs in the main process.
PREAMBLE = """
import combinations
from combinations import combine, generate, process_count, process_index

both = generate(combine(num_workers=[1, 2]))
two = generate(combine(num_workers=2))

def is_last():
    return process_index() == process_count() - 1
"""

# Each failure restarts the workers, which then import every plugin again.
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def plugins(*others):
    """Returns the environment for a run with this library's plugin, and only those others."""
    names = ["combinations._pytest_plugin", *others]
    return {**NO_PLUGINS, "PYTEST_ADDOPTS": " ".join(f"-p {name}" for name in names)}


@dataclasses.dataclass(frozen=True)
class Case:
    outcome: str
    kinds: list
    text: str


@dataclasses.dataclass(frozen=True)
class Report:
    code: int
    output: str
    notes: str
    cases: dict

    def of(self, test, workers=2):
        return self.cases[test, workers]


def run(source, runner, args=(), files=None, env=None):
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "report.json")
        loaded = plugins("xdist") if runner == "xdist" else plugins()
        env = {**loaded, "COMBINATIONS_REPORT": str(path), "SCRATCH": folder, **(env or {})}
        done = user_runs.run(PREAMBLE + source, runner, args, env, files, timeout=600)
        assert path.exists(), done.output
        report = json.loads(path.read_text())
    cases = {}
    for test in report["tests"]:
        for case in test["cases"]:
            key = (test["name"].rpartition(".")[2], int(case["values"].get("num_workers", 2)))
            kinds = sorted(event["outcome"] for event in case["events"])
            text = "\n".join(event["text"] for event in case["events"])
            if key not in cases or case["outcome"] != "passed":
                cases[key] = Case(case["outcome"], kinds, text)
    return Report(done.code, done.output, "\n".join(report.get("notes", ())), cases)


def check_parity(test, report, expected):
    """Checks {scenario: (outcome, *details)} in both places, and that no scenario is left out."""
    test.assertCountEqual({name for name, _ in report.cases}, [f"test_{each}" for each in expected])
    for name, (outcome, *details) in expected.items():
        places = [workers for each, workers in report.cases if each == f"test_{name}"]
        cases = [report.of(f"test_{name}", workers) for workers in places]
        with test.subTest(name):
            for workers, case in zip(places, cases, strict=True):
                test.assertEqual(case.outcome, outcome, f"On {workers}:\n{case.text}")
                test.assertEqual(case.kinds, cases[0].kinds)
                for detail in details:
                    test.assertIn(detail, case.text, f"On {workers}")
