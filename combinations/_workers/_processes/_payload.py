"""Packs functions and data for another process, with the modules that they come from.

Closures and local classes travel by value. Whatever has a name in a module travels by that
name, even if the module is `__main__`, or one that pytest loaded from a file off `sys.path`.
"""

import importlib
import importlib.machinery
import importlib.util
import io
import marshal
import pickle
import sys
import types
import unittest
from collections.abc import Iterable
from typing import Any, NamedTuple

import cloudpickle
from absl import flags

from combinations._run import _unittest_internals

# What `multiprocessing` calls the parent's main module, so that its guard stays false.
_MAIN_ALIAS = "__mp_main__"

# The file of the test module that this process is importing for its parent, if any.
importing: str | None = None


class ModuleSource(NamedTuple):
    """Where the sender found a module. `rewritten` says that pytest rewrote its asserts."""

    name: str
    file: str | None
    package: str | None
    path: tuple[str, ...] | None
    rewritten: bool


class Payload(NamedTuple):
    modules: tuple[ModuleSource, ...]
    data: bytes

    def import_modules(self) -> None:
        for source in self.modules:
            _import(source)

    def open(self) -> Any:
        self.import_modules()
        return pickle.loads(self.data)


def pack(value: object, modules: Iterable[str] = (), import_main: bool = True) -> Payload:
    """Returns `value` as a payload.

    Args:
        value: What to send.
        modules: More modules for the receiver to import.
        import_main: If false, what the main program defines travels by value, and the receiver
            need not import it.
    """
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, import_main and _has_source(sys.modules["__main__"]))
    for name in modules:
        pickler.note(name)
    pickler.dump(value)
    return Payload(tuple(pickler.modules.values()), buffer.getvalue())


def _has_source(module: object) -> bool:
    return str(getattr(module, "__file__", "")).endswith(".py")


def _is_rewritten(module: types.ModuleType) -> bool:
    if sys.modules.get("pytest") is None:  # It may not be installed.
        return False
    from combinations._run import _pytest_internals

    return _pytest_internals.is_rewritten(module)


def _absl_flags() -> Any:
    return flags.FLAGS


def _named(module: object, qualified_name: str) -> Any:
    for part in qualified_name.split("."):
        module = getattr(module, part, None)
    return module


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, import_main: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.modules: dict[str, ModuleSource] = {}
        self._import_main = import_main

    def note(self, name: str) -> None:
        module = sys.modules.get(name)
        if name in self.modules or module is None:
            return
        if name in ("__main__", _MAIN_ALIAS) and not self._import_main:
            return
        self.note(name.rpartition(".")[0])
        names = vars(module)
        path = tuple(names["__path__"]) if "__path__" in names else None
        self.modules[name] = ModuleSource(
            name, names.get("__file__"), names.get("__package__"), path, _is_rewritten(module)
        )

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.CodeType:  # cloudpickle would drop its file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if value is flags.FLAGS:
            return _absl_flags, ()
        if issubclass(kind, unittest.TestCase):
            # A closure over `self` wants its assertions and attributes, not the runner's result.
            name = _unittest_internals.method_name(value)
            return kind, (name,), _unittest_internals.own_attributes(value)
        if issubclass(kind, types.ModuleType) and sys.modules.get(value.__name__) is value:
            self.note(vars(value)["__name__"])
        elif issubclass(kind, type | types.FunctionType) and isinstance(value.__module__, str):
            home = value.__module__
            if home == _MAIN_ALIAS:  # The parent knows this module as `__main__`.
                if self._import_main and _named(sys.modules[home], value.__qualname__) is value:
                    return _from_main, (value.__qualname__,)
            else:
                self.note(home)
            by_name = home == "__main__" and self._import_main
            if by_name and _named(sys.modules[home], value.__qualname__) is value:
                return NotImplemented
        return super().reducer_override(value)


def _from_main(qualified_name: str) -> Any:
    return _named(sys.modules["__main__"], qualified_name)


class _RewritingLoader(importlib.machinery.SourceFileLoader):
    """Rewrites asserts as pytest does, so that a failure in a worker shows its values."""

    def get_code(self, fullname: str) -> types.CodeType:
        from combinations._run import _pytest_internals

        return _pytest_internals.compile_rewritten(self.get_data(self.path), self.path)


def _import(source: ModuleSource) -> None:
    if source.name == "__main__":
        if getattr(sys.modules["__main__"], "__file__", None) != source.file:
            _load(source, _MAIN_ALIAS)
    elif source.name not in sys.modules:
        spec = importlib.util.find_spec(source.name)
        is_source = (source.file or "").endswith(".py")
        if is_source and (source.rewritten or spec is None or spec.origin != source.file):
            _load(source, source.name)
        elif spec is None and source.file is None:  # pytest makes up parent packages.
            sys.modules[source.name] = package = types.ModuleType(source.name)
            package.__path__ = list(source.path or ())
        else:
            importlib.import_module(source.name)


def _load(source: ModuleSource, name: str) -> None:
    global importing
    assert source.file is not None
    kind = _RewritingLoader if source.rewritten else importlib.machinery.SourceFileLoader
    loader = kind(name, source.file)
    module = types.ModuleType(name)
    vars(module).update(__file__=source.file, __package__=source.package, __loader__=loader)
    if name != _MAIN_ALIAS:
        module.__spec__ = importlib.util.spec_from_file_location(name, source.file, loader=loader)
    if source.path is not None:
        module.__path__ = list(source.path)
    sys.modules[name] = sys.modules[source.name] = module
    importing = source.file
    try:
        loader.exec_module(module)
    except SystemExit:
        raise RuntimeError(
            f"A worker imported {source.file}, which then exited. Put the code that runs the tests "
            'under `if __name__ == "__main__":`.'
        ) from None
    finally:
        importing = None
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
