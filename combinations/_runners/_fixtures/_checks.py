"""Finds out what a fixture's check is about, and so in which process its verdict counts.

A fixture that runs in the main process and in workers makes each check in all of them. One about

- the memory of a process counts in the workers, where the test runs;
- the fixture's value counts where the value that the test got was made;
- files, servers or the environment counts in the main process. A worker finds those as the main
  process's own run of the fixture has left them.
"""

import ast
import contextlib
import enum
import inspect
import os
import re
import sys
import traceback
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from combinations._run import _stacks
from combinations._runners import _plain_data
from combinations._runners._fixtures import _outside, _source
from combinations._runners._fixtures._source import Path, Source, path_of

_CHECKING_CALL = re.compile(r"_?(assert|check(?!_output|_call|point)|verify|ensure|fail)")
_STATELESS = re.compile(r"(builtins|os|posix|pathlib|shutil|glob|json|math|numpy|_?pytest)\b")
_SIMPLE = (ast.Assert, ast.Assign, ast.Expr, ast.For, ast.If, ast.Raise)
_COMPUTING = re.compile(r"(builtins|math|numpy|torch|jax|tensorflow|_?pytest)\b")
_PROCESS_STATE = re.compile(r"environ|getenv|getcwd|cwd|umask|geterr|get_\w+")
_PROCESS_FILES = ("/proc/self", "/dev/fd")
_SHARED_PACKAGE = re.compile(r"(os|posix|\w*path(lib)?|shutil|glob|socket|subprocess|sqlite3)\b")
_SHARED_NAME = re.compile(
    r"environ|open|exists|is_file|is_dir|iterdir|listdir|r?glob|stat|read_text|read_bytes|load"
    # These differ in a worker only because it is one.
    r"|in_main_process|workerinput|is_initialized|(process|device|active)_count|devices"
    r"|(current|parent)_process"
)


def is_check(node: ast.AST) -> bool:
    is_call = isinstance(node, ast.Call) and _CHECKING_CALL.match(path_of(node.func)[-1])
    return bool(is_call) or isinstance(node, ast.Assert | ast.Raise)


def _conditions(code: Source, line: int) -> list[ast.AST]:
    """Returns the expressions that decide whether the statement at a line raises."""
    around = [n for n in code.nodes[1:] if isinstance(n, ast.stmt) and _spans(n, line)]
    last = around[-1] if around else code.tree
    if isinstance(last, ast.Assert) and not isinstance(last.test, ast.Constant):
        return [last.test]
    found: list[ast.AST] = [] if _always_raises(last) or "body" in vars(last) else [last]
    guards = [node.test for node in around if isinstance(node, ast.If)]
    if guards and not found and any(_may_hold_state(code, p) for p in code.inputs(guards[-1:])):
        return [guards[-1]]  # Those around it only turn the check on.
    for node in around:
        fields = vars(node)
        found += filter(None, [fields.get("test"), fields.get("iter"), *fields.get("items", ())])
        if isinstance(node, ast.Try) and not any(_spans(each, line) for each in node.finalbody):
            found += node.body
    return found


def _always_raises(node: ast.AST) -> bool:
    call = vars(node).get("value")
    is_fail = isinstance(call, ast.Call) and path_of(call.func)[-1] == "fail"
    return is_fail or isinstance(node, ast.Raise | ast.Assert)


def _spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _checked(code: Source, nodes: Iterable[ast.AST]) -> list[list[ast.AST]]:
    """Returns the conditions of each check among these nodes."""
    return [_conditions(code, vars(node)["lineno"]) for node in nodes if is_check(node)]


def reads_process(code: Source, nodes: Iterable[ast.AST]) -> bool:
    """Returns whether a check among these nodes reads more than the function's values and files."""
    checked = _checked(code, nodes)
    texts = (str(node.value) for node in code.nodes if isinstance(node, ast.Constant))
    if checked and any(text.startswith(_PROCESS_FILES) for text in texts):
        return True
    return any(_may_hold_state(code, path) for each in checked for path in code.inputs(each))


def _may_hold_state(code: Source, path: Path) -> bool:
    name, value = path[0], code.resolve(path[:1])
    if name not in code.own and any(map(_PROCESS_STATE.fullmatch, path)):
        return True
    if isinstance(value, type) and not issubclass(value, enum.Enum):
        return len(path) > 1 and _source.is_users(value)
    if isinstance(value, type | str | bytes | int | float | tuple | os.PathLike | None):
        return name not in code.own and _is_reassigned(name, inspect.getmodule(code.code))
    is_container = isinstance(value, _plain_data.CONTAINERS)
    return is_container or not _STATELESS.match(_source.home_of(value))


