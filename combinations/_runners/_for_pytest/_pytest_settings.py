"""Describes the main process's pytest session, so that a worker can start the same one."""

import contextlib
import os
import types

import pytest

from combinations._run import _pytest_internals
from combinations._run._state import STATE
from combinations._runners._for_pytest import _other_plugins
from combinations._runners._for_pytest._pytest_worker import SessionSettings
from combinations._workers._processes import _payload

# What selects, distributes, reports or writes files is the main process's alone.
_IN_WORKERS: dict[str, object] = {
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
    **_other_plugins.OPTIONS_IN_WORKERS,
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
        _temp_folder(config),
    )


def _pack_plugin(plugin: object) -> _payload.Payload | None:
    try:
        return _payload.pack(plugin)
    except Exception as error:
        STATE.note(
            f"The plugin {type(plugin).__name__}, which was passed to pytest.main, cannot be sent "
            f"to workers ({error}), so they ran without it. Pass it by its module's name."
        )
        return None


def _workerinput(config: pytest.Config) -> dict[str, object]:
    """Returns what xdist would, so that plugins and conftest files act as in one of its workers."""
    if hasattr(config, "workerinput"):
        return dict(config.workerinput)
    given: dict[str, object] = {
        "workerid": "gw0",
        "workercount": 1,
        "testrunuid": os.urandom(16).hex(),
    }
    gateway = types.SimpleNamespace(id=given["workerid"])
    node = types.SimpleNamespace(config=config, gateway=gateway, workerinput=given)
    for plugin in config.pluginmanager.get_plugins():
        with contextlib.suppress(Exception):  # Most have none, and some need xdist's real node.
            plugin.pytest_configure_node(node)
    return given


def _temp_folder(config: pytest.Config) -> str | None:
    """As under xdist, `getbasetemp().parent` is the same in all workers of one run."""
    own = _pytest_internals.base_temp(config)
    return os.path.dirname(own) if own and hasattr(config, "workerinput") else own


def for_worker(config: pytest.Config, settings: SessionSettings, number: int) -> SessionSettings:
    """Gives a worker an id, by which plugins name databases. No other has `number` just now."""
    if given := getattr(config, "workerinput", None):  # xdist's own have the first ids.
        number = (number + 1) * given["workercount"] + int(given["workerid"].removeprefix("gw"))
    own = {"workerid": f"gw{number}", "workercount": number + 1}
    return settings._replace(workerinput={**settings.workerinput, **own})
