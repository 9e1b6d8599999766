"""Turns a user's parts and predicates into numbered axes and rules, and rows back into a matrix."""

import dataclasses
import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

from combinations._matrix import _algebra, _ids, _signatures
from combinations._matrix._algebra import Product, Rule
from combinations._matrix._covering._chance import Chance
from combinations._matrix._covering._matching import Axis, Matcher, advice_on_key, brief
from combinations._matrix._covering._solver import Solver, one_of


class Model:
    """The axes that have a choice to make, largest first, with their values in a seeded order.

    That order is all that the seed changes in a covering array, so the search itself needs none.
    """

    def __init__(self, caller: str, parts: Sequence[object], where: object, chance: Chance) -> None:
        self._caller = caller
        self._axes = _read_axes(caller, parts)
        self._owners = _owners(caller, self._axes)
        self._predicates = _read_predicates(caller, where)
        self.is_empty = not all(self._axes)
        varying = chance.shuffled(n for n, axis in enumerate(self._axes) if len(axis) > 1)
        varying.sort(key=lambda number: -len(self._axes[number]))
        self._columns = {number: column for column, number in enumerate(varying)}
        self._orders = [chance.shuffled(range(len(self._axes[number]))) for number in varying]
        self.sizes = [len(order) for order in self._orders]

    def solver(self) -> Solver:
        """Returns a solver for the constraints, or raises ValueError if no row can obey them."""
        rules = [self._rule(number, each) for number, each in enumerate(self._predicates)]
        # Lists tend to run from "off" to "on", so their first or last values often go together.
        ends = [[order.index(end(order)) for order in self._orders] for end in (min, max)]
        solver = Solver(self.sizes, [rule for rule in rules if rule.axes], anchors=ends)
        broken = [rule for rule in rules if not rule.axes and not rule.test(())]
        if broken := broken or solver.contradiction():
            raise ValueError(
                f"No combination satisfies the constraints of {self._caller}(): nothing passes "
                f"{' and '.join(rule.name for rule in broken)}. "
                "A predicate returns True for the rows to keep."
            )
        return solver

    def numbered(
        self, rows: Sequence[Mapping[str, object]], solver: Solver
    ) -> list[dict[int, int]]:
        """Returns the values that each row of `include` has, on the axes that it speaks of.

        Raises:
            ValueError: If the axes lack one of them, or no valid row has them all.
        """
        matcher = Matcher(self._axes, self._owners)
        value_at = [{place: value for value, place in enumerate(order)} for order in self._orders]
        numbered = []
        for index, row in enumerate(rows):
            name = f"include[{index}]"
            choices = {
                column: [value_at[column][position] for position in positions]
                for number, positions in matcher.positions(name, row).items()
                if (column := self._columns.get(number)) is not None
            }
            numbered.append(self._valid_choice(f"{name} = {brief(dict(row))}", choices, solver))
        return numbered

    def matrix(
        self,
        rows: Iterable[Sequence[int]],
        rules: Sequence[Rule],
        strength: int,
        given_marks: Mapping[tuple[int, ...], Sequence[_algebra.Decorator]] | None = None,
    ) -> list[_algebra.Combination]:
        """Returns the rows as combinations, in the order that they have in the full product.

        Args:
            rows: Valid rows.
            rules: The constraints, which the combinations keep for diagnosis.
            strength: That of the `cover`, or 0 for a `sample`.
            given_marks: The marks that some rows had in `include`.
        """
        numbers = range(len(self._axes))
        placed = sorted(([self._position(n, row) for n in numbers], tuple(row)) for row in rows)
        keys = [frozenset().union(*self._axes[number]) for number in self._columns]
        marks = [
            [_algebra.marks_of(self._axes[number][position]) for position in order]
            for number, order in zip(self._columns, self._orders, strict=True)
        ]
        product = Product(keys, self.sizes, marks, rules, strength, len(placed))
        matrix = []
        for positions, row in placed:
            combination = _algebra.merge(map(operator.getitem, self._axes, positions))
            if given_marks and row in given_marks:
                # A row of an earlier `cover` already has the marks of its values.
                own = _algebra.marks_of(combination)
                more = tuple(mark for mark in given_marks[row] if mark not in own)
                combination = _algebra.MarkedCombination(combination, more)
            _algebra.set_origins(combination, (_algebra.Origin(product, row),))
            matrix.append(combination)
        return matrix

    def _valid_choice(
        self, name: str, choices: Mapping[int, Sequence[int]], solver: Solver
    ) -> dict[int, int]:
        """Returns one of the choices on each of these axes, such that a valid row has them all."""
        first = {column: values[0] for column, values in choices.items()}
        hint = [first.get(column, 0) for column in range(len(self.sizes))]
        if solver.obeys(hint, range(len(hint))) or solver.find(first, hint) is not None:
            return first
        required = [one_of(column, values) for column, values in choices.items()]
        narrowed = Solver(self.sizes, [*solver.rules, *required], anchors=[hint])
        if (row := narrowed.repair(hint)) is not None:
            return {column: row[column] for column in choices}
        broken = [rule.name for rule in narrowed.contradiction() if rule not in required]
        raise ValueError(
            f"{name} is ruled out by {' and '.join(broken)}. "
            "Leave that row out of include, or change the constraint."
        )

    def _position(self, number: int, row: Sequence[int]) -> int:
        column = self._columns.get(number)
        return 0 if column is None else self._orders[column][row[column]]

    def _rule(self, number: int, function: Callable[..., object]) -> Rule:
        predicate = _Predicate.of(number, function)
        for parameter in predicate.parameters:
            self._check_key(predicate.name, parameter)
        owners = [self._owners.get(each.name, -1) for each in predicate.parameters]
        columns = tuple(sorted({self._columns[n] for n in owners if n in self._columns}))
        # For each parameter, where its axis is among `columns`, and what each value stands for.
        lookups: list[tuple[int, list[object]]] = []
        for parameter, owner in zip(predicate.parameters, owners, strict=True):
            pieces = self._axes[owner] if owner >= 0 else [{}]
            meanings = [_ids.value_of(p.get(parameter.name, parameter.default)) for p in pieces]
            column = self._columns.get(owner)
            if column is None:
                lookups.append((-1, meanings))
            else:
                lookups.append((columns.index(column), [meanings[n] for n in self._orders[column]]))

        def test(values: tuple[int, ...]) -> bool:
            padded = (*values, 0)  # What has only one value reads this 0.
            return predicate.allows([meanings[padded[place]] for place, meanings in lookups])

        return Rule(predicate.name, columns, test)

    def _check_key(self, name: str, parameter: inspect.Parameter) -> None:
        key = parameter.name
        if parameter.default is not parameter.empty:
            return
        if key not in self._owners:
            raise ValueError(
                f"{name} reads the unknown key {key!r}. A predicate's parameters are named for "
                f"the keys that it reads. {advice_on_key(key, self._owners)}"
            )
        if not all(key in piece for piece in self._axes[self._owners[key]]):
            raise ValueError(
                f"{name} reads {key!r}, which only some combinations have. "
                f"Give the parameter a default for the others, such as {key}=None."
            )