def _is_reassigned(name: str, module: Any) -> bool:
    """Returns whether a module has a `global` statement for this name."""
    with contextlib.suppress(OSError, TypeError):
        return bool(re.search(rf"\bglobal [\w, ]*\b{name}\b", inspect.getsource(module)))
    return False


def only_computes(code: Source, statement: ast.stmt, unusable: Collection[str]) -> bool:
    """Returns whether a statement just checks the function's variables, other than `unusable`."""
    for node in ast.walk(statement):
        is_for_effect = isinstance(node, ast.Expr) and not is_check(node.value)
        if is_for_effect or (isinstance(node, ast.stmt) and not isinstance(node, _SIMPLE)):
            return False
    for path in _source.paths_in(statement):
        root = code.resolve(path[:1])
        is_data = _plain_data.can_change(root) or _plain_data.is_array(root)
        is_known = _COMPUTING.match(_source.home_of(root)) and not is_data
        if path[0] in unusable or not is_known or any(map(_SHARED_NAME.fullmatch, path)):
            return False
    return True


def _subjects(code: Source, paths: set[Path]) -> set[str]:
    """Returns the variables on these paths, and the globals that the functions on them use."""
    uses = [(code, path) for path in paths]
    for each in filter(None, _source.reached(code.users_functions(paths))):
        uses += [(each, path) for path in _source.paths_in(each.tree) if path[0] not in each.own]
    names = set()
    for each, path in uses:
        for name, found in zip(path, each.steps(path), strict=False):
            if not isinstance(found, types.ModuleType):
                if not (isinstance(found, type) or inspect.isroutine(found)):
                    names.add(name)
                break
    return names - {"", "request", "monkeypatch"}


def _value_subjects(code: Source, serves: bool) -> set[str]:
    """Returns what a fixture's value is made from. A server's clients may reach all its set-up."""
    teardown = code.teardown()
    if serves:
        statements = (n for n in code.nodes if isinstance(n, ast.stmt) and "body" not in vars(n))
        parts: list[ast.AST] = [*code.yields, *(n for n in statements if n not in teardown)]
    else:
        parts = [n for n in code.nodes if isinstance(n, ast.Yield | ast.Return)]
    return _subjects(code, code.inputs(parts))


def _replaceable(code: Source) -> str | None:
    """Returns the variable that a fixture yields, if nothing but its teardown's checks read it."""
    given = code.yields[0].value if len(code.yields) == 1 else None
    if not isinstance(given, ast.Name) or given.id in inspect.getargs(code.code).args:
        return None
    conditions = (part for each in _checked(code, code.teardown()) for part in each)
    allowed = {given, *(node for part in conditions for node in ast.walk(part))}
    uses = [n for n in code.nodes if isinstance(n, ast.Name) and n.id == given.id]
    is_only_checked = all(n in allowed or not isinstance(n.ctx, ast.Load) for n in uses)
    return given.id if is_only_checked and given.id in code.own else None


def show_value(generator: Any, value: Any) -> None:
    """Has a paused fixture's teardown check `value`, and not what it gave, if that is safe."""
    code = _source.of_frame(frame := generator.gi_frame)
    name = code and _replaceable(code)
    if name:
        frame.f_locals[name] = value
        if sys.version_info < (3, 13):
            import ctypes

            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)


def mixes_value_and_process(function: Any) -> bool:
    """Returns whether a teardown checks its own value against its process, past `show_value`."""
    code = _source.of(function)
    for each in _checked(code, code.teardown()) if code else ():
        assert code is not None
        paths = code.inputs(each, _replaceable(code))
        given = _value_subjects(code, serves=False) & code.own
        if given & _subjects(code, paths) and any(_may_hold_state(code, p) for p in paths):
            return True
    return False


