"""Where code is running: in which mode, on which device, as which replica.

All of it is one immutable `Context`. A scope swaps in a changed copy, and a replica's thread
starts from its caller's.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple

from device import DeviceSpecV2
from strategies.runtime._tasks import TaskTable


class Graph:
    """Where deferred values belong: a graph of its own, or the trace of a function."""

    def __init__(self, *, is_trace: bool = False, outer: Graph | None = None) -> None:
        self.is_trace = is_trace
        # The graph that the traces began in. None, if they began in eager mode.
        self.root: Graph | None = (outer and outer.root) if is_trace else self
        # What a trace must run even if nothing uses the result.
        self.effects: list[Any] = []
        self.made_variables = False
        # Variables and iterators, when they are evaluated outside any Session.
        self.state: dict[str, Any] = {}

    def as_default(self) -> contextlib.AbstractContextManager[None]:
        return changed(eager=False, graph=self)


class SessionState(NamedTuple):
    """What a `Session` adds to its graph.

    Attributes:
        tasks: The cluster of its target, if it has one.
        values: Its own values for the graph's variables and iterators, by key.
    """

    tasks: TaskTable | None
    values: dict[str, Any]


class Context(NamedTuple):
    """The scopes that are open.

    Attributes:
        graph: The graph being built, if a scope chose one.
        eager: Whether a scope chose eager mode. With neither, V2 behaviour decides.
        device: The device scopes, merged.
        strategy: The `Strategy` in scope, or None for the default one.
        replica: The `ReplicaContext` of the running replica, or None between replicas.
        session: The session that is open or running.
    """

    graph: Graph | None = None
    eager: bool = False
    device: str = ""
    strategy: Any = None
    replica: Any = None
    session: SessionState | None = None


_NO_SCOPE = Context()
_context = contextvars.ContextVar("context", default=_NO_SCOPE)
current = _context.get
# With V2 behaviour disabled, code outside any mode builds this graph.
_v1_graph: Graph | None = None


@contextlib.contextmanager
def changed(**fields: Any) -> Iterator[None]:
    token = _context.set(current()._replace(**fields))
    try:
        yield
    finally:
        _context.reset(token)


def current_graph() -> Graph | None:
    """Returns the graph being built, or None in eager mode."""
    context = current()
    return None if context.eager else context.graph or _v1_graph


def executing_eagerly() -> bool:
    """Returns whether operations run at once. In graph mode and in a `function`, they do not."""
    return current_graph() is None


def graph_mode() -> contextlib.AbstractContextManager[None]:
    """Defers operations, in a fresh graph."""
    return changed(eager=False, graph=Graph(), session=None)


def eager_mode() -> contextlib.AbstractContextManager[None]:
    """Runs operations at once."""
    return changed(eager=True, graph=None, session=None)


def outside_traces() -> contextlib.AbstractContextManager[None]:
    """Returns to the mode that the outermost `function` was called in."""
    graph = current_graph()
    root = graph and graph.root
    return changed(eager=root is None, graph=root)


def enable_v2_behavior() -> None:
    """Makes eager mode the default, and the fixtures build V2 strategies, as at import."""
    global _v1_graph
    _v1_graph = None


def disable_v2_behavior() -> None:
    """Makes graph mode the default, and the fixtures build V1 strategies."""
    global _v1_graph
    _v1_graph = _v1_graph or Graph()


def v2_enabled() -> bool:
    return _v1_graph is None


def parse_device(name: object) -> DeviceSpecV2:
    if isinstance(name, DeviceSpecV2) or hasattr(name, "to_string"):
        name = name.to_string()
    if not isinstance(name, (str, bytes)):
        raise TypeError(f"A device is a name such as '/cpu:0', or a DeviceSpec, not {name!r}.")
    return DeviceSpecV2.from_string(name)


@contextlib.contextmanager
def device(device_name: str | DeviceSpecV2 | None) -> Iterator[None]:
    """Places the operations in its scope. Scopes nest by merging, and None clears them.

        with runtime.device("/job:worker/task:1"), runtime.device("/cpu:0"):
            value = runtime.constant(1.0)

    Args:
        device_name: A full or partial name, a `DeviceSpec`, or None.
    """
    merged = ""
    if device_name is not None:
        outer = parse_device(current().device)
        merged = outer.make_merged_spec(parse_device(device_name)).to_string()
    with changed(device=merged):
        yield
