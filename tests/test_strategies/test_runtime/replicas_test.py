import itertools
import operator
import threading
import time
import traceback
import unittest
from unittest import mock

import numpy as np
import pytest
from absl.testing import absltest, parameterized

from strategies import runtime
from strategies.runtime import _replicas
from strategies.runtime._execution import evaluate
from tests.test_strategies.test_runtime.modes import MODES, in_both_modes
from tests.test_strategies.test_runtime.replica_steps import DISAGREEMENTS, all_reduce, replica_id


def mirrored(count=2):
    return runtime.MirroredStrategy([f"/cpu:{index}" for index in range(count)])


class ReplicasTest(parameterized.TestCase):
    @in_both_modes
    def test_replicas_run_side_by_side(self):
        barrier = threading.Barrier(3, timeout=30)
        places = mirrored(3).run(barrier.wait)
        self.assertCountEqual(places.values, [0, 1, 2])

    @in_both_modes
    def test_the_replicas_results_are_not_true_by_default(self):
        results = mirrored().run(lambda: runtime.constant(False))
        self.assertRaisesRegex(TypeError, "experimental_local_results", self.assertTrue, results)

    def test_the_replicas_results_are_not_compared_as_one_value(self):
        results = mirrored().run(lambda: runtime.constant(0))
        others = [0, 0.0, "", [0, 0], np.int32(0), np.zeros(2), runtime.constant(0)]
        for other in [*others, runtime.PerReplica([0, 0])]:
            for pair in [(results, other), (other, results)]:
                with self.subTest(pair=repr(pair)):
                    self.assertRaisesRegex(TypeError, "each replica", self.assertNotEqual, *pair)
                    self.assertRaisesRegex(TypeError, "each replica", operator.eq, *pair)
        self.assertEqual(results, results)
        self.assertEqual(results, mock.ANY)
        self.assertNotEqual(results, None)
        self.assertIn(results, {results})

    @parameterized.parameters(
        (unittest.SkipTest, 0.8), (pytest.skip.Exception, 0), (pytest.xfail.Exception, 0)
    )
    def test_a_skip_hides_no_failure_of_another_replica(self, skip, delay):
        def step():
            if replica_id() == 0:
                raise skip("not here")
            time.sleep(delay)
            raise KeyError("the fault")

        with self.assertRaises(BaseException) as caught:
            mirrored(3).run(step)
        self.assertIsInstance(caught.exception, KeyError)

    @mock.patch.object(_replicas, "_BLOCKED_SECONDS_AFTER_SKIP", 0.1)
    def test_a_skip_stops_the_replicas_that_wait_for_it(self):
        never = threading.Event()
        self.addCleanup(never.set)
        steps = [lambda: self.skipTest("not here"), lambda: all_reduce(1), never.wait]
        with self.assertRaisesRegex(unittest.SkipTest, "not here"):
            mirrored(3).run(lambda: steps[replica_id()]())

    def test_a_billion_devices_are_refused(self):
        with self.assertRaisesRegex(ValueError, "at most 16,384 devices.*num_cores"):
            runtime.TPUStrategyV2(num_cores=10**9)
        with self.assertRaisesRegex(ValueError, "at most 16,384 devices"):
            runtime.MirroredStrategy(f"/cpu:{index}" for index in itertools.count())

    @in_both_modes
    def test_sums_are_in_replica_order(self):
        terms = np.float32([1e8, 1, -1e8, 1])  # Any other grouping gives 0 or 2.
        totals = mirrored(4).run(lambda: all_reduce(terms[replica_id()]))
        self.assertEqual(evaluate(totals.values), (1, 1, 1, 1))

    @in_both_modes
    def test_a_python_number_counts_once_for_each_replica(self):
        strategy = mirrored()
        self.assertEqual(evaluate(strategy.reduce("SUM", strategy.run(lambda: 1), axis=None)), 2)

    @parameterized.product(kind=list(DISAGREEMENTS), mode=list(MODES))
    def test_a_disagreement_shows_each_call(self, kind, mode):
        other, shown = DISAGREEMENTS[kind]
        strategy, threads = mirrored(), threading.active_count()
        with MODES[mode]():
            with self.assertRaises(runtime.InvalidArgumentError) as caught:
                strategy.run(lambda: other() if replica_id() else all_reduce(np.ones(2)))
            self.assertEqual(evaluate(strategy.run(all_reduce, (1,)).values), (2, 2))
        expected = f"replica 0: all_reduce(SUM) of float64[2]\n  replica 1: {shown}\n"
        self.assertIn(expected, str(caught.exception))
        self.assertLessEqual(threading.active_count(), threads)

    @in_both_modes
    def test_shapes_that_show_only_at_run_time_are_checked_then(self):
        x = runtime.constant([0, 1, 2])
        with self.assertRaisesRegex(runtime.InvalidArgumentError, r"int32\[2\]\n.*int32\[1\]"):
            evaluate(mirrored().run(lambda: all_reduce(x[x > replica_id()])))

    def test_an_exception_keeps_its_traceback(self):
        def faulty_step():
            return {}["missing"] if replica_id() else all_reduce(1)

        try:
            mirrored().run(faulty_step)
        except KeyError as error:
            self.assertEqual(traceback.extract_tb(error.__traceback__)[-1].name, "faulty_step")
        else:
            self.fail("The replica's error was lost.")

    def test_an_exception_arrives_while_another_replica_is_stuck(self):
        release = threading.Event()
        self.addCleanup(release.set)
        with self.assertRaises(ZeroDivisionError):
            mirrored().run(lambda: 1 / 0 if replica_id() else release.wait())

    def test_an_exception_in_a_merge_call_reaches_the_caller(self):
        with self.assertRaises(ZeroDivisionError):
            mirrored().run(lambda: runtime.get_replica_context().merge_call(lambda _: 1 / 0))

    @in_both_modes
    def test_a_function_is_traced_once_for_each_replica(self):
        traced, strategy = [], mirrored()

        @runtime.function
        def step(x):
            traced.append(replica_id())
            return all_reduce(x)

        for x in (1, 2):
            self.assertEqual(evaluate(strategy.run(step, (np.int32(x),)).values), (2 * x, 2 * x))
        self.assertCountEqual(traced, [0, 1])

    def test_replicas_cannot_meet_inside_an_inner_function(self):
        inner = runtime.function(all_reduce)
        with self.assertRaisesRegex(RuntimeError, r"Pass the function itself to run\(\)"):
            mirrored().run(lambda: inner(1.0))

    def test_plain_arguments_arrive_as_they_are(self):
        seen = []
        mirrored().run(lambda log: log.append(replica_id()), args=(seen,))
        self.assertCountEqual(seen, [0, 1])

    def test_bad_arguments_name_the_fix(self):
        three = mirrored(3).run(replica_id)
        for error, text, call in [
            (ValueError, "for 3 replicas", lambda: mirrored().run(abs, (three,))),
            (TypeError, "reduce", lambda: np.asarray(three)),
            (TypeError, r"Write \['/cpu:0'\]", lambda: runtime.MirroredStrategy("/cpu:0")),
            (ValueError, "duplicates", lambda: runtime.MirroredStrategy(["cpu:0", "/CPU:0"])),
            (runtime.InvalidArgumentError, "Cast", lambda: mirrored().run(all_reduce, (True,))),
            (runtime.InvalidArgumentError, "axis 0", lambda: mirrored(3).gather(three, 0)),
        ]:
            with self.subTest(text), self.assertRaisesRegex(error, text):
                call()

    @parameterized.parameters("OneDevice", "Mirrored", "CentralStorage", "TPU")
    def test_v1_and_v2_classes_are_siblings(self, kind):
        v2, v1 = getattr(runtime, f"{kind}Strategy"), getattr(runtime, f"{kind}StrategyV1")
        self.assertFalse(issubclass(v1, v2) or issubclass(v2, v1))
        self.assertTrue(issubclass(v1, runtime.Strategy) and issubclass(v2, runtime.Strategy))


if __name__ == "__main__":
    absltest.main()
