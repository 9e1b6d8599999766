"""Proves that what a test program has run so far has changed nothing outside its own modules.

A worker imports the user's modules for itself, so it is enough for a fork to forget them, unless
they have patched, seeded, registered or configured something elsewhere. So this reads their source,
and accepts only what cannot have: imports of known packages, definitions, assignments to plain
names, and calls of the functions listed here. Anything else, or anything unclear, is a refusal,
which costs only time. One thing is taken on trust: that a predicate or another function that is
passed to those listed has no side effect.
"""

import ast
import builtins
import re
import sys
from collections.abc import Collection, Iterator
from typing import Any

from combinations._adapters._imports import OWN_PACKAGES
from combinations._workers._processes import _user_modules

# Matches the module and the qualified name of each function that only returns a value.
_PURE = re.compile(
    r"""
      builtins\.(bool|int|float|str|list|tuple|dict|set|frozenset|range|len|sorted|zip|enumerate
                 |min|max|sum|staticmethod|classmethod|property)
    | (combinations|strategies)\.[\w.]*\b(combine|concat|times|mark|cover|sample|generate|lazy
                 |timeout|compare_with|topology|NamedObject|NamedDistribution)
    | absl\.testing\.parameterized\.(parameters|named_parameters|product)
    | unittest\.case\.(skip|skipIf|skipUnless|expectedFailure)
    | dataclasses\.(dataclass|field) | functools\.(partial|cache|cached_property|lru_cache)
    | contextlib\.contextmanager | abc\.abstractmethod | typing\.TypeVar
    | itertools\.product | logging\.getLogger | os\.getenv | collections\.abc\.Mapping\.get
    | jax\.[\w.]+\.jit | tensorflow\.[\w.]+\.function
    """,
    re.VERBOSE,
)
_PACKAGES = {"absl", "numpy", *OWN_PACKAGES, *sys.stdlib_module_names}
_STATEMENTS = (
    *(ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef),
    *(ast.Assign, ast.AnnAssign, ast.Expr, ast.If, ast.For, ast.Assert, ast.Pass),
)
_NEVER_TRUE_IN_AN_IMPORT = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")
# Python calls these by itself while a module is being run.
_IMPLICIT_METHODS = ("__init_subclass__", "__class_getitem__")
_ENVIRONMENT_SETTING = r"os\.environ(\['\w+'\] = '[^']*'|\.setdefault\('\w+', '[^']*'\))"


class _RefusedError(Exception):
    pass


def harmless_modules(line: int, packages: Collection[str]) -> list[str] | None:
    """Returns the user's modules that the program has imported, or None if it cannot be proved.

    Args:
        line: The line that the main script has reached.
        packages: Installed packages that may have been imported, beside NumPy, absl and ours.
    """
    proof = _Proof({*_PACKAGES, *packages})
    try:
        proof.check_module("__main__", line)
    except (_RefusedError, OSError, SyntaxError, ValueError, RecursionError):
        return None
    return list(proof.modules)


class _Proof:
    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self.modules: set[str] = set()

    def check_module(self, name: str, last_line: float = float("inf")) -> None:
        self.modules.add(name)
        module = sys.modules[name]
        file = _user_modules.file_of(name, module)
        if file is None or not file.endswith(".py"):
            raise _RefusedError
        with open(file, "rb") as source:
            statements = ast.parse(source.read()).body
        if name == "__main__":
            statements = _after_environment_settings(statements)
        for statement in statements:
            start = [*getattr(statement, "decorator_list", ()), statement][0].lineno
            if start <= last_line:
                for node in _evaluated(statement, is_imported=name != "__main__"):
                    self._check(node, vars(module))

    def _check(self, node: ast.AST, names: dict[str, Any]) -> None:
        if isinstance(node, ast.stmt) and not isinstance(node, _STATEMENTS):
            raise _RefusedError
        for decorator in getattr(node, "decorator_list", ()):
            if not isinstance(decorator, ast.Call):  # A call is a node of its own.
                _check_pure(decorator, names)
        match node:
            case ast.Import():
                for alias in node.names:
                    self._check_import(alias.name)
            case ast.ImportFrom(level=0, module=str(module)):
                self._check_import(module)
            case ast.Call():
                _check_pure(node.func, names)
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                raise _RefusedError
            case ast.Attribute(attr="strategy" | "runner"):  # To read it is to build one.
                raise _RefusedError
            case ast.ClassDef(keywords=[_, *_]):
                raise _RefusedError
            case ast.FunctionDef() if node.name in _IMPLICIT_METHODS:
                raise _RefusedError

    def _check_import(self, name: str) -> None:
        package = name.partition(".")[0]
        if package in self._packages:
            return
        # All of the package that is loaded, which covers its relative imports.
        for each in [each for each in sys.modules if each.partition(".")[0] == package]:
            if each not in self.modules:
                self.check_module(each)


def _after_environment_settings(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Drops the script's opening, where it sets variables before any library could read them."""
    for index, statement in enumerate(statements):
        match statement:
            case ast.Expr(value=ast.Constant()):
                continue
            case ast.Import() if all(x.name in sys.stdlib_module_names for x in statement.names):
                continue
            case ast.Assign() | ast.Expr() if re.fullmatch(
                _ENVIRONMENT_SETTING, ast.unparse(statement)
            ):
                continue
        return statements[index:]
    return []


def _evaluated(node: ast.AST, is_imported: bool) -> Iterator[ast.AST]:
    """Yields a node, and those below it that are run with it. The body of a function is not."""
    yield node
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    is_guard = isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE_IN_AN_IMPORT
    for field, value in ast.iter_fields(node):
        if field == "body" and (is_function or (is_guard and is_imported)):
            continue
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from _evaluated(child, is_imported)


def _check_pure(callee: ast.expr, names: dict[str, Any]) -> None:
    function = _value_of(callee, names)
    home, name = (getattr(function, each, None) for each in ("__module__", "__qualname__"))
    if not _PURE.fullmatch(f"{home}.{name}"):
        raise _RefusedError


def _value_of(node: ast.expr, names: dict[str, Any]) -> Any:
    """Returns what a dotted name stands for, or None for any other expression."""
    match node:
        case ast.Name():
            return names.get(node.id, getattr(builtins, node.id, None))
        case ast.Attribute() if node.attr not in ("strategy", "runner"):
            return getattr(_value_of(node.value, names), node.attr, None)
    return None
