"""`compare_with` and `record`, as a test uses them."""

import errno
import functools
import itertools
import json
import os
import random
import tempfile
import threading
import unittest
from unittest import mock

import numpy as np
from absl.testing import absltest, parameterized

from combinations import combine, compare_with, generate, mark, process_index, record
from combinations._compare import _references, _storage
from strategies import runtime
from strategies import strategy_combinations as fixtures
from tests import suites, user_runs


def run(body, matrix=None, reference=None, **options):
    """Runs `body` as a compared test. By default it has one case, whose reference is unlisted."""

    class Case(unittest.TestCase):
        @generate(matrix or combine(fused=True))
        @compare_with(**(reference or {"fused": False}))
        def test(self, strategy=None, **values):
            body(**values, **({"strategy": strategy} if strategy else {}))

    return suites.run(Case, **options)


class Base(parameterized.TestCase):
    def check(self, outcome, counts, words=""):
        self.assertEqual(outcome.counts, counts, outcome.text)
        self.assertRegex(outcome.text + ".", f"(?s){words}.")


class ReferenceTest(Base):
    def test_it_runs_once_for_the_cases_that_share_it_with_its_own_set_up(self):
        calls = []

        class Case(unittest.TestCase):
            def setUp(self):
                self.calls = []
                self.addCleanup(lambda: calls.append(self.calls))

            @compare_with(block=0)
            @generate(combine(block=[1, 2, 3], size=[4, 5]))
            def test(self, block, size):
                self.calls += [block, size]
                record("size", size)

        self.check(suites.run(Case), {"passed": 6})
        self.assertCountEqual(calls, map(list, itertools.product(range(4), [4, 5])))

    def test_a_test_need_not_take_the_strategy_that_replaces_a_topology(self):
        class Case(unittest.TestCase):
            @generate(combine(strategy=fixtures.topology(devices=2)))
            @compare_with(strategy=fixtures.one_device_strategy)
            def test(self):
                record("x", 1)

        self.check(suites.run(Case), {"passed": 1})

    def test_subclasses_and_parameters_have_references_of_their_own(self):
        class First(parameterized.TestCase):
            offset = 0

            @generate(combine(fused=True, number=[1, 1.0]))
            @compare_with(fused=False)
            def test(self, fused, number):
                record("x", [self.offset, type(number).__name__])

        class Second(First):
            offset = 1

        @generate(combine(fused=True))
        class Third(parameterized.TestCase):
            @parameterized.parameters(1, 2)
            @compare_with(fused=False)
            def test(self, size, fused):
                record("size", size)

        for each in (First, Second, Third):
            self.check(suites.run(each), {"passed": 2})

    def test_on_a_class_through_mark_and_twice(self):
        @compare_with(a=0)
        class Case(unittest.TestCase):
            @generate(mark(combine(a=1, b=[1, 2]), compare_with(b=1)))
            def test(self, a, b):
                record("b", b)

        self.check(suites.run(Case), {"passed": 1, "failed": 1}, "its reference, b=1")

    def test_the_reference_of_a_marked_row_needs_no_mark(self):
        marked = mark(combine(scale=[1.0, 2], size=[1, 2]), compare_with(scale=1))

        class Case(unittest.TestCase):
            @generate(combine(scale=[1, 3], size=1) + marked)
            def test(self, scale, size):
                record("x", float(scale))

        outcome = suites.run(Case)
        self.check(outcome, {"passed": 3, "failed": 2, "errors": 1}, "its reference, scale=1")
        self.assertIn("outside a compared case", outcome.text)

    def test_select_changes_no_verdict(self):
        matrix = combine(scale=[1, 2, 3])
        outcome = run(lambda scale: record("x", scale), matrix, {"scale": 1}, select="scale=2")
        self.assertLen(outcome.failures, 1)

    def test_the_cache_is_bounded(self):
        matrix, sizes = combine(fused=True, size=list(range(1, 9))), []

        def body(fused, size):
            sizes.append(len(_references.CACHE._references))
            record("x", np.ones(1000))

        for limit, value in (("MAX_REFERENCES", 3), ("MAX_IN_MEMORY", 30_000)):
            with mock.patch.object(_references, limit, value):
                self.check(run(body, matrix), {"passed": 8})
            self.assertEqual(sizes[-1], 3)

    def test_both_runs_get_the_same_seeds_and_later_tests_their_own(self):
        class Case(unittest.TestCase):
            def setUp(self):
                self.early = [random.random(), np.random.rand()]

            @generate(combine(strategy=[fixtures.topology(devices=2), fixtures.topology(2)]))
            @compare_with(strategy=fixtures.one_device_strategy)
            def test(self, strategy):
                draws = [*self.early, random.random(), np.random.rand()]
                if process_index() == 0:
                    record("draws", [draws, runtime.random_uniform([2])], ranks="merge")

        np.random.seed(5)
        self.check(suites.run(Case), {"passed": 2})
        self.assertEqual(np.random.rand(), np.random.RandomState(5).rand())

    def test_a_seed_that_set_up_gives_is_kept(self):
        class Case(unittest.TestCase):
            def setUp(self):
                np.random.seed(process_index())

            @generate(combine(strategy=fixtures.topology(2)))
            @compare_with(strategy=fixtures.one_device_strategy)
            def test(self, strategy):
                record("weights", np.random.rand(3))

        self.check(suites.run(Case), {"failed": 1}, "ranks disagree.*on rank 1")

    def test_the_reference_may_run_in_workers_and_record_much(self):
        def body(strategy, fused):
            ones = np.ones(1_500_000, np.float32)
            record("large", ones * process_index(), ranks="sum")
            record("last", np.append(ones, fused))

        outcome = run(body, combine(strategy=fixtures.topology(4), fused=[True, False]))
        self.check(outcome, {"passed": 1, "failed": 1}, r"ranks 0, 1, 2 and 3: element \[1500000\]")

    def test_an_async_test(self):
        calls = itertools.count()

        class Case(unittest.IsolatedAsyncioTestCase):
            @generate(combine(fused=True, repeats=[True, False]))
            @compare_with(fused=False)
            async def test(self, fused, repeats):
                record("x", fused if repeats else next(calls))

        self.check(suites.run(Case), {"failed": 2}, "second run of itself.*'x' differs")

    def test_modes_and_replicas(self):
        def body(strategy):
            count = strategy.num_replicas_in_sync
            strategy.run(lambda: record("inside", runtime.constant(6) / count, ranks="sum"))
            record("outside", strategy.run(lambda: runtime.constant(6) / count), ranks="sum")

        matrix = combine(strategy=fixtures.topology(devices=3), mode=["graph", "eager"])
        reference = {"strategy": fixtures.one_device_strategy, "mode": ["eager"]}
        self.check(run(body, matrix, reference), {"passed": 2})


