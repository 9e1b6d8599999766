import numpy as np
from absl.testing import absltest, parameterized

import combinations
from strategies import runtime, strategy_combinations, test_util
from tests import user_runs


class AssertionTest(test_util.TestCase, parameterized.TestCase):
    @parameterized.parameters(
        ([1, 2], np.array([1.0, 2.0])),
        ({"a": [1, (2, 3)], "b": None}, {"b": None, "a": (1, [2, 3])}),
        ([np.ones(2), np.ones(3)], [[1, 1], [1, 1, 1]]),
        ([1, "é"], [1, "é".encode()]),
        (["a", "b"], np.array(["a", "b"])),
        (np.array(["é"], object), np.array(["é".encode()])),
        (float("nan"), np.nan),
        ([], np.zeros(0)),
    )
    def test_equal(self, a, b):
        self.assertAllEqual(a, b)
        self.assertAllClose(b, a)

    @parameterized.parameters(
        ([1, 1], 1, "shapes differ"),
        ([], 1, "shapes differ"),
        ([[1, 2]], [1, 2], "shapes differ"),
        ({"a": 1}, {"a": 1, "b": 2}, "keys differ"),
        ({"a": 1}, ["a"], "keys differ"),
        ([1, [2]], [1, [2], 3], "lengths differ"),
        ([1, "a"], ["1", "a"], r"differ at \[0\]"),
        (["a"], "a", "lengths differ"),
        ({"a": [0, {"b": 1.0}]}, {"a": [0, {"b": 1.001}]}, r"differ at \['a'\]\[1\]\['b'\]"),
        (None, 0, "values differ"),
        (b"a\0", b"a", "values differ"),
    )
    def test_unequal(self, a, b, words):
        for check in (self.assertAllEqual, self.assertAllClose):
            with self.assertRaisesRegexp(AssertionError, f"(?s){words}.*my note"):  # noqa: UP005
                check(a, b, msg="my note")

    def test_tolerances(self):
        self.assertAllClose(1.0, 1.0 + 1e-7)
        self.assertAllClose(100, 101, rtol=0.01)
        self.assertAllClose(0, 0.5, atol=0.5)
        self.assertRaises(AssertionError, self.assertAllEqual, 1.0, 1.0 + 1e-7)

    @combinations.generate(
        combinations.combine(mode=["graph", "eager"], backend=strategy_combinations.numpy_backend)
    )
    def test_tensors_are_evaluated_together(self):
        draw = runtime.random_uniform([2])
        self.assertAllEqual({"x": draw}, {"x": draw + 0})
        self.assertRaises(AssertionError, self.assertAllClose, draw, draw + 1)
        self.assertEqual(self.evaluate({"x": (runtime.constant(2) * 3,)}), {"x": (6,)})


class MainTest(parameterized.TestCase):
    @parameterized.parameters((True, 2), (False, 1))
    def test_it_sets_the_version_in_workers_too(self, enabled, version):
        done = user_runs.run(f"""
            import combinations
            from strategies import test_util

            class Case(test_util.TestCase):
                @combinations.generate(combinations.times(
                    test_util.eager_only_combinations(), combinations.combine(num_workers=[1, 2])))
                def test(self, tf_api_version):
                    self.assertEqual(tf_api_version, {version})

            if __name__ == "__main__":
                test_util.main(enable_v2_behavior={enabled})
        """)
        self.assertRegex(done.output, r"(?s)Ran 4 tests.*OK \(skipped=2\)")


if __name__ == "__main__":
    absltest.main()
