import asyncio
import functools
import os
import unittest
from unittest import mock

from absl.testing import absltest, parameterized

from combinations import combine, generate, mark, times
from strategies import runtime
from tests import suites
from tests.test_combinations.decorated import TWO, case_with, passing_through


class BindingTest(parameterized.TestCase):
    def test_pythons_own_binding(self):
        seen = []

        def body(self, a, /, b, c=3, *, d, e=5, **rest):
            seen.append((a, b, c, d, e, rest))

        suites.run(case_with(body, [{"d": 4, "b": 2, "a": 1, "z": 9}]))
        self.assertEqual(seen, [(1, 2, 3, 4, 5, {"z": 9})])

    @parameterized.product(below=[(), (passing_through,), (unittest.expectedFailure,)])
    def test_a_missing_or_surplus_argument_is_named(self, below):
        surplus = suites.run(case_with(lambda self: None, below=below))
        missing = suites.run(case_with(lambda self, x, dtype: None, below=below))
        for outcome, words in ((surplus, "does not take 'x'"), (missing, "takes 'dtype'")):
            self.assertEqual(outcome.counts, {"errors": 2})
            self.assertIsInstance(outcome.exceptions[0], ValueError)
            self.assertIn(words, outcome.text)

    def test_the_bodys_own_type_error_stays(self):
        outcome = suites.run(case_with(lambda self, x: x + "a"))
        self.assertIsInstance(outcome.exceptions[0], TypeError)

    @parameterized.parameters("self", "testcase_name")
    def test_a_reserved_key_is_named(self, key):
        with self.assertRaisesRegex(ValueError, f"'{key}' cannot be a key"):
            generate(combine(**{key: 1}))

    def test_a_thousand_keys(self):
        matrix = combine(**{f"k{i}": i for i in range(1000)})
        outcome = suites.run(case_with(lambda self, **kw: self.assertLen(kw, 1000), matrix))
        self.assertEqual(outcome.counts, {"passed": 1})

    def test_an_empty_matrix_is_refused(self):
        with self.assertRaises(parameterized.NoTestsError):
            generate(combine(x=[]))(type("Case", (parameterized.TestCase,), {}))

    def test_a_later_change_to_the_matrix_changes_no_case(self):
        matrix = combine(x=1)
        test_class = case_with(lambda self, x: self.assertEqual(x, 1), matrix)
        matrix[0]["x"] = 2
        self.assertEqual(suites.run(test_class).counts, {"passed": 1})

    def test_the_docstring_is_kept(self):
        def body(self, x):
            """Checks the sum."""

        self.assertEndsWith(case_with(body).test_test_x_1.__doc__, "(x=1)\nChecks the sum.")


class BodyTest(parameterized.TestCase):
    @parameterized.product(
        base=[parameterized.TestCase, unittest.IsolatedAsyncioTestCase],
        below=[(), (passing_through,)],
    )
    def test_an_async_test_is_awaited_inside_its_mode(self, base, below):
        async def body(self, x):
            await asyncio.sleep(0)
            self.assertFalse(runtime.executing_eagerly())
            self.assertEqual(x, 1)

        outcome = suites.run(case_with(body, combine(x=[1, 2], mode="graph"), below, base=base))
        self.assertEqual(outcome.counts, {"passed": 1, "failed": 1})

    def test_an_async_test_runs_on_the_loop_of_its_set_up(self):
        class Case(unittest.IsolatedAsyncioTestCase):
            async def asyncSetUp(self):
                self.loop = asyncio.get_running_loop()

            @generate(TWO)
            async def test(self, x):
                self.assertIs(asyncio.get_running_loop(), self.loop)

        self.assertEqual(suites.run(Case).counts, {"passed": 2})

    def test_a_generator_is_refused(self):
        def body(self, x):
            yield

        async def async_body(self, x):
            yield

        for each in (body, async_body, passing_through(body)):
            outcome = suites.run(case_with(each))
            self.assertEqual(outcome.counts, {"errors": 2})
            self.assertIn("yields", outcome.text)


