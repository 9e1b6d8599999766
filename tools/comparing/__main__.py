"""Measures `compare_with` on real models. Each of these takes some minutes.

    python -m tools.comparing verdicts torch   on an example, correct cases pass and bugs fail
    python -m tools.comparing random jax       how many correct random models are accused
    python -m tools.comparing layers torch     how many planted bugs are placed in their module

More arguments go to pytest, as in `-k bfloat16`. The exit code is 1 if any answer is wrong.
"""

import collections
import json
import os
import pathlib
import subprocess
import sys
import tempfile


def over_floor(values):
    ratios = [x["error"] / x["floor"] for x in values if x["floor"] and x["error"] is not None]
    return f"{max(ratios):.1f} floors" if ratios else ""


def verdict(case):
    """A bug counts as caught only if it is seen in the gradients of the first step."""
    bug, values = case["values"].get("bug", "none"), case["compared"]
    if bug == "none":
        return "passed" if case["outcome"] == "passed" else "WRONG", over_floor(values)
    values = [x for x in values if x["name"] == ("clipped" if bug == "norm" else "gradients")]
    is_seen = any(x["error"] is None or x["error"] > x["tolerance"] for x in values)
    return "caught" if is_seen and case["outcome"] == "failed" else "WRONG", over_floor(values)


def placing(case):
    blamed = next((each["name"] for each in case["modules"] if each["is_first"]), None)
    if blamed is None:
        return "UNPLACED", ""
    return "placed" if blamed == case["values"]["module"] else "WRONG", blamed


def cases_of(test, arguments):
    with tempfile.TemporaryDirectory() as folder:
        report = pathlib.Path(folder, "report.json")
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rN", test, *arguments],
            env={**os.environ, "COMBINATIONS_REPORT": str(report)},
        )
        if not report.exists():
            sys.exit(f"pytest ran no case of {test}.")
        return [case for each in json.loads(report.read_text())["tests"] for case in each["cases"]]


def main(kind, framework, *arguments):
    file = pathlib.Path(__file__).with_name(f"{framework}_{kind}.py")
    counts = collections.Counter()
    for case in cases_of(file, arguments):
        answer, detail = placing(case) if kind == "layers" else verdict(case)
        counts[answer] += 1
        print(f"{answer:9}{detail:>18}  {', '.join(case['values'].values())}")
        if answer.isupper() or "-v" in arguments:
            print(*(event["text"] for event in case["events"]), sep="\n")
    print(dict(counts))
    return not counts or "WRONG" in counts


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
