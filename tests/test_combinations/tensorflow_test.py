"""Matrices and names equal those of TensorFlow's own machinery."""

import collections
import functools

import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import combinations
from tests import frameworks, suites

tf = frameworks.need("tensorflow")
theirs = tf.__internal__.test.combinations

Point = collections.namedtuple("Point", "x y")
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6)
VALUES = (
    SCALARS
    | st.tuples(SCALARS, SCALARS)
    | st.dictionaries(st.text(max_size=2), st.lists(SCALARS, max_size=2), max_size=2)
    | st.sampled_from(
        [object(), len, lambda: 0, functools.partial(max, 1), np.float32, np.eye(2), tf.float16]
    )
    | st.sampled_from(
        ["0x1F", "10x10", Point(1, "b"), range(3), b"\xff", tf.TensorShape([2, None])]
    )
)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def axes(*keys):
    return st.dictionaries(st.sampled_from(keys), st.lists(VALUES, min_size=1, max_size=2) | VALUES)


def matrix(library, first, second):
    return library.times(library.combine(**first), library.combine(**second))


def names(library, rows, on_class):
    def body(self):
        pass

    members = {"test_a": body if on_class else library.generate(rows)(body)}
    test_class = type(parameterized.TestCase)("Case", (parameterized.TestCase,), members)
    return suites.names(library.generate(rows)(test_class) if on_class else test_class)


class DifferentialTest(absltest.TestCase):
    @seeded
    @given(axes("b", "A", "z_1"), axes("a", "é", "_c"))
    def test_order(self, first, second):
        ours, expected = (matrix(each, first, second) for each in (combinations, theirs))
        identities = lambda rows: [[(k, id(v)) for k, v in row.items()] for row in rows]  # noqa: E731
        self.assertEqual(identities(ours), identities(expected))

    @seeded
    @given(axes("b", "z_1"), axes("é", "_c"), st.booleans())
    def test_names(self, first, second, on_class):
        rows = matrix(theirs, first, second)
        try:
            expected = names(theirs, rows, on_class=False)
        except parameterized.DuplicateTestNameError:
            assume(False)
        assume(all(len(name.encode()) <= 240 for name in expected))
        self.assertEqual(names(combinations, rows, on_class), expected)

    def test_names_under_a_class_and_a_method_matrix(self):
        def stacked(library):
            @library.generate(library.combine(mode=["graph", "eager"]))
            class Case(parameterized.TestCase):
                @library.generate(library.combine(f=library.NamedObject("My_Fn", len)))
                def testGenerated(self, f):
                    pass

                @parameterized.parameters(1, 2)
                def test_parameters(self, x):
                    pass

                @parameterized.named_parameters(("one", 1))
                def test_named(self, x):
                    pass

            return suites.names(Case)

        self.assertEqual(stacked(combinations), stacked(theirs))


if __name__ == "__main__":
    absltest.main()
