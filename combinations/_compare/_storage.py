"""Keeps recorded arrays: the first few megabytes in memory, and the rest in a file.

Arrays are written and read in chunks, so no process holds a second copy of a large one.
"""

import abc
import contextlib
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from combinations._compare import _walk

MAX_IN_MEMORY = 4_000_000
CHUNK_ELEMENTS = 1 << 15


class DiskError(OSError):
    """A recorded array could not be written. That says nothing about the test."""


def spans(size: int) -> Iterator[tuple[int, int]]:
    """Yields the start and the stop of each chunk of `size` elements."""
    for start in range(0, size, CHUNK_ELEMENTS):
        yield start, min(start + CHUNK_ELEMENTS, size)


def _flat(array: Any) -> Any:
    """Returns something to slice an array's elements from, without copying them all."""
    return array.reshape(-1) if array.flags.c_contiguous else array.flat


def have_same_bits(first: Any, second: Any) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype) or first.dtype.hasobject:
        return False
    one, other = _flat(first), _flat(second)
    return all(one[a:b].tobytes() == other[a:b].tobytes() for a, b in spans(first.size))


class Array(abc.ABC):
    """A recorded array.

    Attributes:
        shape: Its shape.
        dtype: The name of its framework's dtype, as in `Leaf`.
        kind: NumPy's letter for the elements that `read` returns.
    """

    def __init__(self, shape: tuple[int, ...], dtype: str, kind: str) -> None:
        self.shape, self.dtype, self.kind = shape, dtype, kind

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @abc.abstractmethod
    def read(self, start: int, stop: int) -> Any:
        """Returns some of its elements, in row-major order."""

    def chunks(self) -> Iterator[Any]:
        return (self.read(start, stop) for start, stop in spans(self.size))


def _kind(array: Any, dtype: str) -> str:
    return "f" if dtype == "bfloat16" else str(array.dtype.kind)


class InMemory(Array):
    def __init__(self, array: Any, dtype: str) -> None:
        super().__init__(array.shape, dtype, _kind(array, dtype))
        self._elements = array.flatten()

    def read(self, start: int, stop: int) -> Any:
        return _walk.widen(self._elements[start:stop], self.dtype)


def _discard(file: IO[bytes], path: str | None, creator: int) -> None:
    with contextlib.suppress(OSError):  # It tries again to write what a full disk refused.
        file.close()
    if path and creator == os.getpid():
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


class _File:
    """A temporary file that lasts as long as the arrays in it.

    One that has a path is pickled as that path, and the receiver removes it. Any other is pickled
    as its contents.
    """

    def __init__(self, path: str | None = None, contents: bytes = b"") -> None:
        self._path = path
        self._file = open(path, "a+b") if path else tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        self._discard = weakref.finalize(self, _discard, self._file, path, os.getpid())
        self.append(contents)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._path is None:
            return _File, (None, self.read(0, -1))
        self._discard.detach()
        self._discard = weakref.finalize(self, _discard, self._file, None, os.getpid())
        return _File, (self._path,)

    def append(self, data: bytes) -> int:
        """Adds data, and returns where it starts."""
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()
            return offset

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


class _InFile(Array):
    def __init__(self, array: Any, dtype: str, file: _File) -> None:
        super().__init__(array.shape, dtype, _kind(array, dtype))
        self._file, self._stored_as = file, array.dtype
        self._offset = file.append(b"")
        elements = _flat(array)
        for start, stop in spans(array.size):
            file.append(elements[start:stop].tobytes())

    def read(self, start: int, stop: int) -> Any:
        width = self._stored_as.itemsize
        data = self._file.read(self._offset + start * width, (stop - start) * width)
        return _walk.widen(np.frombuffer(data, self._stored_as, stop - start), self.dtype)


class Store:
    """Copies the arrays that one process records.

    Args:
        folder: One that the main process can read too, if there is one.

    Attributes:
        in_memory: The bytes that it has put in memory.
        on_disk: The bytes that it has put in its file.
    """

    def __init__(self, folder: str | None) -> None:
        self.in_memory = self.on_disk = 0
        self._folder = folder
        self._file: _File | None = None

    def keep(self, array: Any, dtype: str) -> Array:
        if array.dtype.hasobject or self.in_memory + array.nbytes <= MAX_IN_MEMORY:
            self.in_memory += array.nbytes
            return InMemory(array, dtype)
        try:
            if self._file is None:
                name = f"recorded-{os.urandom(8).hex()}"
                self._file = _File(self._folder and os.path.join(self._folder, name))
            self.on_disk += array.nbytes
            return _InFile(array, dtype, self._file)
        except OSError as error:
            raise DiskError(
                f"record could not write {array.nbytes / 1e6:,.1f} MB to the disk of "
                f"{self._folder or tempfile.gettempdir()}: {error.strerror}. Make room there, or "
                "set TMPDIR to a folder on another disk."
            ) from None
