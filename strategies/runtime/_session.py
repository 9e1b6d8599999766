"""Computes deferred values."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from strategies.runtime import _context, _placement, _tensor, _values
from strategies.runtime._program import Program
from strategies.runtime._tensor import Deferred


def evaluate(fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
    """Returns a nested value with NumPy values in place of its tensors, in either mode.

    Each deferred value is computed once, however many of the others need it. Variables keep their
    values from call to call: in the open Session, or else in their graph.
    """
    graph = _context.current_graph()
    if graph and graph.is_trace:
        raise RuntimeError("A value cannot be evaluated inside a function. Return it instead.")
    feeds = feed_dict or {}
    if not all(isinstance(node, Deferred) for node in feeds):
        raise TypeError("Each key of feed_dict must be a deferred value.")
    leaves = _values.components(fetches)
    program = Program(list(feeds), [_tensor.operand(leaf) for leaf in leaves])
    results = program.run(*(_tensor.to_array(value, node.dtype) for node, value in feeds.items()))
    return _values.with_components(
        fetches, [x.copy()[()] if isinstance(x, np.ndarray) else x for x in results]
    )


class Session:
    """Runs a graph, with its own values for the graph's variables and iterators.

    As a context manager it also enters graph mode, and `evaluate` uses it.

    Args:
        target: The `target` of a task from `create_local_cluster`, to reach that cluster's devices.
        graph: The graph to run. By default, the current one.
        config: Ignored.
    """

    def __init__(
        self, target: str = "", graph: _context.Graph | None = None, config: object = None
    ) -> None:
        self.graph = graph or _context.current_graph() or _context.Graph()
        self._cluster: _placement.Cluster | None = None
        if target:
            from strategies.runtime import _clusters

            self._cluster = _clusters.cluster_at(target)
        self._state: dict[str, Any] = {}
        self._closed = False
        self._scopes = contextlib.ExitStack()

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """Returns the NumPy values of `fetches`, with `feed_dict` in place of some others."""
        if self._closed:
            raise RuntimeError("Attempted to use a closed Session.")
        with _context.changed(eager=False, graph=self.graph, session=self):
            return evaluate(fetches, feed_dict)

    def close(self) -> None:
        self._closed = True
        self._state.clear()

    def __enter__(self) -> Session:
        self._scopes.enter_context(_context.changed(eager=False, graph=self.graph, session=self))
        return self

    def __exit__(self, *error: object) -> None:
        self._scopes.close()
        self.close()
