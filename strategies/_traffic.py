"""The collective calls of a block of code, for a test to hold to a budget."""

import collections
import contextlib
from collections.abc import Callable, Iterator

from combinations import backend
from combinations.backend import CollectiveCall

__tracebackhide__ = True

_MOST_ROWS = 20

# Those whom this package's backends tell of each call.
listeners: list[Callable[[CollectiveCall], None]] = []


@contextlib.contextmanager
def listening(listener: Callable[[CollectiveCall], None]) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


def announce(call: CollectiveCall) -> None:
    for listener in listeners:
        listener(call)


class Calls(list[CollectiveCall]):
    """A list that prints as a table, in which equal calls share a row."""

    def __repr__(self) -> str:
        counts = list(collections.Counter(self).items())
        rows = [("calls", "op", "bytes each", "group", "where")]
        rows += [
            (str(count), call.op, f"{call.bytes:,}", ",".join(map(str, call.group)), call.where)
            for call, count in counts[:_MOST_ROWS]
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if rest := sum(count for _, count in counts[_MOST_ROWS:]):
            lines.append(f"and {rest} more")
        total = f"{len(self)} in all, of {sum(call.bytes for call in self):,} bytes"
        return "\n".join([*lines, total]) if self else "no collective calls"


@contextlib.contextmanager
def collectives() -> Iterator[list[CollectiveCall]]:
    """Gives a list of the collective calls and messages that this process starts in the block.

        with test_util.collectives() as calls:
            step(batch)
        assert sum(call.bytes for call in calls if call.op == "all_gather") <= 2**20

    Each call has `op`, `bytes`, `group` and `where`. The list prints as a table.

    Raises:
        UnsupportedError: If the backend cannot see its calls, as TensorFlow's cannot.
    """
    calls = Calls()
    with backend.current().watch_collectives(calls.append):
        yield calls
