"""The combinations that a test's matrix allows, whether it lists them or not.

A row of `cover` or `sample` stands for the whole product that it was chosen from, under its
`where`. Any other row stands only for itself. So do the rows of a `cover` that the user has since
filtered or edited, because the rule behind the change is unknown.

A value here is a token: its label. Only values that some listed row has are ever used, so the
caller can always turn a token back into its value.
"""

import collections
import itertools
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from combinations._matrix._algebra import Decorator, Origin, Product, Rule
from combinations._matrix._covering._solver import Solver, one_of

Tokens = Mapping[str, str]
Items = frozenset[tuple[str, str]]


class ListedRow(NamedTuple):
    """A row of the matrix: its token for each key, its `origins_of` and its `marks_of`."""

    tokens: Tokens
    origins: tuple[Origin, ...] = ()
    marks: tuple[Decorator, ...] = ()


class Space:
    """Answers which combinations may be run, given all the rows of a test.

    A question raises ValueError if a predicate raises, or if the constraints are too hard to solve.

    Attributes:
        values: For each key, the tokens that it may take. Some rows may lack a key.
        strength: The largest strength of the covers that the rows come from, or 0.
    """

    def __init__(self, rows: Iterable[ListedRow]) -> None:
        self._listed: dict[Items, ListedRow] = {}
        values: dict[str, dict[str, None]] = collections.defaultdict(dict)
        chosen = collections.defaultdict(list)
        for row in rows:
            self._listed.setdefault(frozenset(row.tokens.items()), row)
            for key, token in row.tokens.items():
                values[key][token] = None
            if row.origins:
                products = tuple(origin.product for origin in row.origins)
                chosen[products, frozenset(_fixed_part(row).items())].append(row)
        self.values = {key: list(tokens) for key, tokens in values.items()}
        self._blocks = [block for block in map(_Block, chosen.values()) if block.is_intact]
        self.strength = max((block.strength for block in self._blocks), default=0)

    def allows(self, combination: Tokens) -> bool:
        """Returns whether a whole combination is listed, or is within the axes and `where`."""
        return frozenset(combination.items()) in self._listed or any(
            block.find(combination) is not None for block in self._blocks
        )

    def complete(
        self,
        partial: Tokens,
        near: Tokens | None = None,
        avoid: Iterable[Tokens] = (),
        tried: Container[Items] = (),
    ) -> dict[str, str] | None:
        """Returns an allowed combination that has the values of `partial`, or None if none has.

        Args:
            partial: The values that it must have.
            near: The values to prefer for the other keys.
            avoid: Partial or whole combinations, none of which it may contain.
            tried: Whole combinations, none of which it may be.
        """
        preferred, avoided = near or {}, list(avoid)
        solved = (block.complete(partial, preferred, avoided, tried) for block in self._blocks)
        listed = (
            row.tokens
            for items, row in self._listed.items()
            if items not in tried
            and _contains(row.tokens, partial)
            and not any(_contains(row.tokens, each) for each in avoided)
        )
        candidates = itertools.chain((each for each in solved if each is not None), listed)
        best = max(candidates, key=lambda each: _shared(each, preferred), default=None)
        return None if best is None else dict(best)

    def marks(self, combination: Tokens) -> tuple[Decorator, ...]:
        """Returns the marks that an allowed combination has, or would have if it were listed."""
        if listed := self._listed.get(frozenset(combination.items())):
            return listed.marks
        for block in self._blocks:
            if (row := block.find(combination)) is not None:
                return block.marks(row)
        return ()


