"""Runs a user's test file in a process of its own, under any runner."""

import dataclasses
import functools
import os
import pathlib
import subprocess
import sys
import tempfile
import textwrap

from tests import warm_pytest

ROOT = pathlib.Path(__file__).absolute().parent.parent
FILE = "user_test.py"
_PYTEST = ["-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
RUNNERS = {
    "absltest": [FILE],
    "unittest": ["-m", "unittest", "-v", FILE.removesuffix(".py")],
    "pytest": [*_PYTEST, FILE],
    "importlib": [*_PYTEST, "--import-mode=importlib", FILE],
    "xdist": [*_PYTEST, "-n", "2", FILE],
}
# What the outer runner says about itself must not steer the inner one.
_OUTER_PREFIXES = ("COMBINATIONS_", "PYTEST_", "TEST_", "TESTBRIDGE_", "XML_OUTPUT_FILE")
# The suite starts about a thousand interpreters, and these cut the cost of each by a fifth or more.
_THRIFTY = {
    # NumPy's threads sleep as soon as they have started, where they would spin for a while.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    "PYTEST_ADDOPTS": "-p no:anyio -p no:asyncio -p no:check -p no:pytest_mock",
}
# Variables that only a new interpreter heeds.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "COVERAGE_")
# The `env` of a run that needs one of those plugins.
ALL_PLUGINS = {"PYTEST_ADDOPTS": ""}


@dataclasses.dataclass(frozen=True)
class Run:
    code: int
    output: str


def environment(**extra):
    """The environment for a user's process, with this checkout importable."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(_OUTER_PREFIXES)}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each process would compile the library.
    return {**inherited, **_THRIFTY, "PYTHONPATH": str(ROOT), **extra}


@functools.cache
def _warm_pytest():
    return warm_pytest.Server(environment())


def python(args, folder, env=None, timeout=180):
    """Runs Python in `folder`, and returns its exit code and all that it printed."""
    env = env or {}
    can_be_warm = sys.platform == "linux" and not any(k.startswith(_READ_AT_START) for k in env)
    if can_be_warm and list(args[:2]) == ["-m", "pytest"]:
        pytest_args = list(map(os.fspath, args[2:]))
        return Run(*_warm_pytest().run(pytest_args, folder, environment(**env), timeout))
    done = subprocess.run(
        [sys.executable, *args],
        cwd=folder,
        env=environment(**env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=timeout,
    )
    return Run(done.returncode, done.stdout)


def run(source, runner="absltest", args=(), env=None, files=None, timeout=180):
    """Runs `source` as a test file, beside `files` ({name: source}), in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {FILE: source, **(files or {})}.items():
            path = pathlib.Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text), encoding="utf-8")
        return python([*RUNNERS[runner], *args], folder, env, timeout)
