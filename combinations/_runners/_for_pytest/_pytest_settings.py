"""Describes the main process's pytest session, so that a worker can start the same one."""

import contextlib
import os
import types
from typing import Any

import pytest

from combinations._run._state import STATE
from combinations._runners._for_pytest._pytest_worker import SessionSettings
from combinations._workers._processes import _payload

# What selects, distributes, reports or writes files is the main process's alone.
_IN_WORKERS: dict[str, Any] = {
    **dict.fromkeys(["lf", "failedfirst", "newfirst", "cacheclear", "setupshow"], False),
    **dict.fromkeys(["stepwise", "stepwise_skip", "stepwise_reset"], False),
    **dict.fromkeys(["distload", "looponfail"], False),
    **dict.fromkeys(["numprocesses", "xmlpath", "pastebin", "deselect", "durations"], None),
    **dict.fromkeys(["keyword", "markexpr"], ""),
    "dist": "no",
    "tx": [],
    "maxfail": 0,
    "capture": "no",
    "no_summary": True,
    "no_cov": True,
    "log_file": os.devnull,
}
# This library is imported before the session starts, which pytest would warn of.
_IMPORTED_EARLY = "ignore::pytest.PytestAssertRewriteWarning"


def of(config: pytest.Config) -> SessionSettings:
    given = vars(config.option)
    options = {**given, **{name: value for name, value in _IN_WORKERS.items() if name in given}}
    # These three act while pytest is still reading its arguments.
    early = ["--capture=no"] if "capture" in given else []
    early += ["--no-cov"] if "no_cov" in given else []
    if "pythonwarnings" in given:
        early += ["-W", _IMPORTED_EARLY]
        options["pythonwarnings"] = [*(given["pythonwarnings"] or ()), _IMPORTED_EARLY]
    args = list(map(str, config.invocation_params.args))
    end = args.index("--") if "--" in args else len(args)
    packed = {}
    for name, value in options.items():
        with contextlib.suppress(Exception):  # The worker has read the same arguments.
            packed[name] = _payload.pack(value)
    return SessionSettings(
        [*args[:end], *early, *args[end:]],
        str(config.invocation_params.dir),
        packed,
        list(filter(None, map(_pack_plugin, config.invocation_params.plugins or ()))),
        _workerinput(config),
    )


def _pack_plugin(plugin: Any) -> _payload.Payload | None:
    try:
        return _payload.pack(plugin)
    except Exception as error:
        STATE.note(
            f"The plugin {type(plugin).__name__}, which was passed to pytest.main, cannot be sent "
            f"to workers ({error}), so they ran without it. Pass it by its module's name."
        )
        return None


def _workerinput(config: Any) -> dict[str, Any]:
    """Returns what xdist would, so that plugins and conftest files act as in one of its workers."""
    if hasattr(config, "workerinput"):
        return dict(config.workerinput)
    given = {"workerid": "master", "workercount": 1, "testrunuid": os.urandom(16).hex()}
    gateway = types.SimpleNamespace(id=given["workerid"])
    node = types.SimpleNamespace(config=config, gateway=gateway, workerinput=given)
    for plugin in config.pluginmanager.get_plugins():
        with contextlib.suppress(Exception):  # Most have none, and some need xdist's real node.
            plugin.pytest_configure_node(node)
    return given