class _Block:
    """The rows that come from the same products, and agree on every key outside them.

    Attributes:
        is_intact: Whether they are still all the rows that were chosen, and unedited.
        strength: The largest strength of those products.
    """

    def __init__(self, rows: Sequence[ListedRow]) -> None:
        products = [origin.product for origin in rows[0].origins]
        self.strength = max(product.strength for product in products)
        self._key_order = list(dict.fromkeys(key for row in rows for key in row.tokens))
        self._fixed = _fixed_part(rows[0])
        self._keys = [keys for product in products for keys in product.keys]
        self._sizes = [size for product in products for size in product.sizes]
        self._value_marks = [marks for product in products for marks in product.marks]
        self._rows = {sum((origin.row for origin in row.origins), ()): row for row in rows}
        self.is_intact = len(self._rows) == math.prod(each.row_count for each in products)
        # For each axis, the tokens that each of its values stands for.
        self._pieces: list[dict[int, Tokens]] = [{} for _ in self._keys]
        for numbers, row in self._rows.items():
            for pieces, keys, number in zip(self._pieces, self._keys, numbers, strict=True):
                piece = _restricted(row.tokens, keys)
                if pieces.setdefault(number, piece) != piece:
                    self.is_intact = False
        self._rules = list(_joined_rules(products))
        for axis, pieces in enumerate(self._pieces):
            if len(pieces) < self._sizes[axis]:
                self._rules.append(one_of(axis, pieces))
        self._solver = Solver(self._sizes, self._rules)

    def find(self, combination: Tokens) -> list[int] | None:
        """Returns the valid row that stands for exactly this combination, if there is one."""
        row = []
        for pieces, keys in zip(self._pieces, self._keys, strict=True):
            wanted = _restricted(combination, keys)
            number = next((number for number, piece in pieces.items() if piece == wanted), None)
            if number is None:
                return None
            row.append(number)
        is_valid = self._tokens(row) == combination and self._solver.obeys(row, range(len(row)))
        return row if is_valid else None

    def complete(
        self, partial: Tokens, near: Tokens, avoid: Sequence[Tokens], tried: Container[Items]
    ) -> Tokens | None:
        required = self._matching(partial)
        if required is None:
            return None
        rules = [*self._rules, *itertools.starmap(one_of, required.items())]
        for matching in map(self._matching, avoid):
            if matching == {}:  # Every row of this block contains it.
                return None
            if matching is not None:
                rules.append(_not_all_of(matching))
        hint = []
        for axis, pieces in enumerate(self._pieces):
            likeness = {n: _shared(pieces[n], near) for n in required.get(axis, pieces)}
            hint.append(max(likeness, key=likeness.__getitem__))
        anchors = [list(row) for row in itertools.islice(self._rows, 16)]
        rows = Solver(self._sizes, rules, anchors).rows_near(hint)
        found = map(self._tokens, rows)
        return next((each for each in found if frozenset(each.items()) not in tried), None)

    def marks(self, row: Sequence[int]) -> tuple[Decorator, ...]:
        """Returns the marks of the row's values, then those that were put on every listed row."""
        first, *rest = (
            _without(listed.marks, self._marks_of_values(numbers))
            for numbers, listed in self._rows.items()
        )
        shared = [mark for mark in first if all(mark in marks for marks in rest)]
        return (*self._marks_of_values(row), *shared)

    def _marks_of_values(self, row: Sequence[int]) -> list[Decorator]:
        values = zip(self._value_marks, row, strict=True)
        return [mark for marks, number in values for mark in marks[number]]

    def _matching(self, partial: Tokens) -> dict[int, list[int]] | None:
        """Returns the values that agree with `partial` on each axis that it names.

        None means that no row of this block can contain it.
        """
        matching = {}
        rest = dict(partial)
        for axis, keys in enumerate(self._keys):
            if wanted := {key: rest.pop(key) for key in keys if key in rest}:
                pieces = self._pieces[axis].items()
                matching[axis] = [number for number, piece in pieces if _contains(piece, wanted)]
        return matching if all(matching.values()) and _contains(self._fixed, rest) else None

    def _tokens(self, row: Sequence[int]) -> Tokens:
        tokens = dict(self._fixed)
        for pieces, number in zip(self._pieces, row, strict=True):
            tokens.update(pieces[number])
        return {key: tokens[key] for key in self._key_order if key in tokens}


def _joined_rules(products: Sequence[Product]) -> Iterator[Rule]:
    """Yields the rules of several products, with their axes numbered one after another."""
    offset = 0
    for product in products:
        for rule in product.rules:
            yield rule._replace(axes=tuple(axis + offset for axis in rule.axes))
        offset += len(product.sizes)


def _not_all_of(matching: Mapping[int, Sequence[int]]) -> Rule:
    def test(values: tuple[int, ...]) -> bool:
        return any(value not in each for value, each in zip(values, matching.values(), strict=True))

    return Rule("a combination to avoid", tuple(matching), test)


def _without(marks: Iterable[Decorator], removed: Iterable[Decorator]) -> list[Decorator]:
    """Returns `marks`, less one copy of each that is in `removed`."""
    kept = list(marks)
    for mark in removed:
        if mark in kept:
            kept.remove(mark)
    return kept


def _fixed_part(row: ListedRow) -> Tokens:
    chosen = frozenset().union(*(keys for origin in row.origins for keys in origin.product.keys))
    return {key: token for key, token in row.tokens.items() if key not in chosen}


def _restricted(tokens: Tokens, keys: Iterable[str]) -> Tokens:
    return {key: tokens[key] for key in keys if key in tokens}


def _contains(tokens: Tokens, part: Tokens) -> bool:
    return part.items() <= tokens.items()


def _shared(tokens: Tokens, other: Tokens) -> int:
    return len(tokens.items() & other.items())
