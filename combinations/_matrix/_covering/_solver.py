"""Finds rows that obey the constraints, or proves that there is none.

Here and below, an axis is a number, a value is a number under its axis's size, and a row is a list
of values. The solver keeps the values that each axis may still take as a bit set. It removes those
that some rule no longer supports, and guesses only when nothing more can be removed. That is what
finds an implied constraint: one that no single rule states.

A predicate can only be asked about whole sets of values, so one that reads twenty keys removes
nothing until nearly all are guessed. For such a rule the solver first tries rows close to
*anchors*: rows that are known, or likely, to be valid.

The rows that come back end up in users' test names. So a change here must keep every answer, every
random draw and every count of conflicts as it is, and the steps that `change` and `obeys` take.
"""

import contextlib
import functools
import heapq
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from combinations._matrix._algebra import Rule
from combinations._matrix._covering._chance import Chance

Row = list[int]
# Some axes, in rising order, each with a value.
Assignment = tuple[tuple[int, int], ...]
# For some axes, the values that each may still take, as a bit set.
_Domains = dict[int, int]
# A part of a search that is yet to be tried: its domains, and the rules that may narrow them.
_Branch = tuple[_Domains, list[int]]

# The search gives up once its steps run this far ahead of the rows that it finds.
_MAX_STEPS = 2_000_000
_STEPS_PER_ROW = 5_000
_MAX_TABLE = 256  # A rule waits until its axes have at most this many combinations left.
_WIDE = 4096  # A rule over more combinations than this is slow to search blindly.
_MAX_ANCHORS = 16
_MAX_NEIGHBOURS = 2000
_CACHE_SIZE = 100_000


def bits(mask: int) -> Iterator[int]:
    """Yields the positions of the set bits, highest first."""
    while mask:
        position = mask.bit_length() - 1
        yield position
        mask ^= 1 << position


