"""Turns deferred values into a flat list of steps that can be run, often and anywhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from strategies.runtime import _context, _placement, _tensor
from strategies.runtime._errors import InvalidArgumentError
from strategies.runtime._resources import Resource, Stateful, resources_in
from strategies.runtime._tensor import Deferred


class Program(Stateful):
    """Computes `outputs` from values for `inputs`. It holds no nodes, so it pickles flat."""

    def __init__(
        self, inputs: Sequence[Deferred], outputs: Sequence[Any], effects: Sequence[Any] = ()
    ) -> None:
        # A run fills a row of registers: the inputs, then the constants and the results.
        register = {node.serial: index for index, node in enumerate(inputs)}
        self._rest: list[Any] = []

        def place(value: Any) -> int:
            if isinstance(value, Deferred):
                return register[value.serial]
            self._rest.append(value)
            return len(inputs) + len(self._rest) - 1

        self._steps = []
        for node in _tensor.ancestry([*outputs, *effects], lambda node: node.serial in register):
            sources = [place(value) for value in node.inputs]
            register[node.serial] = place(None)
            device = node.device if node.is_pure else ""
            self._steps.append((node.kernel, sources, register[node.serial], device))
        self._outputs = [place(value) for value in outputs]

    @property
    def resources(self) -> frozenset[Resource]:
        return resources_in(self._rest)

    def run(self, *inputs: Any) -> list[Any]:
        row = [*inputs, *self._rest]
        for kernel, sources, target, device in self._steps:
            arguments = [row[source] for source in sources]
            task = device and _placement.task_of(device)
            row[target] = task.call(kernel, *arguments) if task else kernel(*arguments)
        return [row[source] for source in self._outputs]


def _unfed() -> NoReturn:
    raise InvalidArgumentError(
        "This value belongs to the trace of a function, and is used outside it. "
        "Return it from the function instead."
    )


def trace(
    body: Callable[[list[Deferred]], Sequence[Any]], specs: Sequence[Any]
) -> tuple[Program, list[Deferred], _context.Graph]:
    """Runs `body` once, on a placeholder for each spec, and records what it does.

    Returns:
        The program; the values that it captured from outer graphs, which it takes after its own
        inputs; and the graph that it was traced in.
    """
    graph = _context.Graph(is_trace=True, outer=_context.current_graph())
    with graph.as_default():
        placeholders = [Deferred(graph, _unfed, (), spec) for spec in specs]
        outputs = [_tensor.operand(value) for value in body(placeholders)]
    inside = _tensor.ancestry([*outputs, *graph.effects], lambda node: node.graph is not graph)
    used = [*outputs, *(value for node in inside for value in node.inputs)]
    captures = list(
        {x.serial: x for x in used if isinstance(x, Deferred) and x.graph is not graph}.values()
    )
    return Program([*placeholders, *captures], outputs, graph.effects), captures, graph
