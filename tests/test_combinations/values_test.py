import copy
import pickle

import numpy as np
from absl.testing import absltest, parameterized

import combinations
from combinations import NamedObject, combine, generate, lazy
from strategies import runtime
from tests import suites


class NamedObjectTest(parameterized.TestCase):
    @parameterized.parameters(copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)))
    def test_a_copy_keeps_the_name_and_the_object(self, duplicate):
        for wrapped in ([1, 2], np.array([1, 2])):
            other = duplicate(NamedObject("Pair", wrapped))
            self.assertEqual((repr(other), list(other)), ("Pair", [1, 2]))

    def test_stands_in_for_its_object(self):
        named = NamedObject("Letters", "abc")
        self.assertEqual(
            (len(named), named[1], named.upper(), "bc" in named), (3, "b", "ABC", True)
        )
        self.assertEqual(NamedObject("Dict", dict)(self=1), {"self": 1})
        self.assertTrue(NamedObject("Function", len))

    def test_arrives_wrapped(self):
        named = NamedObject("Three", 3)

        class Case(parameterized.TestCase):
            @generate(combine(x=named))
            def test(self, x):
                self.assertIs(x, named)

        self.assertEqual(suites.run(Case).passed, ["test_test_x_Three"])

    @parameterized.parameters(NamedObject, lazy, combinations.NamedDistribution)
    def test_swapped_arguments_are_refused(self, build):
        with self.assertRaisesRegex(TypeError, "name.*Write"):
            build(len, "Name")


class FixtureValueTest(absltest.TestCase):
    def test_lazy_is_built_for_each_case_inside_its_mode(self):
        seen = []

        class Case(parameterized.TestCase):
            @generate(
                combine(x=lazy("L", lambda: [runtime.executing_eagerly()]), mode=["eager", "graph"])
            )
            def test(self, x):
                x.append("mine")
                seen.append(x)

        self.assertEqual(suites.run(Case).counts, {"passed": 2})
        self.assertEqual(seen, [[True, "mine"], [False, "mine"]])

    def test_tf_function_traces_and_no_tf_function_does_not(self):
        calls = {}

        class Case(parameterized.TestCase):
            @generate(combine(wrap=[combinations.tf_function, combinations.no_tf_function]))
            def test(self, wrap):
                @wrap
                def double(x):
                    calls[repr(wrap)] = calls.get(repr(wrap), 0) + 1
                    return x * 2

                self.assertEqual([float(double(runtime.constant(v))) for v in (1.0, 2.0)], [2, 4])

        self.assertEqual(suites.run(Case).counts, {"passed": 2})
        self.assertEqual(calls, {"TfFunction": 1, "NoTfFunction": 2})


if __name__ == "__main__":
    absltest.main()