class Solver:
    """Answers questions about the rows of one model.

    Attributes:
        sizes: How many values each axis has.
        groups: The constrained axes, split so that no rule spans two groups.
        rules_on: For each axis, the numbers of the rules that read it.
        steps: How much work it has done, for callers that keep a budget.
    """

    def __init__(
        self, sizes: Sequence[int], rules: Sequence[Rule] = (), anchors: Sequence[Row] = ()
    ) -> None:
        self.sizes = sizes
        self.rules = rules
        self.rules_on: list[list[int]] = [[] for _ in sizes]
        for number, rule in enumerate(rules):
            for axis in rule.axes:
                self.rules_on[axis].append(number)
        self.groups = self._connected_groups()
        self.steps = 0
        self._group_of = {axis: n for n, group in enumerate(self.groups) for axis in group}
        self._chance = Chance()
        self._credit = _MAX_STEPS
        wide = [rule for rule in rules if self._combinations(rule) > _WIDE]
        self._anchors = {self._group_of[rule.axes[0]]: list(anchors) for rule in wide}
        self._conflicts = [1] * len(sizes)
        self._read = [_reader(rule.axes) for rule in rules]
        order = dict.fromkeys(number for numbers in self.rules_on for number in numbers)
        self._rank = {number: rank for rank, number in enumerate(order)}
        # For each rule, how many combinations it has yet to answer for.
        self._unasked = dict(enumerate(map(self._combinations, rules)))
        self._keeps_every_answer = sum(self._unasked.values()) <= _CACHE_SIZE
        self._test = functools.lru_cache(_CACHE_SIZE)(self._call)
        self._supported = functools.lru_cache(_CACHE_SIZE)(self._find_supported)

    def obeys(self, row: Sequence[int], axes: Iterable[int]) -> bool:
        """Returns whether the row passes the rules that read any of `axes`."""
        return self._passes(row, dict.fromkeys([n for axis in axes for n in self.rules_on[axis]]))

    def repair(self, hint: Sequence[int]) -> Row | None:
        """Returns a valid row close to `hint`, or None if no row is valid."""
        return self._settle(list(hint), {}, range(len(self.groups)), thorough=True)

    def find(self, fixed: Mapping[int, int], hint: Sequence[int]) -> Row | None:
        """Returns a valid row that has the `fixed` values, close to `hint`, or None if none has."""
        row = self.repair(hint)
        return row and self.change(row, fixed)

    def change(
        self, row: Sequence[int], fixed: Mapping[int, int], thorough: bool = True
    ) -> Row | None:
        """Returns a valid row that has the `fixed` values, close to the valid row `row`.

        None means that there is no such row or, unless `thorough`, that none came easily.
        """
        changed = _with(row, fixed)
        moved = [axis for axis, value in fixed.items() if row[axis] != value]
        if self.obeys(changed, moved):
            return changed
        numbers = sorted({self._group_of[axis] for axis in moved if self.rules_on[axis]})
        return self._settle(changed, fixed, numbers, thorough)

    def change_one(self, row: Row, fixed: Mapping[int, int], axis: int) -> Row | None:
        """Returns what `change` does when not `thorough`, if `row` differs only on a ruled `axis`.

        It searches only among the rules that the change can reach. Elsewhere `row` is valid
        already, so a full search would guess its values there, and never fail.
        """
        group = self._group_of[axis]
        if group in self._anchors or not self._keeps_every_answer:
            return self.change(row, fixed, thorough=False)
        hint = _with(row, {axis: fixed[axis]})
        if hint[axis] == row[axis] or self._passes(hint, self.rules_on[axis]):
            return hint
        rules = self._rules_near(axis, fixed)
        self._passes(hint, rules)  # `change` asks these, and later steps depend on what was asked.
        domains = self._domains({a for number in rules for a in self.rules[number].axes}, fixed)
        draws = self._chance.save()
        branches: list[_Branch] = []
        self._earn_credit(self.groups[group])
        broken = self._descend(domains, rules, hint, branches)
        if broken is None:
            self._earn_credit(self.groups[group])
            return _decided(hint, domains)
        if not branches:
            self._count_conflict(broken)
            return None
        # A full search would now undo its guesses on far axes too, so only it has the answer.
        self._chance.restore(draws)
        return self.change(row, fixed, thorough=False)

    def contradiction(self) -> list[Rule]:
        """Returns a few rules that no row passes together, or [] if some row passes all."""
        if self.repair([0] * len(self.sizes)) is not None:
            return []
        needed = list(self.rules)
        for rule in self.rules:
            rest = Solver(self.sizes, [other for other in needed if other is not rule])
            rest._credit = _MAX_STEPS // 4 // len(self.rules)
            # Fewer rules can be harder to refute. Then this one stays in the list.
            with contextlib.suppress(ValueError):
                if rest.repair([0] * len(self.sizes)) is None:
                    needed.remove(rule)
        return needed

    def all_rows(self) -> Iterator[Sequence[int]]:
        """Yields every valid row once."""
        if not self.rules:
            return itertools.product(*map(range, self.sizes))
        return self._search(range(len(self.sizes)), {}, [0] * len(self.sizes))

    def rows_near(self, hint: Sequence[int]) -> Iterator[Row]:
        """Yields every valid row, some twice. Those close to `hint` tend to come first."""
        if (first := self.repair(hint)) is None:
            return
        yield first
        axes = range(len(first))
        for axis in axes:
            changed = (_with(first, {axis: value}) for value in range(self.sizes[axis]))
            yield from (row for row in changed if row != first and self.obeys(row, (axis,)))
        yield from self._search(axes, {}, first)

    def forbidden(self, strength: int) -> set[Assignment]:
        """Returns the smallest assignments, of up to `strength` axes, that no valid row has."""
        found: set[Assignment] = set()
        # For each value, which of the valid rows seen so far have it. Most assignments are in one.
        seen = [[0] * size for size in self.sizes]
        next_bit = 1
        for (number, group), length in itertools.product(
            enumerate(self.groups), range(1, strength + 1)
        ):
            for axes in itertools.combinations(group, length):
                columns = [seen[axis] for axis in axes]
                if all(functools.reduce(_intersections, columns)):
                    continue
                for values in itertools.product(*(range(len(column)) for column in columns)):
                    if functools.reduce(operator.and_, map(operator.getitem, columns, values)):
                        continue
                    assignment = tuple(zip(axes, values, strict=True))
                    if includes_any(assignment, found):
                        continue
                    hint = self._chance.row(self.sizes)
                    row = self._find(number, dict(assignment), hint, thorough=True)
                    if row is None:
                        found.add(assignment)
                        continue
                    for axis in group:
                        seen[axis][row[axis]] |= next_bit
                    next_bit <<= 1
        return found

    def _passes(self, row: Sequence[int], rules: Iterable[int]) -> bool:
        for number in rules:
            self.steps += 1
            if not self._test(number, self._read[number](row)):
                return False
        return True

    def _settle(
        self, row: Row, fixed: Mapping[int, int], numbers: Iterable[int], thorough: bool
    ) -> Row | None:
        for number in numbers:
            if not self.obeys(row, self.groups[number]):
                settled = self._find(number, fixed, row, thorough)
                if settled is None:
                    return None
                row = settled
        return row

    def _find(self, number: int, fixed: Mapping[int, int], hint: Row, thorough: bool) -> Row | None:
        """Returns `hint`, changed on the axes of one group so that it is valid there."""
        group = self.groups[number]
        anchors = self._anchors.get(number)
        if anchors is None:
            return next(self._search(group, fixed, hint), None)
        free = self._chance.shuffled(axis for axis in group if axis not in fixed)
        starts = [_with(hint, {a: fixed.get(a, anchor[a]) for a in group}) for anchor in anchors]
        nearby = itertools.islice(
            self._neighbours(starts, free), _MAX_NEIGHBOURS if thorough else 0
        )
        row = next((r for r in itertools.chain(starts, nearby) if self.obeys(r, group)), None)
        if row is None:
            row = next(self._search(group, fixed, hint), None) if thorough else None
            if row is not None:
                self._anchors[number] = [list(row), *anchors[:_MAX_ANCHORS]]
            return row
        for axis in free:  # Walk back towards the hint, or every row would look like an anchor.
            if row[axis] != hint[axis] and self.obeys(_with(row, {axis: hint[axis]}), (axis,)):
                row[axis] = hint[axis]
        return row

    def _neighbours(self, rows: Sequence[Row], free: Sequence[int]) -> Iterator[Row]:
        """Yields the rows with one free axis changed, and then with two."""
        for distance, row in itertools.product((1, 2), rows):
            for axes in itertools.combinations(free, distance):
                for values in itertools.product(*(range(self.sizes[axis]) for axis in axes)):
                    yield _with(row, dict(zip(axes, values, strict=True)))

    def _search(self, axes: Sequence[int], fixed: Mapping[int, int], hint: Row) -> Iterator[Row]:
        """Yields `hint` with each valid choice for `axes`, trying its own values first."""
        rules = [number for axis in axes for number in self.rules_on[axis]]
        branches = [(self._domains(axes, fixed), rules)]
        self._earn_credit(axes)
        while branches:
            domains, rules = branches.pop()
            broken = self._descend(domains, rules, hint, branches)
            if broken is None:
                self._earn_credit(axes)
                yield _decided(hint, domains)
            else:
                self._count_conflict(broken)

    def _descend(
        self, domains: _Domains, rules: list[int], hint: Row, branches: list[_Branch]
    ) -> int | None:
        """Guesses until each domain has one value, or returns the number of a rule that breaks.

        Args:
            domains: Narrowed in place.
            rules: Those that may narrow them before the first guess.
            hint: The values to guess first.
            branches: Receives the alternative to each guess.
        """
        undecided: list[tuple[float, int]] = []  # A heap, in which an axis may be left over.
        narrowed = list(domains)
        while True:
            before = self.steps
            self.steps += 2 + len(domains) // 8
            broken = self._propagate(domains, rules, narrowed)
            self._credit -= self.steps - before
            if self._credit < 0:
                raise self._too_hard(domains)
            if broken is not None:
                return broken
            for axis in narrowed:
                if (count := domains[axis].bit_count()) > 1:
                    # Guessing first where guesses have failed exposes a dead end soonest.
                    heapq.heappush(undecided, (count / self._conflicts[axis], axis))
            while undecided:
                _, axis = heapq.heappop(undecided)
                if (domain := domains[axis]).bit_count() > 1:
                    break
            else:
                return None
            guess = domain & 1 << hint[axis]
            if not guess:
                lower = domain & (2 << self._chance.below(self.sizes[axis])) - 1
                guess = 1 << (lower or domain).bit_length() - 1
            rules, narrowed = self.rules_on[axis], []
            domains[axis] = domain ^ guess
            branches.append((domains.copy(), rules))
            domains[axis] = guess

    def _propagate(self, domains: _Domains, rules: list[int], narrowed: list[int]) -> int | None:
        """Removes the values that no rule supports, and adds their axes to `narrowed`.

        Returns the number of a rule that leaves an axis with no value, if one does.
        """
        pending = dict.fromkeys(rules)
        while pending:
            number, _ = pending.popitem()
            self.steps += 1
            before = self._read[number](domains)
            after = self._supported(number, before)
            if after == before:
                continue
            if not after[0]:
                return number
            for axis, domain in zip(self.rules[number].axes, after, strict=True):
                if domain != domains[axis]:
                    domains[axis] = domain
                    narrowed.append(axis)
                    for other in self.rules_on[axis]:
                        pending[other] = None
            del pending[number]
        return None

    def _domains(self, axes: Iterable[int], fixed: Mapping[int, int]) -> _Domains:
        return {a: 1 << fixed[a] if a in fixed else (1 << self.sizes[a]) - 1 for a in axes}

    def _earn_credit(self, axes: Sequence[int]) -> None:
        """Each question and each answer earns steps, so only a search that is stuck runs out."""
        allowance = _STEPS_PER_ROW + len(axes) * (len(axes) + len(self.rules))
        self._credit = min(self._credit + allowance, _MAX_STEPS)

    def _count_conflict(self, number: int) -> None:
        for axis in self.rules[number].axes:
            self._conflicts[axis] += 1

    def _rules_near(self, axis: int, fixed: Mapping[int, int]) -> list[int]:
        """Returns the rules that a change of `axis` can reach, in the order that `_search` has.

        A fixed axis passes no change on. A rule that has not answered for all its values is always
        near, since asking a predicate counts as steps, and steps decide which rows a search finds.
        """
        unfinished = (n for n in self._unasked if self._share_group(axis, self.rules[n].axes[0]))
        near = list(dict.fromkeys([*self.rules_on[axis], *unfinished]))
        seen = set(near)
        for number in near:  # It grows as it is read.
            for other in self.rules[number].axes:
                if other not in fixed:
                    joined = [each for each in self.rules_on[other] if each not in seen]
                    seen.update(joined)
                    near += joined
        return sorted(near, key=self._rank.__getitem__)

    def _share_group(self, axis: int, other: int) -> bool:
        return self._group_of[axis] == self._group_of[other]

    def _find_supported(self, number: int, domains: tuple[int, ...]) -> tuple[int, ...]:
        if math.prod(map(int.bit_count, domains)) > _MAX_TABLE:
            return domains
        supported = [0] * len(domains)
        for values in itertools.product(*map(bits, domains)):
            if self._test(number, values):
                for position, value in enumerate(values):
                    supported[position] |= 1 << value
        return tuple(supported)

    def _call(self, number: int, values: tuple[int, ...]) -> bool:
        self.steps += 2 + len(values) // 4
        if (left := self._unasked.pop(number, 0) - 1) > 0:
            self._unasked[number] = left
        return self.rules[number].test(values)

    def _combinations(self, rule: Rule) -> int:
        return math.prod(self.sizes[axis] for axis in rule.axes)

    def _too_hard(self, axes: Iterable[int]) -> ValueError:
        rules = [self.rules[number] for axis in axes for number in self.rules_on[axis]]
        widest = max(rules, key=self._combinations)
        return ValueError(
            "The constraints are too hard to solve: a long search neither found the rows that "
            f"they allow nor ruled them out. The widest is {widest.name}. "
            "Use predicates that read fewer keys, or pass the allowed combinations as a list."
        )

    def _connected_groups(self) -> list[list[int]]:
        groups = []
        placed = set()
        for first, rules in enumerate(self.rules_on):
            if rules and first not in placed:
                group = [first]
                placed.add(first)
                for axis in group:  # It grows as it is read.
                    for number in self.rules_on[axis]:
                        joined = [each for each in self.rules[number].axes if each not in placed]
                        placed.update(joined)
                        group += joined
                groups.append(sorted(group))
        return groups


