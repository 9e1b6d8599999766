"""Reads a fixture's source for what it does besides giving its value.

One that changes or checks the state of its process has to run in each worker, even if its value
could simply be copied. Familiar names show that it does. But no list of those is complete, so
`doubt` also asks the opposite: whether all that it uses is known to do no such thing.
"""

import ast
import functools
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from combinations._runners import _plain_data
from combinations._runners._fixtures import _checks, _source
from combinations._runners._fixtures._source import Path, Source, path_of

_PATCHING_CALL = re.compile(r"patch|^(set|del)(attr|item)$")
_RANDOM_CALL = re.compile(r"rand|rng|uuid|normal|uniform|choice|shuffle|permutation|sample")
# These remove files or run programs, which one process does for all.
_OUTSIDE_CALL = re.compile(r"\b(rmtree|unlink|rmdir|Popen)$|^os\.(remove|system)$|^subprocess\.")
_WRITING_CALL = re.compile(r"\.(write(_text|_bytes|lines|rows?)?|dump|save|rename)$")
_WAITING_CALL = re.compile(r"barrier|sync_global_devices|wait_for_everyone")
_FILE_LOCK = re.compile(r"FileLock|InterProcess\w*Lock|portalocker")
_SETTING_CALL = re.compile(
    r"seed|^set(?!env$|default$|sockopt$|timeout$|blocking$).|^(enable|disable|use|register|freeze)_"
    r"|^(use|configure|(basic|dict|file)Config|add(Handler|Filter)|activate)$|_eagerly$"
    r"|^(filterwarnings|simplefilter|applymarker|add_marker|register|enable|disable|chdir)$"
)
_CHANGES_CONTAINER = re.compile(r"update|append|extend|insert|add|setdefault|pop|remove|clear")
# Names through which a fixture reaches the test.
_SHARED_NAMES = ("self", "cls", "request")
# The main process's are sent to each worker anyway.
_SENT = (("os", "environ"), ("environ",), ("sys", "path"))
_MAX_DEPTH = 3
_UNREAD = "code that cannot be read"
# What `doubt` calls one.
CHECK = "a check on a global"

# Where these packages return something that is used, they have only computed it.
_COMPUTING = (
    *("numpy", "torch", "jax", "jaxlib", "tensorflow", "keras", "scipy", "pandas", "PIL", "yaml"),
    *("pytest", "_pytest", "combinations", "strategies"),
)
# So has the standard library, but for these.
_STATEFUL = ("gc", "importlib", "locale", "runpy", "signal", "sys", "exec", "eval", "__import__")
# Calls whose result may be dropped, since they work on files, on their own object or on nothing.
_CONTAINED_CALL = re.compile(
    r"(save|write|dump|copy|to_|extract|execute|check_|assert|Temporary|NamedTemporary).*|.*[a-z]_"
    r"|open|close|closing|flush|seek|commit|touch|mkdir|makedirs|mktemp|chmod|symlink(_to)?|move"
    r"|rename|replace|unlink|rmdir|rmtree|run|call|system|wait|sleep|sort|reverse|shuffle|fill"
    r"|print|debug|info|warning|skip|importorskip|fail|addfinalizer|cleanup|__init__|setenv|delenv"
)


def _is_shared(code: Source, path: Path) -> bool:
    """Returns whether a path leads to something that the function did not make."""
    is_sent = any(path[: len(each)] == each for each in _SENT)
    is_own = path[0] in code.own and path[0] not in _SHARED_NAMES and path[0] not in _aliases(code)
    return not is_sent and not is_own


def _aliases(code: Source) -> Iterator[str]:
    """Yields the local names of things that exist outside: `a = SETTINGS`, `b = get_config()`."""
    for node in code.nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            if isinstance(node.value, ast.Call):
                is_alias = path_of(node.value.func)[-1].startswith(("get", "current", "instance"))
            else:
                is_alias = path_of(node.value)[0] not in {*code.own, ""}
            if is_alias:
                yield node.targets[0].id


def _sign(test: Callable[[Source], bool], depth: int = 0) -> Callable[[Any], bool]:
    """Returns a test of a function's source, and of the user's functions `depth` calls below it."""

    @functools.lru_cache(maxsize=4096)
    def shows(code: Source | None, depth: int) -> bool:
        if code is None:
            return False
        called = filter(_source.is_users, map(code.resolve, code.calls if depth else ()))
        return test(code) or any(shows(_source.of(each), depth - 1) for each in called)

    return lambda function: shows(_source.of(function), depth)


def _calls(pattern: re.Pattern[str]) -> Callable[[Any], bool]:
    """Returns a test of whether a function makes a call whose dotted name has this pattern."""
    return _sign(lambda code: any(pattern.search(".".join(p)) for p in code.calls), _MAX_DEPTH)


def _patches(code: Source) -> bool:
    """It replaces something that it did not make."""
    is_constructor = code.code.co_name in ("__init__", "__post_init__")
    for node in code.nodes:
        if isinstance(node, ast.Global):
            return True
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            path = path_of(node)
            if _is_shared(code, path) and not (is_constructor and path[0] == "self"):
                return True
    return any(_PATCHING_CALL.search(path[-1]) or "patch" in path for path in code.calls)


