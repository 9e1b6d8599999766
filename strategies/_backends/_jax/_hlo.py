"""Reads the collectives of a compiled program from its text, the only form that JAX gives."""

import math
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from combinations.backend import CollectiveCall

_OWN_FOLDER = os.path.dirname(__file__)
_OPS = {
    "all-gather": "all_gather",
    "all-reduce": "all_reduce",
    "all-to-all": "all_to_all",
    "ragged-all-to-all": "all_to_all",
    "reduce-scatter": "reduce_scatter",
    "collective-broadcast": "broadcast",
    "collective-permute": "permute",
}
COLLECTIVE = re.compile(rf" ({'|'.join(_OPS)})(?:-start)?\((.*?)\), \w+=")
_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) .*\{\n((?:.*\n)*?)\}", re.MULTILINE)
_CALLEES = re.compile(r"(calls|to_apply|body|condition|\w+_computations?)=(\{.*?\}|%[\w.-]+)")
_MESH_GROUPS = re.compile(r"replica_groups=mesh\[(.*?)\](?:, device_ids=\((.*?)\))? \{(.*?)\}")
_SHAPE = re.compile(r"\b[a-z]+(\d*)\w*\[([\d,]*)\]")


def _numbers(text: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", text)]


def _size(operands: str) -> int:
    shapes = _SHAPE.findall(operands)
    return math.ceil(sum(int(bits or 8) * math.prod(_numbers(dims)) for bits, dims in shapes) / 8)


def _device_order(text: str) -> Any:
    """Reads "0,2,1,3", or "[2,2]T(1,0)", which stands for the same."""
    if not text.startswith("["):
        return np.array(_numbers(text))
    shape, _, axes = map(_numbers, text.partition("T"))
    order = np.arange(math.prod(shape)).reshape(shape)
    return (order.transpose(axes) if axes else order).ravel()


def _first_group(line: str, device_count: int) -> list[int]:
    """Returns the places in the mesh of one group's devices. XLA has three ways to write them."""
    if found := re.search(r"source_target_pairs=\{(.*?)\}\}", line):
        pairs = [set(_numbers(each)) for each in found[1].split("}")]
        group = max(pairs, key=len)
        for _ in pairs:
            group = group.union(*(pair for pair in pairs if pair & group))
        return list(group)
    if found := re.search(r"replica_groups=\{\{(.*?)\}", line):
        return _numbers(found[1])
    if found := re.search(r"replica_groups=\[\d+,(\d+)\]<=(\[.*?\](T\(.*?\))?)", line):
        return list(_device_order(found[2])[: int(found[1])])
    if found := _MESH_GROUPS.search(line):
        sizes = {name: int(size) for name, size in re.findall(r"'(.*?)'=(\d+)", found[1])}
        order = _device_order(found[2] or f"[{device_count}]").reshape(*sizes.values())
        steps = {name: [0] for name in sizes}
        # "'x':(2)4" is the part of axis x that has size 4, after a part of size 2.
        for name, before, size in re.findall(r"'(.*?)'(?::\((\d+)\)(\d+))?", found[3]):
            count = int(size or sizes[name])
            stride = sizes[name] // int(before or 1) // count
            steps[name] = [each + stride * n for each in steps[name] for n in range(count)]
        return list(order[np.ix_(*steps.values())].ravel())
    return list(range(device_count))


def _group(line: str, axes: dict[str, int]) -> tuple[str, ...] | tuple[int, ...]:
    places = sorted(map(int, _first_group(line, math.prod(axes.values()))))
    if not all(axes):
        return tuple(places)
    positions = np.unravel_index(places, tuple(axes.values()))
    names = tuple(name for name, each in zip(axes, positions, strict=True) if len(set(each)) > 1)
    is_whole = math.prod(axes[name] for name in names) == len(places)
    return names if names and is_whole else tuple(places)


def _stack(line: str, text: str) -> Iterator[tuple[str, str]]:
    """Yields the files and lines that an operation was traced from, innermost first."""
    if found := re.search(r'source_file="(.*?)" source_line=(\d+)', line):
        yield found[1], found[2]
    # Newer releases of XLA keep them in tables at the program's top.
    found = re.search(r"stack_frame_id=(\d+)", line)
    number = int(found[1]) if found else 0
    while frame := re.search(rf"\n{number} \{{file_location_id=(\d+) \w+=(\d+)", text):
        found = re.search(rf"\n{frame[1]} \{{file_name_id=(\d+) \S+ line=(\d+)", text)
        if found and (file := re.search(rf'\n{found[1]} "(.*)"', text)):
            yield file[1], found[2]
        number = min(number, int(frame[2])) - 1  # A parent is printed as one more than it is.


def _where(line: str, text: str) -> str:
    for file, number in _stack(line, text):
        if file.startswith(_OWN_FOLDER):  # Its programs are compiled once, for all their callers.
            break
        if "-packages" not in file:
            return f"{os.path.basename(file)}:{number}"
    return ""


def collectives(text: str, axes: dict[str, int]) -> list[CollectiveCall]:
    """Returns the calls of one run, in order.

    A loop counts once for each trip if the compiler knows their number, and otherwise once. Each
    branch of a condition counts.

    Args:
        text: The program, printed with its operands' shapes.
        axes: Those of its mesh. If it has none, one axis with an empty name.
    """
    computations = _COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in computations}

    def calls_in(name: str) -> list[CollectiveCall]:
        calls = []
        for line in bodies[name].splitlines():
            if found := COLLECTIVE.search(line):
                size, group = _size(found[2]), _group(line, axes)
                calls.append(CollectiveCall(_OPS[found[1]], size, group, _where(line, text)))
                continue
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            for _, callees in _CALLEES.findall(line):
                for callee in re.findall(r"%([\w.-]+)", callees):
                    calls += calls_in(callee) * (int(trips[1]) if trips else 1)
        return calls

    (entry,) = (name for is_entry, name, _ in computations if is_entry)
    return calls_in(entry)