@parameterized.parameters("below", "above")
class DecoratorTest(parameterized.TestCase):
    def test_skip(self, side):
        outcome = suites.run(case_with(lambda self, x: 1 / 0, **{side: [unittest.skip("later")]}))
        self.assertEqual((outcome.counts, outcome.text), ({"skipped": 2}, "later\nlater"))

    def test_expected_failure(self, side):
        body = lambda self, x: self.assertEqual(x, 1)  # noqa: E731
        outcome = suites.run(case_with(body, **{side: [unittest.expectedFailure]}))
        self.assertEqual(outcome.counts, {"expected": 1, "unexpected": 1})

    def test_patch_passes_its_mock_before_or_after_the_values(self, side):
        def first(self, getcwd, x):
            self.assertIs(os.getcwd, getcwd)
            self.assertEqual(x, 1)

        def last(self, x, getcwd):
            first(self, getcwd, x)

        for body in (first, last):
            outcome = suites.run(case_with(body, **{side: [mock.patch("os.getcwd")]}))
            self.assertEqual(outcome.counts, {"passed": 1, "failed": 1})

    def test_a_wrapper_may_add_an_argument(self, side):
        def adding(function):
            return functools.wraps(function)(lambda self, **kw: function(self, extra=7, **kw))

        body = lambda self, x, extra: self.assertEqual(x + extra, 8)  # noqa: E731
        self.assertEqual(
            suites.run(case_with(body, **{side: [adding]})).counts, {"passed": 1, "failed": 1}
        )


class DecoratorAboveTest(absltest.TestCase):
    def test_patches_on_both_sides(self):
        def body(self, x, above, below):
            self.assertEqual((above, below), (os.getpid, os.getcwd))

        test_class = case_with(
            body, below=[mock.patch("os.getcwd")], above=[mock.patch("os.getpid")]
        )
        self.assertEqual(suites.run(test_class).counts, {"passed": 2})

    def test_one_that_hides_the_test_fails_with_the_fix(self):
        hiding = lambda function: lambda self: function(self)  # noqa: E731
        outcome = suites.run(case_with(lambda self, x: None, above=[hiding]))
        self.assertEqual(outcome.counts, {"errors": 1})
        self.assertIn("functools.wraps", outcome.text)

    def test_one_that_never_calls_the_test_is_no_pass(self):
        idle = lambda function: functools.wraps(function)(lambda self: None)  # noqa: E731
        outcome = suites.run(case_with(lambda self, x: None, above=[idle]))
        self.assertEqual(outcome.counts, {"errors": 2})
        self.assertIn("without running", outcome.text)

    def test_an_async_one_works_below_and_says_so(self):
        def awaiting(function):
            @functools.wraps(function)
            async def wrapper(*args, **kwargs):
                await function(*args, **kwargs)

            return wrapper

        async def body(self, x):
            self.assertEqual(x, 1)

        outcome = suites.run(case_with(body, above=[awaiting]))
        self.assertEqual(outcome.counts, {"errors": 2})
        self.assertIn("Put that decorator below generate", outcome.text)
        outcome = suites.run(case_with(body, below=[awaiting]))
        self.assertEqual(outcome.counts, {"passed": 1, "failed": 1})

    def test_a_patch_on_the_class_works_or_names_the_fix(self):
        body = lambda self, x: self.assertEqual(os.sep, "!")  # noqa: E731
        self.assertEqual(
            suites.run(mock.patch("os.sep", "!")(case_with(body))).counts, {"passed": 2}
        )
        outcome = suites.run(mock.patch("os.getcwd")(case_with(lambda self, getcwd, x: None)))
        self.assertEqual(outcome.counts, {"errors": 2})
        self.assertIn("Put it on the test method", outcome.text)

    def test_absl_parameters_above_give_the_product(self):
        seen = []
        body = lambda self, y, x: seen.append((x, y))  # noqa: E731
        suites.run(case_with(body, above=[parameterized.parameters("a", "b")]))
        self.assertCountEqual(seen, [(1, "a"), (1, "b"), (2, "a"), (2, "b")])

    def test_absl_parameters_below_name_the_fix(self):
        with self.assertRaisesRegex(TypeError, "put generate below it"):
            case_with(lambda self, y, x: None, below=[parameterized.parameters("a", "b")])


class MarkTest(absltest.TestCase):
    def test_marks_only_its_own_cases(self):
        matrix = (
            combine(x=1)
            + mark(combine(x=2), unittest.expectedFailure)
            + mark(combine(x=3), unittest.skip("slow"))
            + mark(combine(x=4), mock.patch("os.sep", 4))
            + combine(x=5)
        )
        body = lambda self, x, y: self.assertIn(x, (1, os.sep))  # noqa: E731
        outcome = suites.run(case_with(body, times(matrix, combine(y=0))))
        self.assertEqual(outcome.counts, {"passed": 2, "expected": 1, "skipped": 1, "failed": 1})


