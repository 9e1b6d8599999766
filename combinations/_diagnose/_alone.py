"""Runs the command of one case in a new process, where no earlier case has left anything."""

import pathlib
import shlex
import subprocess
import tempfile

from combinations import _options
from combinations._report import _record, _rerun
from combinations._report._record import CaseRecord

# What chose this run's cases, and the files that its runner owns.
_NOT_INHERITED = (
    _options.SELECT.variable,
    *("TEST_TOTAL_SHARDS", "TEST_SHARD_", "TESTBRIDGE_"),
    *("XML_OUTPUT_FILE", "TEST_PREMATURE_EXIT_FILE", "PYTEST_CURRENT_TEST"),
)


def run(command: str, commands: _rerun.Commands, seconds: float) -> CaseRecord | None:
    """Returns the case, or None if the command did not run exactly one to its end."""
    words = shlex.split(command)
    if words[0] == "bazel":  # A test cannot start Bazel.
        return None
    with tempfile.TemporaryDirectory() as folder:
        report = pathlib.Path(folder, "report.json")
        # So that no plugin of pytest writes over this run's coverage, log or results.
        settings = ("addopts=", "log_file=", f"cache_dir={folder}/cache")
        quiet = [*(f"--override-ini={each}" for each in settings), f"--basetemp={folder}/tmp"]
        environment = {
            **{k: v for k, v in commands.environment.items() if not k.startswith(_NOT_INHERITED)},
            "PYTEST_ADDOPTS": shlex.join(quiet),
            _options.LAUNCHED.variable: "0",  # torchrun's variables would make it a rank.
            _rerun.ALONE: str(report),
        }
        try:
            subprocess.run(
                ["env", *words],
                cwd=commands.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=seconds,
            )
            (case,) = _record.from_json(report.read_bytes()).cases()
        except (OSError, ValueError, subprocess.TimeoutExpired):
            return None
    return case
