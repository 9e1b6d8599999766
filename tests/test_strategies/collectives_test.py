"""`test_util.collectives()` on NumPy, its table, and a backend that cannot see its calls."""

from unittest import mock

import numpy as np
from absl.testing import absltest

from combinations import backend
from strategies import _traffic, runtime, test_util
from strategies import strategy_combinations as fixtures
from tests import deadlocks
from tests.test_strategies import native


class CollectivesTest(absltest.TestCase):
    def test_each_run_of_a_traced_function_counts(self):
        def add(x):
            return runtime.get_replica_context().all_reduce("SUM", x)

        def body(self, strategy):
            def step():
                return strategy.gather(strategy.run(add, [values]), 0)

            values = strategy.experimental_distribute_values_from_function(lambda _: np.ones(3))
            traced = runtime.function(step)
            traced()
            with test_util.collectives() as calls:
                step(), traced()
            expected = [("all_reduce", 24, (0, 1, 2, 3)), ("all_gather", 24, (0, 1, 2, 3))]
            self.assertEqual([call[:3] for call in calls], expected * 2)
            self.assertEqual(calls[0].where, deadlocks.place(step))

        for fixture in (fixtures.topology(devices=4), fixtures.topology(2, 2)):
            outcome = native.run("numpy", fixture, body)
            self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

    def test_the_table_is_short(self):
        calls = _traffic.Calls([backend.CollectiveCall("all_gather", 4096, ("x",), "a.py:1")] * 3)
        self.assertEqual(
            str(calls).splitlines(),
            [
                "calls  op          bytes each  group  where",
                "3      all_gather  4,096       x      a.py:1",
                "3 in all, of 12,288 bytes",
            ],
        )
        calls += [backend.CollectiveCall("send", size, (0, 1), "a.py:2") for size in range(100)]
        self.assertEqual(str(calls).splitlines()[21], "and 81 more")

    def test_a_backend_that_cannot_see_them_raises(self):
        def body(self, strategy):
            kind, default = type(backend.current()), backend.Backend.watch_collectives
            with mock.patch.object(kind, "watch_collectives", default), test_util.collectives():
                self.fail("It gave a list.")

        outcome = native.run("numpy", fixtures.default_strategy, body)
        self.assertEqual(outcome.counts, {"skipped": 1}, outcome.text)
        self.assertIn("cannot see its collective calls", outcome.text)


if __name__ == "__main__":
    absltest.main()