@dataclasses.dataclass(frozen=True)
class _Predicate:
    name: str
    function: Callable[..., object]
    parameters: Sequence[inspect.Parameter]
    keyword_only: Sequence[str]

    @classmethod
    def of(cls, number: int, function: Callable[..., object]) -> "_Predicate":
        parameters = _signatures.parameters_of(function)
        title = getattr(function, "__name__", type(function).__name__)
        name = f"where[{number}] = {title}({', '.join(each.name for each in parameters)})"
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
            raise TypeError(
                f"{name} takes * or ** arguments, so the keys that it reads are unknown. "
                "Name each one, as in: lambda mode, dtype: ..."
            )
        # What these return is always true, so the constraint would silently allow everything.
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(f"{name} must return True or False, with no async or yield.")
        keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        return cls(name, function, parameters, keywords)

    def allows(self, values: list[object]) -> bool:
        """Returns the predicate's answer, given a value for each parameter."""
        split = len(values) - len(self.keyword_only)
        keywords = dict(zip(self.keyword_only, values[split:], strict=True))
        try:
            return bool(self.function(*values[:split], **keywords))
        except Exception as error:
            named = {each.name: value for each, value in zip(self.parameters, values, strict=True)}
            raise ValueError(
                f"{self.name} raised {type(error).__name__} on {brief(named)}. A predicate must "
                "answer for all values of its keys, even those that another one rules out."
            ) from error


def _read_axes(caller: str, parts: Sequence[object]) -> list[Axis]:
    if not parts:
        raise ValueError(f'{caller}() needs at least one part, such as {{"x": [1, 2]}}.')
    axes: list[Axis] = []
    for part in parts:
        if not isinstance(part, Mapping):
            axes.append(_algebra.check_matrix(part, caller))
            continue
        for key in part:
            if not isinstance(key, str):
                raise TypeError(f"The keys given to {caller}() must be strings, not {key!r}.")
        axes += ([{key: value} for value in _algebra.choices(part[key])] for key in sorted(part))
    return axes


def _owners(caller: str, axes: Sequence[Axis]) -> dict[str, int]:
    """Returns the axis that sets each key."""
    _algebra.check_disjoint(axes, f"{caller}()")
    return {key: number for number, axis in enumerate(axes) for piece in axis for key in piece}


def _read_predicates(caller: str, where: object) -> Sequence[Callable[..., object]]:
    given = [] if where is None else [where]
    if isinstance(where, Iterable) and not callable(where) and not isinstance(where, str | Mapping):
        given = list(where)
    predicates = [each for each in given if callable(each)]
    if len(predicates) < len(given):
        raise TypeError(
            f"{caller}() takes a predicate or a list of them as `where`, not {brief(where)}. "
            'Write one such as: lambda mode, dtype: mode == "eager" or dtype != "f16".'
        )
    return predicates
