"""Ranks take turns, in an order that a rerun repeats, and `explore` tries several."""

import re
import unittest

from absl.testing import absltest, parameterized

import combinations
from strategies.strategy_combinations import topology
from tests import suites, user_runs

RACE = """
import pathlib, time
from absl.testing import absltest, parameterized
from combinations import combine, compare_with, generate, process_index, record, shared_tempdir
from strategies.strategy_combinations import topology

def is_saved(strategy):
    path = pathlib.Path(shared_tempdir(), "checkpoint")
    strategy.reduce("SUM", 1.0, axis=None)
    time.sleep(0.05) if process_index() else path.touch()
    return path.exists()

class T(parameterized.TestCase):
    @generate(combine(strategy=topology(2)))
    def test_race(self, strategy):
        self.assertTrue(is_saved(strategy))

    @generate(combine(strategy=topology(2)))
    @compare_with(strategy=topology(1))
    def test_compared(self, strategy):
        record("saved", float(is_saved(strategy)), ranks="mean")

    @generate(combine(strategy=topology(2)))
    def test_sound(self, strategy):
        is_saved(strategy)

if __name__ == "__main__":
    absltest.main()
"""


class TurnsTest(parameterized.TestCase):
    @parameterized.parameters((2, 0), (3, 1))
    def test_the_seed_picks_the_order(self, seed, code):
        done = user_runs.run(RACE, env={"COMBINATIONS_SEED": str(seed)})
        self.assertEqual(done.code, code, done.output)
        self.assertIn("1 passed, 2 failed" if code else "3 passed", done.output)
        self.assertEqual("take turns: rank 1 runs before rank 0" in done.output, bool(code))

    @parameterized.parameters("absltest", "pytest")
    def test_explore_names_the_order_and_counts_a_case_once(self, runner):
        done = user_runs.run(RACE, runner, env={"COMBINATIONS_EXPLORE": "2"})
        self.assertIn("3 cases: 1 passed, 2 failed", done.output)
        self.assertIn("!+", done.output)
        words = "It fails when rank 1 runs before rank 0; passes otherwise."
        self.assertGreaterEqual(done.output.count(words), 2, done.output)
        self.assertRegex(done.output, r"COMBINATIONS_EXPLORE=2 .*COMBINATIONS_SEED=[\d:]+ ")

    def test_an_expected_failure_in_one_order_does_not_excuse_an_error_in_another(self):
        source = f"""{RACE}
import pytest

@pytest.mark.xfail(raises=KeyError)
@generate(combine(strategy=topology(2)))
def test_marked(strategy):
    raise KeyError if strategy.reduce("SUM", 0.0 + is_saved(strategy), axis=None) == 2 else OSError
"""
        done = user_runs.run(source, "pytest", ["-k", "marked"], {"COMBINATIONS_EXPLORE": "2"})
        self.assertIn("1 failed", done.output)

    def test_a_test_that_asks_for_tmp_path_takes_turns(self):
        source = f"""{RACE}
@generate(combine(strategy=topology(2)))
def test_tmp_path(tmp_path):
    time.sleep(0.05) if process_index() else (tmp_path / "checkpoint").touch()
    assert (tmp_path / "checkpoint").exists()
"""
        for seed, code in ((2, 0), (3, 1)):
            done = user_runs.run(source, "pytest", ["-k", "tmp"], {"COMBINATIONS_SEED": str(seed)})
            self.assertEqual(done.code, code, done.output)

    def test_ranks_have_two_hash_seeds_which_a_rerun_repeats(self):
        class Case(unittest.TestCase):
            @combinations.generate(combinations.combine(strategy=topology(2)))
            def test(self):
                self.fail(f"hash {hash('a')}")

        first = suites.run(Case).text
        hashes = set(re.findall(r"hash -?\d+", first))
        self.assertLen(hashes, 2)
        again = suites.run(Case, seed=re.search(r"SEED=([\d:]+)", first)[1]).text
        self.assertEqual(set(re.findall(r"hash -?\d+", again)), hashes)

    def test_nodes_that_do_not_divide_are_an_error(self):
        with self.assertRaisesRegex(ValueError, r"is 3, .* 2 nodes.*topology\(4, nodes=2\)"):
            topology(3, nodes=2)


if __name__ == "__main__":
    absltest.main()
