"""Tells the user's files from temporary ones, caches and locks."""

import contextlib
import os
import pathlib
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

_CACHES = {"__pycache__", ".pytest_cache", ".cache"}
_LOCK_NAME = re.compile(r"(^|[._-])(lock|lck|lockfile)$", re.IGNORECASE)
_MAX_LOCK_BYTES = 256


class Folders(NamedTuple):
    """Where the user's files are.

    Attributes:
        root: The project's folder. It may be inside the system's temporary one.
        temporary: Returns more folders that hold none, even if they are inside that.
    """

    root: pathlib.Path
    temporary: Callable[[], Sequence[str]]

    def is_users(self, path: pathlib.Path) -> bool:
        def is_in(folders: Sequence[str | pathlib.Path | None]) -> bool:
            return any(each and path.is_relative_to(os.path.realpath(each)) for each in folders)

        if is_in([*self.temporary(), sys.pycache_prefix, "/dev", "/proc"]):
            return False
        if is_in([self.root]):  # Which may itself be in a cache.
            path_below = path.relative_to(os.path.realpath(self.root))
        # Not `gettempdir()`, which may be what is writing, and holds a lock meanwhile.
        elif is_in([os.fsdecode(tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp")]):
            return False
        else:
            path_below = path
        if _CACHES.intersection(path_below.parts):
            return False
        with contextlib.suppress(OSError):
            if not (path.is_file() or path.is_dir()) and path.exists():
                return False
            if path.stat().st_size > _MAX_LOCK_BYTES:  # As poetry.lock is.
                return True
        return not _LOCK_NAME.search(path.name)