def _changes(code: Source) -> bool:
    """It patches, seeds or changes a setting, if only by a `with`, such as `torch.no_grad()`."""
    for path in code.calls:
        if _SETTING_CALL.search(path[-1]):
            return True
        if len(path) > 1 and _CHANGES_CONTAINER.fullmatch(path[-1]) and _is_shared(code, path):
            owner = code.resolve(path[:-1])
            if not isinstance(owner, types.ModuleType):  # `os.remove` and `np.append` are not.
                return True
    return _patches(code) or any(
        not is_bound and not _source.is_users(code.resolve(path))
        for path, is_bound in code.open_contexts()
    )


def _gives_global(code: Source) -> bool:
    """It gives an object that other code reaches too, so that a copy will not do."""
    given = (node.value for node in code.nodes if isinstance(node, ast.Return | ast.Yield))
    paths = (path_of(each) for each in given if each is not None)
    return any(path[0] not in ("", "request") and _is_shared(code, path) for path in paths)


def _only_sets_variables(code: Source) -> bool:
    """It uses `monkeypatch` for the environment, which workers are sent, and for nothing else."""
    uses = {path[1:] for path in _source.paths_in(code.tree) if path[0] == "monkeypatch"}
    return bool(uses) and uses <= {("setenv",), ("delenv",)}


def _holds_lock(code: Source) -> bool:
    """It holds a file lock while the test runs. The same lock in a worker would never come."""
    held = [path for path, _ in code.open_contexts()]
    if code.yields:
        if any(path[-1] in ("flock", "lockf") for path in code.calls):
            return True
        if any(path[-1] in ("acquire", "lock") for path in code.calls):
            held += code.calls
    names = (f"{'.'.join(path)} {type(code.resolve(path[:1])).__name__}" for path in held)
    return any(map(_FILE_LOCK.search, names))


def _is_inside_lock(code: Source) -> bool:
    """It holds one itself, or through a context manager of the user's."""
    managers = (code.resolve(path) for path, _ in code.open_contexts())
    return _holds_lock(code) or any(map(_holds_lock_itself, filter(_source.is_users, managers)))


patches = _sign(_patches, _MAX_DEPTH)
changes_its_process = _sign(_changes, _MAX_DEPTH)
checks_its_process = _sign(lambda code: _checks.reads_process(code, code.teardown()))
draws_at_random = _calls(_RANDOM_CALL)
acts_outside_its_process = _calls(_OUTSIDE_CALL)
writes_files = _calls(_WRITING_CALL)
has_checks = _sign(lambda code: any(map(_checks.is_check, code.nodes)), _MAX_DEPTH)
checks_afterwards = _sign(lambda code: any(map(_checks.is_check, code.teardown())))
only_sets_variables = _sign(_only_sets_variables)
uses_tempfile = _calls(re.compile(r"Temporary(File|Directory)$|mk[sd]temp$"))
waits_for_peers = _calls(_WAITING_CALL)
gives_a_global = _sign(_gives_global)
_holds_lock_itself = _sign(_holds_lock)
holds_a_lock = _sign(_is_inside_lock)


def doubt(function: Any) -> str | None:
    """Returns something in a fixture that may change or check its process, if there is any."""
    if _source.home_of(function).startswith("combinations."):  # It gives a key's value.
        return None
    try:
        return _doubt(getattr(function, "__func__", function))
    except Exception:  # A global may be a proxy, or a lazy mapping, that raises when looked at.
        return _UNREAD


@functools.lru_cache(maxsize=4096)
def _doubt(function: Any) -> str | None:
    for depth, code in enumerate(_source.reached([function])):
        if code is None:
            return _UNREAD
        if depth and (_changes(code) or _gives_global(code)):
            return code.code.co_name
        if _checks.reads_process(code, code.nodes):
            return CHECK
        if path := next(_unknown_paths(code), None):
            return ".".join(filter(None, path))
    return None


def _unknown_paths(code: Source) -> Iterator[Path]:
    """Yields what a function uses that is neither the user's own nor known to change nothing."""
    paths = list(_source.paths_in(code.tree))
    yield from (path for path in paths if path[-1] != "fixture" and not _only_computes(code, path))
    # What is imported, called or entered with no use for the result is there for its effect.
    yield from ((name,) for name in code.imported.keys() - {path[0] for path in paths})
    for_effect = [path for path, _ in code.open_contexts()]
    for node in code.nodes:
        value = node.value if isinstance(node, ast.Expr) else None
        value = value.value if isinstance(value, ast.Await) else value
        if isinstance(value, ast.Call):
            for_effect.append(path_of(value.func))
    for path in for_effect:
        is_known = _CONTAINED_CALL.fullmatch(path[-1]) or _CHANGES_CONTAINER.fullmatch(path[-1])
        if not is_known and not any(code.users_functions([path])):
            yield path


def _only_computes(code: Source, path: Path) -> bool:
    """Judges by the first object on a path that is not the user's, whose source is read instead."""
    if isinstance(code.resolve(path), str | int):
        return True
    for found in code.steps(path):
        if _plain_data.is_plain(found):
            return True
        if not _source.is_users(found):
            package = _source.home_of(found).partition(".")[0]
            is_known = package in _COMPUTING or package in sys.stdlib_module_names
            is_wrapper = isinstance(found, functools.partial) or hasattr(found, "__wrapped__")
            is_wrapper &= _source.home_of(found) == "functools"
            return is_known and not is_wrapper and not {package, path[0]} & {*_STATEFUL}
    return isinstance(found, type | types.FunctionType) or not callable(found)
