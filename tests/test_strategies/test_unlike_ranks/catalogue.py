"""Runs a catalogue of bugs that twin processes on one machine would hide, each beside its twin.

An entry is a function of a strategy and `broken`, marked with `bug`. A line that the failure must
name ends in `# named`. A correct program that has no broken twin is marked with `correct`.

To run each entry ten times:

    CATALOGUE_RUNS=10 python -m pytest tests/test_strategies/test_unlike_ranks
"""

import dataclasses
import inspect
import os
import unittest

import combinations
from strategies import strategy_combinations as fixtures
from tests import suites

RUNS = int(os.environ.get("CATALOGUE_RUNS", 1))


@dataclasses.dataclass(frozen=True)
class Entry:
    """How to run an entry.

    Attributes:
        words: A pattern that the bug's failure matches. None if there is no bug.
        topology: The keyword arguments of `topology`, beside the number of ranks.
        options: The options to run under, such as `explore`.
    """

    words: str | None
    ranks: int = 3
    topology: dict = dataclasses.field(default_factory=dict)
    options: dict = dataclasses.field(default_factory=dict)

    def __call__(self, function):
        function.entry = self
        return function


bug = Entry


def correct(**settings):
    return Entry(None, **settings)


def entries(namespace, bugs_only=False):
    """Returns a module's entries, as `named_parameters` takes them."""
    found = [(f"_{name}", each) for name, each in namespace.items() if hasattr(each, "entry")]
    return [(name, each) for name, each in found if each.entry.words or not bugs_only]


def named_places(function):
    lines, first = inspect.getsourcelines(function)
    file = os.path.basename(function.__code__.co_filename)
    return [f"{file}:{n}" for n, line in enumerate(lines, first) if line.endswith("# named\n")]


def _run(function, backend, *arguments):
    entry = function.entry
    fixture = fixtures.topology(entry.ranks, **entry.topology)

    class Case(unittest.TestCase):
        @combinations.generate(combinations.combine(strategy=fixture))
        def test(self, strategy):
            function(strategy, *arguments)

    return suites.run(Case, **{"backend": backend, "timeout": 120, **entry.options})


def check_passes(test, function, backend):
    """Asserts that a correct program, or a bug's twin, passes."""
    for _ in range(RUNS):
        outcome = _run(function, backend, *([False] if function.entry.words else []))
        test.assertEqual(outcome.counts, {"passed": 1}, outcome.text)


def check_fails(test, function, backend):
    """Asserts that a bug fails once, in its words and with its lines."""
    for _ in range(RUNS):
        outcome = _run(function, backend, True)
        test.assertIn(outcome.counts, ({"failed": 1}, {"errors": 1}), outcome.text)
        test.assertRegex(outcome.text, function.entry.words)
        for place in named_places(function):
            test.assertRegex(outcome.text, rf"at {place}\b")
