"""The explanation names the fewest values, and does not guess."""

import itertools
import random

from absl.testing import absltest, parameterized

from combinations import cover, sample
from combinations._report import _causes, _explanation
from tests.test_combinations.test_report.records import case, cases, product

KERNEL = product(dtype=["f16", "f32", "f64"], fused=[False, True], rank=[1, 2, 3, 4], pad="abc")


def explain(own):
    return _explanation.explain(own).line


class WordsTest(parameterized.TestCase):
    @parameterized.parameters(
        (lambda **_: False, ""),
        (lambda **_: True, "72 cases failed and none passed, so no value stands out"),
        (lambda rank, **_: rank == 3, "all 18 failures have rank=3"),
        (
            lambda dtype, fused, **_: dtype == "f16" and fused,
            "all 12 failures have dtype=f16, fused=True",
        ),
        (
            lambda rank, fused, **_: rank > 2 and fused,
            "all 18 failures have fused=True, rank=3 or 4",
        ),
        (
            lambda dtype, fused, rank, pad: (dtype == "f16" and fused) or rank == 4,
            "27 failures in 2 groups: 18 have rank=4; 12 have dtype=f16, fused=True",
        ),
        (
            lambda **row: row == KERNEL[5],
            "the only failure has dtype=f16, fused=False, rank=2, pad=c",
        ),
        (
            lambda **row: row == KERNEL[5] or row["dtype"] == "f64",
            "25 failures in 2 groups: 24 have dtype=f64; "
            "1 has dtype=f16, fused=False, rank=2, pad=c",
        ),
        (
            lambda **row: KERNEL.index(row) % 7 == 0,
            "no small set of values explains its 11 failures",
        ),
        (
            lambda **row: KERNEL.index(row) % 7 == 0 or row["dtype"] == "f64",
            "24 of 31 failures have dtype=f64; no small set of values explains the rest",
        ),
    )
    def test_a_full_product(self, fails, line):
        self.assertEqual(explain(cases(KERNEL, fails)), line)

    def test_keys_that_vary_together_cannot_be_told_apart(self):
        rows = [{"device": d, "replicas": r, "x": x} for d, r in ("c1", "g2") for x in range(3)]
        self.assertEqual(
            explain(cases(rows, lambda device, **_: device == "g")),
            "2 explanations fit its 3 failures equally, and these cases cannot tell them apart: "
            "(device=g); (replicas=2)",
        )

    @parameterized.parameters((4, 3), (13, 3), (100, 2))
    def test_one_failure_in_a_sparse_matrix_is_not_guessed_at(self, keys, values):
        rows = cover({f"k{number}": list(range(values)) for number in range(keys)})
        line = explain(cases(rows, lambda **row: row == rows[3]))
        self.assertRegex(line, r"^\d+( or more)? explanations fit its failure equally")
        count = int(line.split()[0])
        self.assertEqual(line.count("("), count if count <= 3 else 0, line)

    def test_two_causes_among_fifty_keys(self):
        rows = sample({f"k{number}": [0, 1, 2] for number in range(50)}, count=300)
        line = explain(cases(rows, lambda k1, k2, k7, k9, **_: k1 == k2 == 0 or k7 == k9 == 1))
        self.assertStartsWith(line.partition(" ")[2], "failures in 2 groups")
        self.assertIn("have k1=0, k2=0", line)
        self.assertIn("have k7=1, k9=1", line)

    def test_the_same_values_pass_and_fail(self):
        both = [case({"x": 1}), case({"x": 1}, "failed"), case({"x": 2})]
        flaky = "flaky, 1 of 2 runs failed (x=1)"
        self.assertEqual(explain(both), flaky)
        both += [case({"x": 3}, "failed")] * 2
        self.assertEqual(explain(both), f"{flaky}; of the rest, both failures have x=3")

    def test_two_rows_that_only_look_alike_are_not_flaky(self):
        self.assertNotIn("flaky", explain([case({"x": 1}), case({"x": 1}, "failed", position=1)]))

    def test_parity_has_no_explanation(self):
        rows = product(a=[0, 1], b=[0, 1], c=[0, 1])
        self.assertStartsWith(explain(cases(rows, lambda a, b, c: a ^ b ^ c)), "no small set")

    def test_skips_and_expected_failures_are_no_evidence(self):
        outcomes = {"11": "error", "12": "skipped", "13": "expected_failure", "21": "passed"}
        mixed = [case(dict(zip("ab", key, strict=True)), each) for key, each in outcomes.items()]
        self.assertEqual(explain(mixed), "the only failure has a=1")

    def test_no_value_is_blamed_for_a_bad_reference(self):
        mixed = [case({"x": 1}), case({"x": 2}, "failed", error="BadReferenceError")]
        blameless = "1 failed for a bad reference run, for which no value is to blame"
        self.assertEqual(explain(mixed), blameless)
        mixed.append(case({"x": 3}, "failed", error="KeyError at a.py:1"))
        self.assertEqual(explain(mixed), f"{blameless}; of the rest, the only failure has x=3")

    def test_an_absent_key(self):
        rows = [{"x": x, **more} for x in (1, 2) for more in ({}, {"y": 1}, {"y": 2})]
        line = explain(cases(rows, lambda **row: "y" not in row))
        self.assertEqual(line, "both failures have no y")

    def test_a_long_run_of_values_in_a_large_matrix(self):
        rows = product(size=range(1000), fused=[False, True], x=range(10))
        self.assertEqual(
            explain(cases(rows, lambda size, fused, x: size >= 500 and fused)),
            "all 5,000 failures have size=500 or 501 or 502 or 503 or 504 or 505 or 506 or 507 or "
            "492 more, fused=True",
        )

    def test_noise_in_a_large_matrix_ends_with_no_answer(self):
        chance = random.Random(0)
        rows = product(**{key: range(3) for key in "abcdefgh"})
        self.assertStartsWith(explain(cases(rows, lambda **_: chance.random() < 0.4)), "no small")


def by_brute_force(failures, passes):
    """Returns every cheapest explanation."""

    def has(row, cause):
        return cause <= row.items()

    candidates = {
        frozenset(values)
        for row in failures
        for size in range(1, len(row) + 1)
        for values in itertools.combinations(row.items(), size)
        if not any(has(each, set(values)) for each in passes)
    }
    covers = [
        frozenset(chosen)
        for count in range(1, len(failures) + 1)
        for chosen in itertools.combinations(candidates, count)
        if all(any(has(row, cause) for cause in chosen) for row in failures)
    ]
    least = min(sum(map(len, each)) for each in covers)
    return {each for each in covers if sum(map(len, each)) == least}


class SearchTest(absltest.TestCase):
    def test_it_agrees_with_brute_force(self):
        chance = random.Random(1)
        for _ in range(150):
            rows = chance.sample(product(a="xyz", b="xy", c="xyz", d="xy"), chance.randint(4, 20))
            count = chance.randint(1, 3)
            expected = by_brute_force(rows[:count], rows[count:])
            found = _causes.Search(rows[:count], rows[count:]).cheapest()
            self.assertContainsSubset(found, expected, rows)
            self.assertLen(found, min(len(expected), _causes.MAX_EXPLANATIONS), rows)


if __name__ == "__main__":
    absltest.main()