class SeedsTest(Base):
    def on_three(self, body):
        matrix = combine(strategy=fixtures.topology(3))
        return run(body, matrix, {"strategy": fixtures.one_device_strategy})

    def test_weights_that_are_never_broadcast_fail_with_both_fixes(self):
        outcome = self.on_three(lambda strategy: record("weights", np.random.rand(3)))
        self.check(outcome, {"failed": 1}, "drew different random numbers.*broadcast.*one seed")

    def test_ranks_that_disagree_for_another_reason_are_not_told_of_seeds(self):
        outcome = self.on_three(lambda strategy: record("x", np.random.rand(3) + process_index()))
        self.check(outcome, {"failed": 1}, "ranks disagree")
        self.assertNotIn("random numbers", outcome.text)

    def test_each_rank_may_take_its_share_of_unseeded_data(self):
        def body(strategy):
            shares = np.split(np.random.rand(6), strategy.num_replicas_in_sync)
            record("rows", shares[process_index()], ranks="concat")

        self.check(self.on_three(body), {"passed": 1})

    def test_a_case_that_matches_only_the_second_time_fails(self):
        folder = self.enter_context(tempfile.TemporaryDirectory())

        class Case(unittest.TestCase):
            @generate(combine(strategy=fixtures.topology(2)))
            @compare_with(strategy=fixtures.one_device_strategy)
            def test(self, strategy):
                with open(os.path.join(folder, str(os.getpid())), "a") as file:
                    record("x", strategy.num_replicas_in_sync > 1 and not file.tell())
                    file.write(".")

        self.check(suites.run(Case), {"failed": 1}, "'x' differs")

    def test_a_reference_with_as_many_ranks_has_the_seed_of_each(self):
        def body(strategy, resume):
            state = np.random.RandomState(0) if resume == "rank 0's" else np.random
            record("x", state.rand(2), ranks="concat")

        matrix = combine(strategy=fixtures.topology(2), resume=["own", "rank 0's"])
        self.check(
            run(body, matrix, {"resume": None}), {"passed": 1, "failed": 1}, r"element \[2\]"
        )

    def test_distinct(self):
        def body(strategy):
            record("own", np.random.rand(4), ranks="distinct")
            record("paired", process_index() % 2, ranks="distinct")

        self.check(self.on_three(body), {"failed": 1}, "'paired' is the same on ranks 0 and 2")
        outcome = self.on_three(lambda strategy: record("x", np.random.rand(4), ranks="distinct"))
        self.check(outcome, {"passed": 1})