class Failure:
    """What a fixture raised.

    Args:
        error: The exception.
        function: The fixture's function.
        actions: What the fixture, and those that it uses, did outside the main process.
    """

    def __init__(self, error: BaseException, function: Any, actions: Collection[str]) -> None:
        self._error, self._fixture, self._actions = error, _source.of(function), actions
        self._frames = list(traceback.walk_tb(error.__traceback__))
        # For each of the user's frames, and the fixture's: what it read to come to the error.
        self._reads: list[tuple[Source, list[ast.AST], types.FrameType]] = []
        for frame, line in self._frames:
            is_users = _stacks.is_users(frame.f_code.co_filename, _stacks.module_of(frame))
            if (is_users or self._is_fixtures(frame)) and (code := _source.of_frame(frame)):
                self._reads.append((code, _conditions(code, line), frame))

    def _is_fixtures(self, frame: types.FrameType) -> bool:
        """Returns whether a frame is the fixture's own, or that of a function inside it."""
        code = self._fixture and self._fixture.code
        return bool(code and (frame.f_code is code or frame.f_code in code.co_consts))

    def is_for_workers(self) -> bool:
        """Returns whether a teardown found fault with its process, whatever its value was."""
        return self.is_deliberate() and not (self.is_about_shared_things() or self._reads_value())

    def is_deliberate(self) -> bool:
        """Returns whether a check failed, and not a library that was asked for something twice."""
        if isinstance(self._error, AssertionError) or not isinstance(self._error, Exception):
            return True
        return bool(self._reads) and self._reads[-1][2] is self._frames[-1][0]

    def is_about_shared_things(self) -> bool:
        if isinstance(self._error, OSError) or isinstance(self._error.__context__, OSError):
            return True
        for code, conditions, frame in self._reads:
            paths = code.inputs(conditions)
            is_last = frame is self._reads[-1][2]
            if any(self._is_shared(code, path, frame.f_locals, is_last) for path in paths):
                return True
            # A function that has raised is judged by its own frame.
            below = [f for f in code.users_functions(paths) if not self._has_frame(f)]
            for each in filter(None, _source.reached(below)):
                if any(self._is_shared(each, p, {}, True) for p in _source.paths_in(each.tree)):
                    return True
        return False

    def _has_frame(self, function: Any) -> bool:
        return any(frame.f_code is function.__code__ for frame, _ in self._frames)

    def _is_shared(self, code: Source, path: Path, variables: Any, is_last: bool) -> bool:
        found = [variables.get(path[0])] if path[0] in code.own else code.steps(path)
        homes = map(_source.home_of, found)
        if any(map(_SHARED_NAME.fullmatch, path)) or any(map(_SHARED_PACKAGE.match, homes)):
            return True
        # Any other library, or a live object, may be the client of a server.
        is_opaque = not any(map(_is_in_memory, found)) and not any(code.users_functions([path]))
        return bool(self._actions) and is_last and path in code.calls and is_opaque

    def _reads_value(self) -> bool:
        """Returns whether the check read the fixture's value, or what that is made from."""
        if self._fixture is None:
            return True
        given = _value_subjects(self._fixture, _outside.SERVERS in self._actions)
        if self._actions:  # A fixture that it uses may be the server that the test has talked to.
            given.update(inspect.getargs(self._fixture.code).args)
        read: set[str] = set()
        for code, conditions, frame in self._reads:
            if self._is_fixtures(frame):
                paths = code.inputs(conditions, _replaceable(self._fixture))
                read |= _subjects(code, paths) | _subjects(self._fixture, paths)
            else:
                read |= _subjects(code, code.inputs(conditions)) - code.own
        return not self._reads or not given.isdisjoint(read)


def _is_in_memory(thing: Any) -> bool:
    is_module = isinstance(thing, types.ModuleType)
    home = _source.home_of(thing)
    return not is_module and (_plain_data.is_plain(thing) or home in ("builtins", "unittest.mock"))


def ignores(test: Any, argument: str) -> bool:
    """Returns whether a test takes an argument only to have its fixture run."""
    code = _source.of(test)
    if code is None or argument not in code.own:
        return False
    return {argument, "locals", "request"}.isdisjoint(p[0] for p in _source.paths_in(code.tree))


def keys_always_set(test: Any, argument: str) -> set[Any]:
    """Returns the keys and attributes of an argument that a test sets under no condition."""
    code = _source.of(test)
    return set(_keys_set(vars(code.tree).get("body", ()), argument)) if code else set()


def _keys_set(statements: Iterable[ast.stmt], argument: str) -> Iterator[Any]:
    for node in statements:
        if isinstance(node, ast.With | ast.AsyncWith):
            yield from _keys_set(node.body, argument)
        elif isinstance(node, ast.If):
            yield from {*_keys_set(node.body, argument)} & {*_keys_set(node.orelse, argument)}
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            path = path_of(call.func)
            if (path[0], path[-1]) == (argument, "update"):
                yield from (each.arg for each in call.keywords)
        elif isinstance(node, ast.Assign):
            for target in (each for each in node.targets if path_of(each)[0] == argument):
                if isinstance(target, ast.Attribute):
                    yield target.attr
                elif isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Constant):
                    yield target.slice.value
        if any(isinstance(each, ast.Return) for each in ast.walk(node)):
            return