def _with(row: Sequence[int], values: Mapping[int, int]) -> Row:
    changed = list(row)
    for axis, value in values.items():
        changed[axis] = value
    return changed


def _decided(hint: Sequence[int], domains: _Domains) -> Row:
    """Returns `hint`, with the one value that each of the domains has left."""
    row = list(hint)
    for axis, domain in domains.items():
        row[axis] = domain.bit_length() - 1
    return row


def _intersections(first: list[int], second: list[int]) -> list[int]:
    return [a & b for a in first for b in second]


def one_of(axis: int, values: Iterable[int]) -> Rule:
    """Returns the rule that `axis` has one of these values."""
    allowed = frozenset(values)
    return Rule("a required value", (axis,), lambda chosen: chosen[0] in allowed)


def _reader(axes: Sequence[int]) -> Callable[[Any], tuple[int, ...]]:
    """Returns a function that takes what a row, or a mapping, has for these axes."""
    if len(axes) > 1:
        return operator.itemgetter(*axes)
    return lambda values: tuple([values[axis] for axis in axes])


def includes_any(assignment: Assignment, others: set[Assignment]) -> bool:
    """Returns whether one of `others` is `assignment` or a part of it."""
    return any(
        not others.isdisjoint(itertools.combinations(assignment, length))
        for length in range(1, len(assignment) + 1)
    )
