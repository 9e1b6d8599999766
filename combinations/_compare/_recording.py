"""What one process records in one run of a case."""

import collections
import contextlib
import dataclasses
import enum
import numbers
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from combinations._compare import _readers, _storage, _walk
from combinations._compare._storage import Array
from combinations._compare._trace import Site, Trace
from combinations._compare._tree import Leaf

__tracebackhide__ = True

MAX_BYTES = 2_000_000_000
MAX_WATCHED_BYTES = 500_000_000
# About what Python needs to describe a leaf, beside its elements.
_BYTES_PER_LEAF = 500


class Call(NamedTuple):
    """The arguments of `record`, less the value, and the file and line that gave them."""

    name: str
    ranks: str | dict[str, str] = "same"
    rtol: float | None = None
    atol: float | None = None
    place: str = ""


@dataclasses.dataclass(frozen=True)
class Entry:
    """One recorded value.

    Attributes:
        call: How it was recorded.
        occurrence: How many times the caller had recorded that name before.
        replica: The replica that called, if the call was inside `strategy.run` or `shard_map`.
        leaves: By path. Each holds `Array`s.
        is_traced: Whether compiled code sent it. An array that spans processes then reaches one.
    """

    call: Call
    occurrence: int
    replica: int | None
    leaves: dict[str, Leaf]
    is_traced: bool


class _StoredTrace(Trace):
    def __init__(self, folder: str | None) -> None:
        super().__init__()
        self.tensors: list[tuple[Site, int | None, Array]] = []
        self.is_cut = False
        self._store = _storage.Store(folder)

    def add(self, site: Site, tensor: object, replica: int | None = None) -> None:
        for _, leaf in () if self.is_cut else _walk.flatten(_walk.walk(tensor)):
            array, store = leaf.arrays[0], self._store
            self.is_cut = store.in_memory + store.on_disk + array.nbytes > MAX_WATCHED_BYTES
            # A lone number, such as a loss, is not made of the rows of a batch.
            if array.ndim and array.size and array.dtype.kind in "biuf" and not self.is_cut:
                self.tensors.append((site, replica, store.keep(array, leaf.dtype)))


class Recording:
    """The entries of one process, in order.

    Args:
        folder: Where a worker can leave large arrays for the main process.
        convert: Turns objects that no reader knows into something for NumPy.

    Attributes:
        checks: In the main process, what each `compare_with` will do with all ranks' recordings.
        draws: Tells apart two runs that drew other numbers from the global generators.
        trace: What a watched run has seen of its modules.
        seeded_fixtures: Undoes what the case's pytest fixtures did to the random generators.
    """

    def __init__(
        self, folder: str | None, convert: Callable[[list[object]], Sequence[object]]
    ) -> None:
        self.entries: list[Entry] = []
        self.store = _storage.Store(folder)
        self.checks: list[Callable[[Sequence[Recording]], None]] = []
        self.draws: list[int | None] = []
        self.trace = _StoredTrace(folder)
        self.seeded_fixtures = contextlib.ExitStack()
        self.is_open = False
        self._convert = convert
        self._process = os.getpid()
        self._counts: collections.Counter[tuple[str, int | None]] = collections.Counter()
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {
            "entries": self.entries,
            "store": self.store,
            "draws": self.draws,
            "trace": self.trace,
        }

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Takes entries meanwhile. A fixture's might be made in another process, or too late."""
        _readers.recording[:] = _readers.in_use()
        for reader in _readers.recording:
            reader.deferred()  # What an earlier test has left.
        self.is_open = True
        try:
            yield
            self._receive()
        finally:
            self.is_open = False

    def add(self, call: Call, value: object) -> None:
        if not self.is_open or self._process != os.getpid():
            when = "in a child process" if self.is_open else "outside the test's body"
            raise RuntimeError(
                f"record({call.name!r}, ...) was called {when}, so nothing would check it. "
                "Record it in the test's body."
            )
        if not any(reader.defers(value, call) for reader in _readers.in_use()):
            self._receive()
            replicas = (reader.replica() for reader in _readers.in_use())
            self._add(call, value, next((x for x in replicas if x is not None), None), False)

    def _receive(self) -> None:
        """Takes what compiled code has sent. Of a watched run, that is only the first step."""
        is_watched = not any(site.side.endswith("gradient") for site, _, _ in self.trace.tensors)
        for label, value, replica in (x for reader in _readers.in_use() for x in reader.deferred()):
            if isinstance(label, Call):
                self._add(label, value, replica, True)
            elif isinstance(label, Site) and is_watched:
                self.trace.add(label, value, replica)

    def _add(self, call: Call, value: object, replica: int | None, is_traced: bool) -> None:
        name, leaves = call.name, _leaves(call.name, value, self._convert)
        with self._lock:
            self._check_room(name, sum(leaf.arrays[0].nbytes for leaf in leaves.values()))
            kept = {path: self._keep(name, leaf) for path, leaf in leaves.items()}
            occurrence = self._counts[name, replica]
            self._counts[name, replica] += 1
            self.entries.append(Entry(call, occurrence, replica, kept, is_traced))

    def _check_room(self, name: str, more: int) -> None:
        total = self.store.in_memory + self.store.on_disk + more
        if total > MAX_BYTES:
            raise ValueError(
                f"With {name!r}, this process would have recorded {total / 1e6:,.0f} MB in one "
                f"case, and the limit is {MAX_BYTES / 1e6:,.0f} MB. Record a slice of it, or its "
                "norm, or test a smaller model."
            )

    def _keep(self, name: str, leaf: Leaf) -> Leaf:
        kept: list[Array] = []
        self.store.in_memory += _BYTES_PER_LEAF
        for array in leaf.arrays:
            if kept and _storage.have_same_bits(array, leaf.arrays[0]):
                kept.append(kept[0])
            else:
                self._check_room(name, array.nbytes)
                kept.append(self.store.keep(array, leaf.dtype))
        return dataclasses.replace(leaf, arrays=kept)


def _leaves(
    name: str, value: object, convert: Callable[[list[object]], Sequence[object]]
) -> dict[str, Leaf]:
    leaves = {}
    for path, leaf in _walk.flatten(_walk.walk(value, convert)):
        if path in leaves:
            raise ValueError(f"Two keys of {name!r} both print as {path}. Use names for keys.")
        if leaf.arrays[0].dtype.hasobject:
            for array in leaf.arrays:  # The walk has copied these.
                array.flat[:] = [_plain(item, f"{name!r}{path}") for item in array.flat]
        leaves[path] = leaf
    return leaves


def _plain(item: object, where: str) -> Any:
    """Returns an object as something that is equal to its like from another run or process."""
    if item is None or isinstance(item, bytes | numbers.Number):
        return item
    if isinstance(item, enum.Enum):
        return f"{type(item).__name__}.{item.name}".encode()
    raise TypeError(
        f"{where} is a {type(item).__name__}, which record cannot compare between runs. Give "
        "arrays, numbers and text, in lists, mappings and dataclasses: list() of a generator, "
        "sorted() of a set, or the state_dict() of a module."
    )
