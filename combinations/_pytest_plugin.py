"""Gives pytest the options and the summary. Cases that need no workers run without it."""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Iterator

import pytest

from combinations import _options, _pytest_rewriting
from combinations._adapters import _launcher, _shadowing
from combinations._collect import _pytest_async
from combinations._run import _watchdog
from combinations._run._state import STATE
from combinations._runners._for_pytest import (
    _other_plugins,
    _pytest_cases,
    _pytest_main,
    _pytest_run,
)

_SWITCHES = [option.pytest_flag for option in _options.OPTIONS if option.default is False]


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # `-p` names this module and the entry point has another name. pytest crashes on loading both.
    for name in ("combinations", __name__):
        if not pluginmanager.has_plugin(name):
            pluginmanager.set_blocked(name)
    # Again, since a worker has imported us already.
    _pytest_rewriting.exempt_from(getattr(pluginmanager, "rewrite_hook", None))
    group = parser.getgroup("combinations", "strategy-combinations")
    for option in _options.OPTIONS:
        bare = {"nargs": "?", "const": "1"} if option.pytest_flag in _SWITCHES else {}
        group.addoption(option.pytest_flag, help=option.help, metavar=option.name.upper(), **bare)


def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    # Or a bare switch would take the path after it as its value.
    for index, (arg, following) in enumerate(itertools.pairwise(list(args))):
        if arg in _SWITCHES and following.lower() not in _options.SWITCH_WORDS:
            args[index] = f"{arg}=1"
    unknown = parser.parse_known_and_unknown_args(args)[1]
    early_config.stash[_pytest_run.EARLY_ARGUMENTS] = (args, unknown)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_pytest_async)
    if config.pluginmanager.has_plugin("combinations-worker"):
        return  # The main process has the options and the summary.
    before, listeners, terminal = dict(_options.overrides), STATE.listeners, STATE.real_terminal

    def restore() -> None:
        _options.overrides.clear()
        _options.overrides.update(before)
        STATE.listeners, STATE.real_terminal = listeners, terminal

    config.add_cleanup(restore)
    for option in _options.OPTIONS:
        if (text := config.getoption(option.pytest_flag)) is not None:
            _options.overrides[option.name] = text
    try:
        for option in _options.OPTIONS:
            option.value()
        if not hasattr(config, "workerinput"):
            config.pluginmanager.register(_pytest_run.Outcomes(config))
        if _launcher.current() and not listeners:  # Else a test is running a session of its own.
            from combinations._runners._for_pytest import (
                _launched_pytest,  # Slow, and seldom needed.
            )

            config.pluginmanager.register(_launched_pytest.RankPlugin(config))
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(_other_plugins.Bystanders(config))
    cases = _pytest_cases.Cases(config)
    config.pluginmanager.register(cases)
    config.pluginmanager.register(_pytest_main.MainProcess(config))
    STATE.listeners = [cases.observe]
    STATE.real_terminal = functools.partial(_real_terminal, config)
    _keep_real_stderr(config)


@contextlib.contextmanager
def _real_terminal(config: pytest.Config) -> Iterator[None]:
    capture = config.pluginmanager.get_plugin("capturemanager")
    with contextlib.ExitStack() as exits:
        if capture:
            exits.enter_context(capture.global_and_fixture_disabled())
            capture.suspend_global_capture(in_=True)  # The above leaves stdin as it is.
        yield


def _keep_real_stderr(config: pytest.Config) -> None:
    """Capture is off just now. A case that hangs in native code has its stacks written there."""
    with contextlib.suppress(OSError):  # There may be no stderr.
        before, _watchdog.stderr = _watchdog.stderr, os.dup(2)
        config.add_cleanup(functools.partial(os.close, _watchdog.stderr))
        config.add_cleanup(functools.partial(setattr, _watchdog, "stderr", before))


def pytest_exception_interact(call: pytest.CallInfo[object], report: pytest.CollectReport) -> None:
    """Explains an error that comes of a user's module having the name of a package of ours."""
    error = call.excinfo and (call.excinfo.value.__cause__ or call.excinfo.value)
    package = ""
    if isinstance(error, ImportError):
        package = str(error.name).split(".")[0]
    elif isinstance(error, AttributeError) and error.obj is sys.modules.get("combinations"):
        package = "combinations"
    if hint := _shadowing.explain(package):
        report.sections.append(("strategy-combinations", hint))