class ClassTest(parameterized.TestCase):
    def test_twice_on_a_method_gives_the_product(self):
        seen = []
        body = lambda self, x, y: seen.append((x, y))  # noqa: E731
        for between in ([], [passing_through]):
            outcome = suites.run(case_with(body, above=[*between, generate(combine(y=["a", "b"]))]))
            self.assertEqual(outcome.passed[1], "test_test_x_1_test_y_b")
        self.assertEqual(seen, [(1, "a"), (1, "b"), (2, "a"), (2, "b")] * 2)

    def test_a_key_on_both_levels_is_named(self):
        with self.assertRaisesRegex(ValueError, "overlap.*'x'"):
            generate(TWO)(case_with(lambda self, x: None))

    def test_on_a_class_it_multiplies_every_own_test(self):
        seen = []

        class Base(parameterized.TestCase):
            def test_inherited(self):
                seen.append("inherited")

        @generate(combine(mode="graph", y=["a", "b"]))
        class Case(Base):
            def test_plain(self, y):
                seen.append(("plain", y, runtime.executing_eagerly()))

            @generate(combine(x=1) + mark(combine(x=2), unittest.skip("no")))
            def test_generated(self, x, y):
                seen.append((x, y, runtime.executing_eagerly()))

            @parameterized.parameters([5])
            def test_positional(self, z, y):
                seen.append((z, y, runtime.executing_eagerly()))

            @parameterized.named_parameters({"testcase_name": "six", "z": 6})
            async def test_named(self, y, z):
                seen.append((z, y, runtime.executing_eagerly()))

        outcome = suites.run(Case)
        self.assertEqual(outcome.counts, {"passed": 9, "skipped": 2})
        self.assertIn("test_generated_test_x_1_test_mode_graph_y_a", outcome.passed)
        self.assertIn("test_named_six_test_mode_graph_y_b", outcome.passed)
        expected = [(first, y, False) for first in ("plain", 1, 5, 6) for y in "ab"]
        self.assertCountEqual(seen, ["inherited", *expected])

    def test_twice_on_a_class(self):
        @generate(combine(y=[1, 2]))
        @generate(TWO)
        class Case(parameterized.TestCase):
            def test(self, x, y):
                self.assertEqual(x, y)

        self.assertEqual(suites.run(Case).counts, {"passed": 2, "failed": 2})

    @parameterized.product(base=[unittest.TestCase, parameterized.TestCase], first=[True, False])
    def test_in_a_mixin_a_skipped_case_runs_no_set_up(self, base, first):
        set_ups = []

        class Mixin:
            @generate(combine(required_gpus=[0, 1]))
            def test(self):
                pass

        class Case(*((Mixin, base) if first else (base, Mixin))):
            def setUp(self):
                set_ups.append(self)

        self.assertEqual(suites.run(Case).counts, {"passed": 1, "skipped": 1})
        self.assertLen(set_ups, 1)

    def test_the_classs_own_run_still_runs(self):
        runs = []

        class Case(unittest.TestCase):
            def run(self, result=None):
                runs.append(self._testMethodName)
                return super().run(result)

            @generate(TWO)
            def test(self, x):
                pass

        self.assertEqual(suites.run(Case).passed, runs)
        self.assertLen(runs, 2)

    def test_in_a_class_made_by_type(self):
        test = generate(TWO)(lambda self, x: self.assertEqual(x, 1))
        outcome = suites.run(type("Case", (unittest.TestCase,), {"test": test}))
        self.assertEqual(outcome.counts, {"passed": 1, "failed": 1})

    def test_a_case_can_be_called_by_name(self):
        seen = []

        class Case(parameterized.TestCase):
            @generate(combine(x=1, mode="graph"))
            def test_a(self, x):
                seen.append((x, runtime.executing_eagerly()))

            @generate(combine(x=2))
            def test_b(self, x):
                self.test_a_test_mode_graph_x_1()
                seen.append((x, runtime.executing_eagerly()))

        self.assertEqual(suites.run(Case).counts, {"passed": 2})
        self.assertEqual(seen, [(1, False), (1, False), (2, True)])

    def test_a_case_never_replaces_another_test(self):
        with self.assertRaises((parameterized.DuplicateTestNameError, RuntimeError)) as caught:

            class Case(parameterized.TestCase):
                def test_test_x_1(self):
                    pass

                @generate(TWO)
                def test(self, x):
                    pass

        self.assertIn("test_test_x_1", str(caught.exception.__cause__ or caught.exception))


if __name__ == "__main__":
    absltest.main()
