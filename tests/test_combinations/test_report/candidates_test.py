"""The candidate causes are those that a search of every set of values finds."""

import itertools
import random

from absl.testing import absltest

from combinations._report import _candidates
from tests.test_combinations.test_report.records import case, cases, product


class CandidatesTest(absltest.TestCase):
    def test_against_every_set_of_values(self):
        everything = product(a=range(3), b=range(3), c=range(2), d=range(2))
        for seed in range(40):
            chance = random.Random(seed)
            rows = chance.sample(everything, chance.randint(4, 30))
            own = cases(rows, lambda chance=chance, **_: chance.random() < 0.2)
            failures = [set(each.values.items()) for each in own if each.events]
            passes = [set(each.values.items()) for each in own if not each.events]
            expected = {}
            for size in range(1, 5):
                for values in {
                    frozenset(c) for f in failures for c in itertools.combinations(f, size)
                }:
                    if not any(values <= p for p in passes) and not any(
                        e < values for e in expected
                    ):
                        expected[values] = sum(values <= each for each in failures)
                if size >= 2 and all(any(e <= each for e in expected) for each in failures):
                    break
            found, is_all = _candidates.find(own)
            self.assertTrue(is_all)
            self.assertEqual({frozenset(values): count for values, count in found}, expected)
            self.assertEqual([c.failures for c in found], sorted(expected.values(), reverse=True))

    def test_a_missing_key_can_be_one_and_a_skip_is_no_evidence(self):
        own = [case({"a": 1}, "error"), case({"a": 1, "b": 1}), case({"a": 1}, "skipped")]
        self.assertEqual(_candidates.find(own), ([((("b", None),), 1)], True))

    def test_no_value_is_blamed_for_a_bad_reference(self):
        own = [case({"a": 1}, "failed", error="BadReferenceError"), case({"a": 2})]
        self.assertEqual(_candidates.find(own), ([], True))

    def test_a_long_search_says_that_it_stopped(self):
        rows = [{f"k{n}": (n >> bit) % 2 for n in range(2000)} for bit in range(11)]
        self.assertFalse(_candidates.find(cases(rows, lambda k1, **_: k1))[1])


if __name__ == "__main__":
    absltest.main()
