"""The arguments of one `generate`, checked and named, and the product of two such."""

import dataclasses
import itertools
import unittest
from collections.abc import Iterable
from typing import Any

from combinations._matrix import _algebra, _ids, _naming
from combinations._matrix._values import Lazy, NamedBackend
from combinations._run import _default_hooks, _distribution
from combinations._run._case import NamedRow
from combinations._run._distribution import NamedDistribution
from combinations._run._hooks import TestCombination

_RESERVED_KEYS = {
    "self": "it names the test's instance",
    "testcase_name": "cases are named for their values; NamedObject names a value",
}
_FIXTURE_TYPES = (NamedDistribution, NamedBackend, Lazy)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Decoration:
    """A named matrix with its hooks.

    Attributes:
        rows: The combinations.
        hooks: The hooks, the defaults included.
        keys: Every key that any row has.
        fixtures: The distinct values that do not reach the test as they are.
        allow_override: Whether an inner decorator may set the same hook key, as in TensorFlow.
    """

    rows: list[NamedRow]
    hooks: tuple[TestCombination, ...]
    keys: frozenset[str]
    fixtures: frozenset[Any]
    allow_override: bool = False

    @property
    def plain(self) -> bool:
        """Whether its cases are only values, with no hook to ask and nothing to build."""
        return not self.fixtures and not _default_hooks.applying(
            self.hooks, dict.fromkeys(self.keys)
        )


def _check_hooks(hooks: Any) -> list[TestCombination]:
    hooks = list(hooks) if isinstance(hooks, Iterable) else [hooks]
    for hook in hooks:
        if isinstance(hook, type) or not hasattr(hook, "should_execute_combination"):
            raise TypeError(
                f"test_combinations takes TestCombination instances, not {hook!r}. Write "
                "test_combinations=(MyHook(),), and join several matrices with + or times()."
            )
    return list(hooks)


def _check_keys(keys: Iterable[object]) -> None:
    for key in keys:
        if not isinstance(key, str):
            raise TypeError(f"The key {key!r} is not a string. Keys name the test's parameters.")
        if key in _RESERVED_KEYS:
            raise ValueError(f"{key!r} cannot be a key: {_RESERVED_KEYS[key]}. Rename it.")


def _convert_tensorflows(combinations: list[dict[str, object]], kinds: set[type]) -> None:
    """Replaces each of TensorFlow's own NamedDistributions by one of ours."""
    theirs = {v for row in combinations for v in row.values() if type(v) in kinds}
    ours = {each: _distribution.from_tensorflow(each) for each in theirs}
    for row in combinations:
        row.update({key: ours[value] for key, value in row.items() if type(value) in kinds})


def _types_in(combinations: list[dict[str, object]]) -> set[type]:
    return set(map(type, itertools.chain.from_iterable(map(dict.values, combinations))))


def build(
    matrix: _algebra.Matrix,
    defaults: Iterable[TestCombination],
    hooks: object,
    allow_override: bool,
    ids: _ids.Ids = None,
) -> Decoration:
    """Checks the arguments of `generate`, and names each combination."""
    given = _algebra.check_matrix(matrix, "generate")
    if not given:
        from absl.testing import parameterized  # It is slow, and a pytest function needs none.

        raise parameterized.NoTestsError(
            "generate() got an empty matrix, so there would be no test. "
            "Look for an empty list in combine(), or a generator that was already used."
        )
    # Copies, so that a later change to the matrix changes no case.
    combinations = [dict(row.items()) for row in given]
    keys = frozenset().union(*combinations)
    _check_keys(keys)
    types = _types_in(combinations)
    marks = list(map(_algebra.marks_of, given))
    has_params = _ids.param_type() in types
    chosen_ids = _ids.of_rows(combinations, ids) if has_params or ids is not None else []
    if has_params:
        for position, row in enumerate(combinations):
            marks[position] += _ids.marks_of_params(row)
            row.update({key: _ids.value_of(value) for key, value in row.items()})
        types = _types_in(combinations)
    if foreign := set(filter(_distribution.is_tensorflows, types)):
        _convert_tensorflows(combinations, foreign)
        types.add(NamedDistribution)
    special = {kind for kind in types if issubclass(kind, _FIXTURE_TYPES)}
    fixtures = special and {v for row in combinations for v in row.values() if type(v) in special}
    names = _naming.name_rows(combinations, chosen_ids)
    origins = map(_algebra.origins_of, given)
    columns = (combinations, names.suffixes, names.descriptions, marks, origins, names.ids)
    rows = list(map(NamedRow._make, zip(*columns, strict=True)))
    rows = list(map(rows.__getitem__, names.order))
    hooks = _default_hooks.join(defaults, _check_hooks(hooks))
    backends = [h.backend for h in hooks if isinstance(h, _default_hooks.BackendCombination)]
    return Decoration(rows, hooks, keys, frozenset([*fixtures, *backends]), allow_override)


def _version_marks(first: NamedRow, second: NamedRow) -> tuple[_algebra.Decorator, ...]:
    """Skips a case whose two rows ask for different API versions."""
    if {row.values.get("tf_api_version") for row in (first, second)} == {1, 2}:
        return (unittest.skip("Needs tf_api_version=1 and 2 at once."),)
    return ()


def _joined_id(first: NamedRow, second: NamedRow) -> str | None:
    if first.id is None and second.id is None:
        return None
    return "-".join(
        row.suffix.removeprefix("_test_") if row.id is None else row.id for row in (first, second)
    )


def product(inner: Decoration, outer: Decoration, test_name: str) -> Decoration:
    """Returns the decoration of a test that is under both."""
    _algebra.check_size([len(inner.rows), len(outer.rows)], "generate")
    shared = (
        inner.keys
        & outer.keys
        & _default_hooks.keys_of(outer.hooks if outer.allow_override else ())
    )
    keys = [[dict.fromkeys(decoration.keys - shared)] for decoration in (inner, outer)]
    _algebra.check_disjoint(keys, test_name)
    rows = [
        NamedRow(
            {**first.values, **second.values, **(first.values if shared else {})},
            first.suffix + second.suffix,
            ", ".join(filter(None, [first.description, second.description])),
            first.marks
            + second.marks
            + (_version_marks(first, second) if "tf_api_version" in shared else ()),
            first.origins + second.origins,
            _joined_id(first, second),
        )
        for first in inner.rows
        for second in outer.rows
    ]
    hooks = _default_hooks.join(outer.hooks, inner.hooks)
    return Decoration(rows, hooks, inner.keys | outer.keys, inner.fixtures | outer.fixtures)
