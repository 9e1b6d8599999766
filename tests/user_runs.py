"""Runs a user's test file in a process of its own, under any runner."""

import atexit
import contextlib
import dataclasses
import functools
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import textwrap

from tests import warm_python

ROOT = pathlib.Path(__file__).absolute().parent.parent
FILE = "user_test.py"
_PYTEST = ["-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider"]
RUNNERS = {
    "absltest": [FILE],
    "unittest": ["-m", "unittest", "-v", FILE.removesuffix(".py")],
    "pytest": [*_PYTEST, FILE],
    "importlib": [*_PYTEST, "--import-mode=importlib", FILE],
    "xdist": [*_PYTEST, "-p", "xdist", "-n", "2", FILE],
}
# What the outer runner says about itself must not steer the inner one.
_OUTER_PREFIXES = ("COMBINATIONS_", "PYTEST_", "TEST_", "TESTBRIDGE_", "XML_OUTPUT_FILE")
_OTHER_PLUGINS = (
    *("anyio", "asyncio", "check", "hypothesispytest", "pytest_cov", "pytest_mock"),
    *("repeat", "rerunfailures", "timeout", "xdist", "xdist.looponfail"),
    *("benchmark", "django", "fakefs", "pytest-datadir", "pytest-testmon", "regressions", "syrupy"),
)
# The suite starts about a thousand interpreters, and these cut the cost of each by a fifth or more.
_THRIFTY = {
    # NumPy's threads sleep as soon as they have started, where they would spin for a while.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    "PYTEST_ADDOPTS": " ".join(f"-p no:{name}" for name in _OTHER_PLUGINS),
}
# Variables that only a new interpreter heeds.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "COVERAGE_")
# The `env` of a run with every installed plugin. `-p NAME` brings back one.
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
def _usual_folder():
    parent = tempfile.TemporaryDirectory()
    atexit.register(parent.cleanup)
    return pathlib.Path(parent.name, "run").resolve()


@contextlib.contextmanager
def temporary_folder():
    """Makes an empty folder. It has the same path each time, so that a script in it starts warm."""
    _usual_folder().mkdir()
    try:
        yield _usual_folder()
    finally:
        shutil.rmtree(_usual_folder())


@functools.cache
def _warm_server(*command):
    return warm_python.Server(
        command, _usual_folder() if command == (FILE,) else ROOT, environment()
    )


def _warm_command(args, folder, env):
    """Returns the start of `args` that a warm interpreter can stand for, if there is one."""
    if sys.platform != "linux" or any(name.startswith(_READ_AT_START) for name in env):
        return []
    if args[:2] in (["-m", "pytest"], ["-m", "unittest"]):
        return args[:2]
    return [FILE] if args[0] == FILE and folder == _usual_folder() else []


def python(args, folder, env=None, timeout=180):
    """Runs Python in `folder`, and returns its exit code and all that it printed."""
    args, env = list(args), env or {}
    if command := _warm_command(args, folder, env):
        server, rest = _warm_server(*command), args[len(command) :]
        return Run(*server.run(rest, folder, environment(**env), timeout))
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
    with temporary_folder() as folder:
        for name, text in {FILE: source, **(files or {})}.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text), encoding="utf-8")
        return python([*RUNNERS[runner], *args], folder, env, timeout)
