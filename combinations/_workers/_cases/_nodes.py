"""Makes workers that are on one machine differ as those of several would."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from typing import Any, TypeVar

from combinations._adapters._task import Node, Task

_Entry = TypeVar("_Entry")


def place(rank: int, count: int, nodes: int) -> Node:
    size = count // nodes
    return Node(rank // size, nodes, rank % size, size)


def variables(task: Task, node: Node) -> dict[str, str]:
    """Returns torchrun's, which programs read on any framework."""
    found = {
        "RANK": task.rank,
        "WORLD_SIZE": task.worker_count,
        "LOCAL_RANK": node.local_rank,
        "LOCAL_WORLD_SIZE": node.local_count,
        "GROUP_RANK": node.number,
        "GROUP_WORLD_SIZE": node.total,
    }
    return {name: str(value) for name, value in found.items()}


class _Scan:
    """What `os.scandir` returns."""

    def __init__(self, entries: list[os.DirEntry[Any]]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[os.DirEntry[Any]]:
        return self

    def __next__(self) -> os.DirEntry[Any]:
        return next(self._entries)

    def __enter__(self) -> "_Scan":
        return self

    def close(self, *_: object) -> None:
        pass

    __exit__ = close


class ImitatedNode:
    """In a worker: gives it its node's temporary folder, and its order of a folder's listing."""

    def __init__(self, task: Task, node: Node) -> None:
        self._root = os.path.join(task.folder, f"node{node.number}")
        self._number, self._cases = node.number, itertools.count()
        listdir, scandir = os.listdir, os.scandir
        vars(os).update(
            listdir=lambda path=None: self._reordered(listdir(path)),
            scandir=lambda path=None: _Scan(self._reordered(list(scandir(path)))),
        )
        os.supports_fd.update([os.listdir, os.scandir])
        self.renew_temp_folder()

    def _reordered(self, entries: list[_Entry]) -> list[_Entry]:
        turn = self._number // 2 % (len(entries) or 1)
        return (entries[turn:] + entries[:turn])[:: -1 if self._number % 2 else 1]

    def renew_temp_folder(self) -> None:
        """For each case, so that none passes on a file that another has left on every node."""
        folder = os.path.join(self._root, str(next(self._cases)))
        os.makedirs(folder, exist_ok=True)
        os.environ["TMPDIR"] = tempfile.tempdir = folder
