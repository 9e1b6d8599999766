"""Other decorators must not keep a generated test from running, or change its values."""

import asyncio
import functools
import inspect
import unittest
import warnings

import hypothesis
from absl.testing import absltest, parameterized
from hypothesis import strategies as st

from combinations import combine, generate
from strategies import runtime
from tests import suites, user_runs
from tests.test_combinations.decorated import TWO, case_with, passing_through


def using(consume):
    """Returns a decorator that gives `consume` what the test returns."""

    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            consume(function(*args, **kwargs))

        return wrapper

    return decorate


def dropping_unwrapped(function):
    def wrapper(*args, **kwargs):
        function(*args, **kwargs)

    return wrapper


def dropping_async(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        function(*args, **kwargs)

    return wrapper


def running_if_async(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        result = function(*args, **kwargs)
        if inspect.iscoroutinefunction(function):
            asyncio.run(result)

    return wrapper


class AsObject:
    """A decorator written as a class. It returns nothing."""

    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.function = function

    def __get__(self, instance, owner=None):
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args, **kwargs):
        self.function(*args, **kwargs)


def lazy_tests():
    async def test_async(self, x):
        await asyncio.sleep(0)
        self.assertEqual(x, 1)

    def test_yielding(self, x):
        yield
        self.assertEqual(x, 1)

    async def test_both(self, x):
        yield
        self.assertEqual(x, 1)

    return {"async": test_async, "yielding": test_yielding, "both": test_both}


class DroppedResultTest(parameterized.TestCase):
    def check_refused(self, kind, below):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # "was never awaited"
            outcome = suites.run(case_with(lazy_tests()[kind], below=below))
        self.assertEqual(outcome.counts, {"errors": 2})
        self.assertIn("its checks did not run", outcome.text)

    @parameterized.product(
        kind=list(lazy_tests()),
        below=[
            [using(id)],
            [dropping_unwrapped],
            [dropping_async],
            [AsObject],
            [passing_through, using(id), unittest.expectedFailure],
        ],
    )
    def test_a_dropped_result_fails(self, kind, below):
        self.check_refused(kind, below)

    @parameterized.product(
        kind=["async", "yielding"], consume=[lambda x: x.close(), lambda x: x.send(None)]
    )
    def test_one_that_is_not_run_to_its_end_fails(self, kind, consume):
        self.check_refused(kind, [using(consume)])

    @parameterized.parameters(
        ("async", using(asyncio.run)), ("async", running_if_async), ("yielding", using(list))
    )
    def test_a_decorator_may_run_it(self, kind, decorator):
        outcome = suites.run(case_with(lazy_tests()[kind], below=[decorator]))
        self.assertEqual(outcome.counts, {"passed": 1, "failed": 1})


class SharedKeyTest(absltest.TestCase):
    def test_absl_above_generate_does_not_override_a_value(self):
        above = [parameterized.product(x=[1])]
        outcome = suites.run(case_with(lambda self, x: None, above=above))
        self.assertEqual(outcome.counts, {"errors": 2})
        self.assertIn("Keys need to not overlap", outcome.text)

    def test_nor_does_the_matrix_override_a_partialmethod(self):
        class Case(parameterized.TestCase):
            test = functools.partialmethod(lambda self, x: None, x=1)

        self.assertRaisesRegex(ValueError, "overlap.*'x'", generate(TWO), Case)


class OtherKindsOfMethodTest(absltest.TestCase):
    def test_each_is_expanded_or_is_no_test(self):
        seen = []

        @generate(combine(mode="graph", x=[1, 2]))
        class Case(parameterized.TestCase):
            def check(self, kind, x):
                seen.append((kind, x, runtime.executing_eagerly()))

            test_positional = functools.partialmethod(check, "positional")
            test_keyword = functools.partialmethod(check, kind="keyword")
            test_skipped = functools.partialmethod(unittest.skip("no")(check), "skipped")
            test_data = 2
            test_property = property(lambda self: 3)

            @AsObject
            def test_object(self, x):
                self.check("object", x)

        self.assertEqual(suites.run(Case).counts, {"passed": 6, "skipped": 2})
        kinds = ("positional", "keyword", "object")
        self.assertCountEqual(seen, [(kind, x, False) for kind in kinds for x in (1, 2)])

    def test_one_that_gets_no_self_is_refused(self):
        class Case(parameterized.TestCase):
            test = type("Unbound", (), {"__call__": lambda self: None})()

        self.assertRaisesRegex(TypeError, "not given self", generate(TWO), Case)


class HypothesisTest(absltest.TestCase):
    def test_given_above_generate_names_the_fix(self):
        with self.assertRaisesRegex(AttributeError, "Put that decorator below generate"):
            case_with(lambda self, x, n: None, above=[hypothesis.given(n=st.integers())])

    def test_settings_and_examples_above_generate_apply(self):
        seen = []
        only_explicit = hypothesis.settings(phases=[hypothesis.Phase.explicit], deadline=None)
        test_class = case_with(
            lambda self, x, n: seen.append((x, n)),
            below=[hypothesis.given(n=st.integers())],
            above=[hypothesis.example(n=77), only_explicit],
        )
        self.assertEqual(suites.run(test_class).counts, {"passed": 2})
        self.assertEqual(seen, [(1, 77), (2, 77)])

    def test_every_rank_draws_the_same_examples(self):
        source = """
            import time
            import numpy as np
            from absl.testing import absltest
            from hypothesis import given, settings, strategies as st
            from combinations import combine, generate, process_index
            from strategies import strategy_combinations

            THREE = combine(strategy=strategy_combinations.topology(processes=3))

            class Ranks(absltest.TestCase):
                @generate(THREE)
                @settings(deadline=20)
                @given(n=st.integers(-10**9, 10**9))
                def test_same(self, strategy, n):
                    if process_index() == 1:
                        import constants
                        time.sleep(0.03 if n % 20 == 0 else 0)
                    self.assertEqual(strategy.gather(np.array([n]), 0).tolist(), [n] * 3)

                @generate(THREE)
                @given(n=st.integers(0, 10**9))
                def test_one_fails(self, strategy, n):
                    self.assertEqual(strategy.gather(np.array([n]), 0).tolist(), [n] * 3, "apart")
                    self.assertFalse(process_index() == 2 and n > 1000, "too large")

            if __name__ == "__main__":
                absltest.main()
        """
        constants = f"NUMBERS = {[*range(5000, 5100)]}"
        done = user_runs.run(source, files={"constants.py": constants})
        self.assertIn("1 passed, 1 failed", done.output)
        self.assertIn("is not false : too large", done.output)
        self.assertNotRegex(done.output, "Lists differ|Flaky")


class ChildProcessTest(absltest.TestCase):
    def test_a_spawned_child_that_imports_the_test_is_silent(self):
        source = """
            import multiprocessing
            from combinations import combine, generate

            def load():
                pass

            @generate(combine(x=1))
            def test_loader(x, capfd):
                child = multiprocessing.get_context("spawn").Process(target=load)
                child.start()
                child.join()
                assert (child.exitcode, capfd.readouterr().err) == (0, "")
        """
        self.assertIn("1 passed", user_runs.run(source, "pytest").output)
        done = user_runs.run(source, env={"PYTEST_CURRENT_TEST": "another"})
        self.assertIn("only pytest will run its cases", done.output)


if __name__ == "__main__":
    absltest.main()