class FailureTest(Base):
    def test_a_later_value_that_is_further_off_is_shown_with_its_line(self):
        def body(fused):
            record("loss", 2.0 + 1e-4 * fused)
            record("gradients", np.arange(4.0) + fused)

        outcome = run(body)
        line = body.__code__.co_firstlineno + 2
        self.check(outcome, {"failed": 1}, f"'gradients' is further off.*_test.py:{line}")
        self.assertNotIn("atol", outcome.text)

    def test_a_full_disk_is_named(self):
        full = OSError(errno.ENOSPC, "No space left on device")
        with mock.patch.object(_storage._File, "append", side_effect=full):
            outcome = run(lambda fused: record("x", np.ones(10**6)))
        self.check(outcome, {"errors": 1}, "to the disk of .*No space left")
        self.assertNotIn("Mend the reference", outcome.text)

    def test_the_first_value_that_differs_is_named(self):
        def body(fused):
            for step in range(4):
                record("loss", 1.0 + (fused and step > 1))
            record("weights", fused)

        words = (
            "'loss #3' differs from its reference, fused=False.*up to 'loss #2'.*"
            "too: 'loss #4' and 'weights'"
        )
        self.check(run(body), {"failed": 1}, words)

    def test_a_reference_that_does_not_repeat_is_blamed_instead(self):
        calls = itertools.count()

        def body(block):
            record("noise", next(calls))

        outcome = run(body, combine(block=[1, 2, 3]), {"block": 0})
        self.check(
            outcome, {"failed": 3}, "does not agree with a second run of itself.*default_rng"
        )
        self.assertNotIn("differs from its reference", outcome.text)
        self.assertEqual(next(calls), 5)

    def test_a_second_run_that_cannot_set_up_hides_no_difference(self):
        lock = threading.Lock()

        class Case(unittest.TestCase):
            def setUp(self):
                self.assertTrue(lock.acquire(blocking=False))
                self.addCleanup(lock.release)

            @generate(combine(fused=True))
            @compare_with(fused=False)
            def test(self, fused):
                record("x", fused)

        self.check(suites.run(Case), {"failed": 1}, "'x' differs from its reference")

    @parameterized.named_parameters(
        ("nothing", lambda fused: None, "Nothing was recorded"),
        ("nothing_in_the_case", lambda fused: fused or record("x", 1), "Nothing was recorded"),
        ("empty", lambda fused: record("x", {"a": None, "b": []}), "'x' is empty"),
        ("one_side", lambda fused: record(f"x{fused}", 1), "'xTrue' was recorded once .* never"),
        ("uneven", lambda fused: [record("x", 1) for _ in range(1 + fused)], "twice .* once"),
        ("reference_fails", lambda fused: record("x", 1 / fused), "fails.*ZeroDivisionError"),
        ("nan_in_both", lambda fused: record("x", np.nan), "reference, fused=False, fails.*NaN"),
        ("overflow_in_both", lambda fused: record("x", np.inf), "'x' holds only infinities"),
        ("generator", lambda fused: record("x", iter([1])), r"list\(\) of a generator"),
        ("arguments_swapped", lambda fused: record(1, "x"), r"record\(name, value\)"),
        ("ranks", lambda fused: record("x", 1, ranks="all"), 'Give "same"'),
        ("rtol", lambda fused: record("x", 1, rtol=float("inf")), "Give a finite number"),
    )
    def test_no_pass_by_accident(self, body, words):
        outcome = run(body)
        self.assertFalse(outcome.wasSuccessful())
        self.assertRegex(outcome.text, f"(?s){words}")

    def test_a_case_that_is_its_own_reference_runs_once_and_is_still_checked(self):
        calls = []
        own = combine(fused=False)
        self.check(run(lambda fused: record("x", calls.append(1) or 1), own), {"passed": 1})
        self.assertLen(calls, 1)
        self.assertIn("Nothing was recorded", run(lambda fused: None, own).text)
        two = combine(fused=False, strategy=fixtures.topology(2))
        self.check(run(lambda **_: record("x", process_index()), two), {"failed": 1}, "disagree")

    def test_every_rank_must_record(self):
        def body(strategy):
            record("both", 1, ranks=" Mean ")
            if process_index() == 0:
                record("x", 1)

        matrix = combine(strategy=fixtures.topology(2))
        outcome = run(body, matrix, {"strategy": fixtures.one_device_strategy})
        self.check(outcome, {"failed": 1}, "once on rank 0, and never on rank 1")

    def test_a_reference_that_skips(self):
        def body(fused):
            if not fused:
                raise unittest.SkipTest("no slow path here")
            self.fail("The case ran.")

        self.check(run(body), {"skipped": 1}, "fused=False, skips: no slow path here")

    def test_bad_references(self):
        body = functools.partial(record, "x", 1)
        self.check(run(body, reference={"fuse": False}), {"errors": 1}, "Did you mean 'fused'")
        self.check(run(body, reference={"fused": [0, 1]}), {"errors": 1}, "a list of 2 values")
        self.assertRaisesRegex(TypeError, "names no reference", compare_with)

    def test_an_expected_failure_excuses_a_difference_but_no_misuse(self):
        class Case(unittest.TestCase):
            @unittest.expectedFailure
            @generate(combine(fused=True, records=[True, False]))
            @compare_with(fused=False)
            def test(self, fused, records):
                if records or not fused:
                    record("x", fused)

        outcome = suites.run(Case)
        self.assertLen(outcome.expectedFailures, 1, outcome.text)
        self.assertFalse(outcome.wasSuccessful())

    def test_a_test_that_would_not_be_compared_fails_though_it_records_nothing(self):
        def without_wraps(test):
            return lambda self, fused: test(self, fused)

        class Case(unittest.IsolatedAsyncioTestCase):
            @compare_with(fused=False)
            def test_not_generated(self, fused=True):
                pass

            @compare_with(fused=False)
            async def test_async(self):
                pass

            @generate(combine(fused=True))
            @without_wraps
            @compare_with(fused=False)
            def test_hidden_from_generate(self, fused):
                pass

        self.check(suites.run(Case), {"errors": 3}, r"test_async has compare_with.*Put generate")

    def test_generate_may_come_later_and_above_other_decorators(self):
        @generate(combine(fused=True))
        class Case(unittest.TestCase):
            @mock.patch("os.getcwd")
            @compare_with(fused=False)
            @mock.patch("os.getlogin")
            def test_same(self, getlogin, getcwd, fused):
                record("patched", [os.getlogin is getlogin, os.getcwd is getcwd])

            @compare_with(fused=False)
            async def test_different(self, fused):
                record("fused", fused)

        self.check(suites.run(Case), {"passed": 1, "failed": 1}, "'fused' differs")

    def test_a_record_that_nothing_would_check_is_refused(self):
        class Case(unittest.TestCase):
            @generate(combine(fused=True))
            def test_not_compared(self, fused):
                record("x", 1)

        self.check(suites.run(Case), {"errors": 1}, "outside a compared case.*compare_with")

        class Late(unittest.TestCase):
            def tearDown(self):
                record("late", 1)

            @generate(combine(fused=True))
            @compare_with(fused=False)
            def test(self, fused):
                record("x", 1)

        self.check(suites.run(Late), {"failed": 1}, "outside the test's body")

    def test_a_thread_may_record(self):
        def body(fused):
            thread = threading.Thread(target=record, args=("x", fused))
            thread.start()
            thread.join()

        self.check(run(body), {"failed": 1}, "'x' differs")


