"""Computes deferred values."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from strategies.runtime import _context, _tensor, _values


def evaluate(fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
    """Returns a nested value with NumPy values in place of its tensors, in either mode.

    Each deferred value is computed once, however many of the others need it. Variables keep their
    values from call to call: in the open Session, or else in their graph.
    """
    return _values.with_components(fetches, _tensor.fetch(_values.components(fetches), feed_dict))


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
        tasks = None
        if target:
            from strategies.runtime import _clusters  # Slow to import, and seldom needed.

            tasks = _clusters.cluster_at(target)
        self._state = _context.SessionState(tasks, {})
        self._closed = False
        self._scopes = contextlib.ExitStack()

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """Computes deferred values, and returns them as NumPy values.

        Args:
            fetches: A tensor or an operation, or lists, tuples and mappings of them.
            feed_dict: For some deferred values, the array to use instead of computing it.
        """
        if self._closed:
            raise RuntimeError("Attempted to use a closed Session.")
        with self._scope():
            return evaluate(fetches, feed_dict)

    def close(self) -> None:
        """Frees its variables and iterators. It cannot run anything afterwards."""
        self._closed = True
        self._state.values.clear()

    def _scope(self) -> contextlib.AbstractContextManager[None]:
        return _context.changed(eager=False, graph=self.graph, session=self._state)

    def __enter__(self) -> Session:
        self._scopes.enter_context(self._scope())
        return self

    def __exit__(self, *error: object) -> None:
        self._scopes.close()
        self.close()
