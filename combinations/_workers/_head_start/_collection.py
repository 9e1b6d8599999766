"""Starts the server before pytest imports a file with worker cases, or the conftest above it.

A fork of pytest's process would hold its session, its plugins and each conftest. So this server
is a new process, and imports the framework while pytest does. That means that the file must be
judged by its source, before it is imported.
"""

import ast
import contextlib
import importlib
import pathlib
import sys
from collections.abc import Iterator
from typing import Any

from combinations import _options
from combinations._adapters import _choice, _launcher, _task
from combinations._adapters._imports import OWN_PACKAGES
from combinations._matrix._values import NamedBackend
from combinations._run import _requirements
from combinations._run._distribution import NamedDistribution

_FIXTURES_MODULE = "strategies.strategy_combinations"


def session_modules() -> list[str]:
    """Returns what each worker's session will import, less plugins, which pytest rewrites."""
    loaded = list(sys.modules)
    packages = {name.partition(".")[0] for name in loaded}
    standard = sorted(packages & sys.stdlib_module_names - {"antigravity", "this", "readline"})
    built_in = [name for name in loaded if name.startswith("_pytest.")]
    own = ["combinations._pytest_plugin", "combinations._runners._for_pytest._pytest_worker"]
    return ["pytest", *built_in, *own, *standard, "numpy.random"]


def start_server(file: pathlib.Path) -> bool:
    """Starts the server of a test file's backend, if the file asks for workers.

    Returns whether it does.
    """
    # This only saves time. Whatever is wrong, the file's import or its cases will report it.
    with contextlib.suppress(Exception):
        source = file.read_bytes()
        may_ask = b"strategy_combinations" in source or b"num_workers" in source
        if _task.current() or not may_ask or _launcher.is_in_use():
            return False
        # pytest has yet to put the file's folder on the path, where it would hide our packages.
        if any(path.stem in OWN_PACKAGES for path in file.parent.iterdir()):
            return False
        if name := _backend_with_workers(list(ast.walk(ast.parse(source)))):
            from combinations._workers._processes import _group  # Slow, and most files need none.

            of_absl = ["absl.testing.parameterized"] if b"absl.testing" in source else []
            _group.start_server(name, [*session_modules(), *of_absl])
            return True
    return False


def stop_outdated_servers() -> None:
    """Stops those that started before a conftest changed the environment, so that others can."""
    if launch := sys.modules.get("combinations._workers._processes._launch"):  # Else there is none.
        launch.stop_outdated()


def _backend_with_workers(nodes: list[ast.AST]) -> str | None:
    imports = dict(_imports(nodes))
    has_fixtures = any(module.startswith(_FIXTURES_MODULE) for module in imports.values())
    values = list(_named_values(nodes, imports)) if has_fixtures else []
    backends = {each.name for each in values if isinstance(each, NamedBackend)}
    if not backends and (option := _options.BACKEND.value()):
        backends = {option}
    packages = {name.partition(".")[0] for name in imports.values()}
    backends = backends or set(_choice.frameworks_among(packages)) or {"numpy"}
    if len(backends) > 1 or "keras" in packages:
        return None
    name = backends.pop()
    for value in values:
        topology = isinstance(value, NamedDistribution) and _requirements.topology_of(value)
        if topology and all("cpu" in device for device in topology.devices):
            # The adapter would know, but to ask it is to import the framework first.
            devices_are_processes = name == "torch" and len(topology.devices) > 1
            if topology.cluster.is_multi_process or devices_are_processes:
                return name
    is_ours = not packages.isdisjoint(OWN_PACKAGES)
    return name if is_ours and _combines_workers(nodes) else None


def _combines_workers(nodes: list[ast.AST]) -> bool:
    """Returns whether `combine` is given a `num_workers` above 1, which no function takes."""
    counts: list[ast.AST] = []
    for node in nodes:
        match node:
            case ast.arg(arg="num_workers"):
                return False
            case ast.Call(func=ast.Name(id="combine") | ast.Attribute(attr="combine")):
                for value in (each.value for each in node.keywords if each.arg == "num_workers"):
                    counts += value.elts if isinstance(value, ast.List) else [value]
    literals = [each.value for each in counts if isinstance(each, ast.Constant)]
    return any(isinstance(count, int) and count > 1 for count in literals)


def _imports(nodes: list[ast.AST]) -> Iterator[tuple[str, str]]:
    """Yields each imported name as the file spells it, with its full name."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                yield alias.asname or alias.name, f"{node.module}.{alias.name}"


def _named_values(nodes: list[ast.AST], imports: dict[str, str]) -> Iterator[Any]:
    """Yields the fixtures that the file names, or makes by `topology` with literal arguments."""
    fixtures = importlib.import_module(_FIXTURES_MODULE)

    def value_of(node: ast.AST) -> Any:
        match node:
            case ast.Name():
                module, _, name = imports.get(node.id, "").rpartition(".")
            case ast.Attribute(value=ast.Name() | ast.Attribute()):
                module, name = imports.get(ast.unparse(node.value), ""), node.attr
            case _:
                return None
        return getattr(fixtures, name, None) if module == _FIXTURES_MODULE else None

    for node in nodes:
        value = value_of(node)
        if isinstance(node, ast.Call) and value_of(node.func) is fixtures.topology:
            with contextlib.suppress(ValueError, TypeError):
                keywords = {str(each.arg): ast.literal_eval(each.value) for each in node.keywords}
                value = fixtures.topology(*map(ast.literal_eval, node.args), **keywords)
        yield from value if isinstance(value, list) else [value]