class PytestTest(absltest.TestCase):
    def test_functions_fixtures_and_the_report(self):
        source = """
            import hypothesis.strategies, numpy as np, pytest
            from combinations import combine, compare_with, generate, process_index, record
            from strategies.strategy_combinations import one_device_strategy, topology

            strategies = [one_device_strategy, topology(2), topology(devices=3)]
            on_all = generate(combine(strategy=strategies))
            against_one = compare_with(strategy=one_device_strategy)

            @pytest.fixture
            def features():
                return np.random.rand(3)

            @pytest.fixture
            def labels(tmp_path):
                return np.random.rand(3)

            @pytest.fixture(params=[1, 2])
            def scale(request):
                return request.param

            @pytest.fixture
            def seed_by_rank():
                np.random.seed(process_index())

            @pytest.mark.parametrize("offset", [0, 1])
            @on_all
            @against_one
            def test_right(strategy, features, labels, scale, offset):
                assert (features != labels).all()
                x = (features + labels + np.random.rand(3)) * scale + offset
                record("x", x, ranks="mean")

            @generate(combine(strategy=topology(2)))
            @against_one
            @hypothesis.settings(max_examples=5, deadline=None, database=None)
            @hypothesis.given(x=hypothesis.strategies.floats(0, 1))
            def test_examples(strategy, x):
                record("x", x)

            @against_one
            @generate(combine(strategy=[one_device_strategy, topology(devices=2)]))
            def test_unseeded(strategy):
                record("x", np.random.default_rng().random(3))

            @against_one
            @on_all
            def test_wrong(strategy, seed_by_rank):
                record("first", 1.0)
                record("weights", np.random.rand(3))
        """
        for runner in ("pytest", "xdist"):
            with self.subTest(runner), tempfile.TemporaryDirectory() as folder:
                path = os.path.join(folder, "report.json")
                env = {"COMBINATIONS_REPORT": path, "COMBINATIONS_BACKEND": "numpy"}
                env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
                plugins = ["-p", "combinations._pytest_plugin"]
                done = user_runs.run(source, runner, plugins, env)
                self.assertIn("2 failed, 16 passed", done.output)
                self.assertIn("6 were their own reference", done.output)
                self.assertRegex(done.output, "test_wrong: .*strategy=")
                self.assertNotRegex(done.output, "test_unseeded: .*strategy=")
                with open(path) as file:
                    cases = json.load(file)["tests"][-1]["cases"]
                self.assertEqual([case["own_reference"] for case in cases], [True, False, False])
                first, weights = cases[1]["compared"]
                self.assertEqual((first["name"], first["error"]), ("first", 0))
                self.assertGreater(weights["error"], weights["tolerance"])


if __name__ == "__main__":
    absltest.main()
