"""A suite that every framework must get through under a launcher, and what must come of it."""

import re

from tests import launches
from tests.launches import BAD

# `{header}` imports a framework, and defines `array` and `EARLY`, which is made at import.
_SUITE = """
import os, unittest
import numpy as np
from absl.testing import absltest
import combinations
from combinations import combine, generate, process_count, process_index
from strategies import strategy_combinations as fixtures
from strategies.strategy_combinations import topology
{header}
RANK, COUNT = process_index(), process_count()
LAST = RANK == COUNT - 1
on_all = generate(combine(strategy=topology(COUNT)))

def total(strategy, of_replica=lambda index: index + 1.0):
    values = strategy.experimental_distribute_values_from_function(
        lambda context: array(of_replica(context.replica_id_in_sync_group)) * EARLY
    )
    return float(strategy.reduce("SUM", values, axis=None))

class Case(unittest.TestCase):
    def check(self, strategy):
        replicas = strategy.num_replicas_in_sync
        self.assertEqual(os.environ["RANK"], str(RANK))
        self.assertEqual(total(strategy), replicas * (replicas + 1) / 2)

    @generate(combine(strategy=[topology(COUNT), topology(COUNT + 1), topology(1)]))
    def test_1_joins(self, strategy):
        self.assertEqual((process_index(), strategy.num_replicas_in_sync), (RANK, COUNT))
        self.check(strategy)

    @on_all
    def test_2_fails_beside_a_collective(self, strategy):
        self.check(strategy)
        self.assertFalse(LAST, "on purpose")
        self.check(strategy)

    @on_all
    def test_3_goes_on(self, strategy):
        self.check(strategy)

    @on_all
    def test_4_leaves_one_out(self, strategy):
        self.check(strategy)
        if not LAST:
            self.check(strategy)

    @generate(combine(strategy=topology(COUNT), bug=[False, True]))
    @combinations.compare_with(strategy=fixtures.one_device_strategy)
    def test_5_compared(self, strategy, bug):
        share = 1 if bug else strategy.num_replicas_in_sync
        combinations.record("total", total(strategy, lambda index: 12.0 / share))
{more}
if __name__ == "__main__":
    absltest.main()
"""


def check(test, launcher, runner, header, more="", expected=None, count=2):
    """Runs the suite, with `more` methods, and checks their `expected` verdicts too."""
    run = launches.run(
        _SUITE.format(header=header, more=more),
        launcher,
        runner,
        count=count,
        env={"COMBINATIONS_REQUIRE": "backend"},
    )
    last = f"rank {count - 1}"
    test.check(
        run,
        {
            f"test_1_joins_test_strategy_Topology{count}": ["passed"],
            f"test_1_joins_test_strategy_Topology{count + 1}": ["skipped", f"{count + 1} ranks"],
            "test_1_joins_test_strategy_Topology1": ["skipped", f"Needs 1 rank, and {launcher}"],
            "test_2": ["failed", f"{last}: AssertionError: .*on purpose"],
            "test_3": ["passed"],
            "test_4": [BAD, "Deadlock|left out", last],
            "test_5_compared_test_bug_False": ["passed"],
            "test_5_compared_test_bug_True": ["failed", "which is the number of replicas"],
            **(expected or {}),
        },
    )
    test.assertNotIn("On rank 0", run.case("test_2")[1])
    test.assertEqual(set(run.codes) - {None}, {1}, run.log)
    test.assertLen(re.findall("(?m)^combinations: ", run.log), 1)
    test.assertEqual(list(run.reports), [launches.REPORT])
    return run
