"""Checks that a global setting reaches workers, and that no case leaves it changed."""

import contextlib

import numpy as np

from combinations import combine, generate
from strategies import test_util
from strategies.strategy_combinations import topology
from tests import suites

# Each has a function that reads a setting, one that writes it, and a value other than its default.
NUMPY = {
    "errors": (lambda: np.geterr()["under"], lambda mode: np.seterr(under=mode), "raise"),
    "printing": (
        lambda: np.get_printoptions()["precision"],
        lambda digits: np.set_printoptions(precision=digits),
        3,
    ),
}


def check(test, backend, settings):
    """`settings` is a function, so that no worker needs what it returns to be sent."""

    def read():
        return {name: get() for name, (get, _, _) in settings().items()}

    def change():
        for _, write, value in settings().values():
            write(value)

    def run(fixtures, expected):
        class Case(test_util.TestCase):
            @generate(combine(strategy=fixtures, turn=[1, 2]))
            def test(self, strategy, turn):
                self.assertEqual(read(), expected)
                change()

        outcome = suites.run(Case, backend=backend)
        test.assertEqual(outcome.counts, {"passed": 2 * len(fixtures)}, outcome.text)

    defaults, changed = read(), {name: value for name, (_, _, value) in settings().items()}
    test.assertEmpty([name for name in defaults if defaults[name] == changed[name]])
    with contextlib.ExitStack() as stack:
        for name, (_, write, _) in settings().items():
            stack.callback(write, defaults[name])
        change()
        run([topology(2)], changed)
    run([topology(1), topology(2)], defaults)
    test.assertEqual(read(), defaults)
