"""Copies of the user's files, for when a teardown is kept from putting one back."""

import contextlib
import pathlib
from collections.abc import Hashable

_MAX_BYTES = 16 << 20


class _Original:
    """A file as it was before the first of its `holders` changed it."""

    def __init__(self, path: pathlib.Path) -> None:
        self.holders: set[Hashable] = set()
        self.is_owed = False
        self._path = path
        self._saved: tuple[bytes, int] | None = None
        with contextlib.suppress(OSError):
            if (status := path.stat()).st_size <= _MAX_BYTES:
                self._saved = path.read_bytes(), status.st_mode

    def put_back(self) -> bool:
        with contextlib.suppress(OSError):
            if self._saved:
                contents, mode = self._saved
                if not self._path.exists():
                    self._path.touch(mode)
                if self._path.read_bytes() != contents:
                    self._path.write_bytes(contents)
                return True
        return False


_kept: dict[pathlib.Path, _Original] = {}


def keep(path: pathlib.Path, holder: Hashable, *, may_be_changed: bool) -> None:
    """Keeps a file until each holder has let go. One that may be changed already is not copied."""
    if path not in _kept and not may_be_changed:
        _kept[path] = _Original(path)
    if path in _kept:
        _kept[path].holders.add(holder)


def owe(path: pathlib.Path) -> None:
    """Has a file put back once its last holder has let go."""
    if path in _kept:
        _kept[path].is_owed = True


def let_go(holder: Hashable, *, was_killed: bool = False) -> set[pathlib.Path]:
    """Returns the paths that were put back."""
    restored = set()
    for path, original in list(_kept.items()):
        if holder in original.holders:
            original.holders.remove(holder)
            if (was_killed or (original.is_owed and not original.holders)) and original.put_back():
                restored.add(path)
            if not original.holders:
                del _kept[path]
    return restored
