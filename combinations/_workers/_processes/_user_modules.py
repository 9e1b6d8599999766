"""Tells the user's own modules from installed ones, and notices when one is loaded again."""

import os
import sys
import time
import types
from typing import Any

from combinations._adapters._imports import OWN_PACKAGES

_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def file_of(name: str, module: object) -> str | None:
    """Returns the file of a module that the user may edit, or None for any other module."""
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names or package in OWN_PACKAGES:
        return None
    # The exact type, since to look into a lazy module would import it.
    file = vars(module).get("__file__") if type(module) is types.ModuleType else None
    if isinstance(file, str) and _INSTALL_FOLDERS.isdisjoint(file.split(os.sep)):
        return file
    return None


def _version(module: object) -> tuple[object, object]:
    return module, getattr(module, "__spec__", None)  # `importlib.reload` makes a new spec.


class ModuleVersions:
    """Remembers which code the user's modules had when some workers started."""

    def __init__(self) -> None:
        self._since = time.time()
        self._names: set[str] = set()
        self._module_count = 0
        self._versions: dict[str, tuple[Any, Any]] = {}
        self._note_new_modules()

    def _note_new_modules(self) -> list[str]:
        """Returns their files."""
        if len(sys.modules) == self._module_count:
            return []
        modules = sys.modules.copy()
        files = []
        for name in modules.keys() - self._names:
            if file := file_of(name, modules[name]):
                self._versions[name] = _version(modules[name])
                files.append(file)
        self._names.update(modules)
        self._module_count = len(modules)
        return files

    def have_changed(self) -> bool:
        """Returns whether this process may now have newer code than those workers."""
        # A worker may have imported a module before this process did, and before an edit.
        for file in self._note_new_modules():
            if os.path.exists(file) and self._since < os.path.getmtime(file) <= time.time():
                return True
        for name, (module, spec) in self._versions.items():
            module_now, spec_now = _version(sys.modules.get(name, module))
            if module_now is not module or spec_now is not spec:
                return True
        return False
