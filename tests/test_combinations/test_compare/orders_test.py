"""The orders that a watcher gives an extra run."""

import os
import unittest

from absl.testing import absltest

from combinations import combine, generate
from combinations._run import _case
from combinations._run._result import Orders
from combinations._run._state import STATE
from strategies import strategy_combinations as fixtures
from tests import suites

seen = []


class Asking(_case.Watcher):
    def before(self, run, execute):
        if not run.is_extra:
            self.extra = execute(run.case.row.values, orders=Orders("loud", is_isolated=True))

    def after(self, run, recorded):
        if not run.is_extra:
            seen.append((recorded, self.extra.recorded))


def note_process():
    STATE.running.recorded = os.getpid(), STATE.running.orders.for_watchers


class OrdersTest(absltest.TestCase):
    def test_they_reach_every_rank_and_isolated_workers_run_nothing_else(self):
        class Case(unittest.TestCase):
            @generate(combine(strategy=[fixtures.topology(), fixtures.topology(2)]) + combine(a=1))
            def test(self, **values):
                note_process()

        _case.watch(Case, Asking())
        with suites.fresh_pool():
            outcome = suites.run(Case)
        self.assertEqual(outcome.counts, {"passed": 3}, outcome.text)
        self.assertLen(seen, 3)
        for own, extra in seen:
            self.assertEqual([orders for _, orders in extra], ["loud"] * len(own))
            self.assertNoCommonElements(dict(own), dict(extra))


if __name__ == "__main__":
    absltest.main()
