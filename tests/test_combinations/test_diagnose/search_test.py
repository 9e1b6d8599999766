"""The search finds planted causes exactly, in few runs, and never states what a run contradicts."""

import itertools
import random

from absl.testing import absltest, parameterized

from combinations import combine, cover, sample, times
from combinations._diagnose import _search
from combinations._diagnose._evidence import Trial
from combinations._matrix import _algebra
from combinations._matrix._space import ListedRow, Space
from tests.test_combinations.test_diagnose import models

PASSED, FAILED, SKIPPED = Trial("passed"), Trial("failed"), Trial("skipped")
AXES = {key: list("012") for key in "abcdef"}


def has(row, values):
    return values.items() <= row.items()


def failing_with(*causes):
    return lambda row: FAILED if any(has(row, cause) for cause in causes) else PASSED


def diagnose(rows, test, ran=None, budget=200):
    """Returns the diagnosis, and the rows of its extra runs."""
    extra = []

    def run(row):
        if len(extra) == budget:
            raise _search.OutOfBudgetError("no more")
        extra.append(row)
        return test(row)

    space = Space(ListedRow(row, _algebra.origins_of(row)) for row in rows)
    return _search.diagnose(space, [(row, test(row)) for row in ran or rows], run), extra


def exact(found):
    return [cause.values for cause in found.causes if cause.is_exact]


class RecordTest(parameterized.TestCase):
    @parameterized.parameters(("Tomcat", 66), ("JFlex", 23), ("HSQLDB", 115), ("GCC", 80))
    def test_models_of_real_faults(self, name, most_cases):
        for seed in range(3):
            listed, extra, is_exact = models.REAL_FAULTS[name].diagnose(seed)
            self.assertTrue(is_exact, seed)
            self.assertLessEqual(listed + extra, most_cases, seed)

    @parameterized.parameters((2, [1]), (2, [2]), (2, [2, 2, 2, 2]), (3, [3]), (3, [2, 2, 3, 3]))
    def test_random_causes_within_the_strength(self, strength, cause_sizes):
        chance = random.Random(0)
        for _ in range(5):
            model = models.random_model(chance, 6, strength, cause_sizes)
            self.assertTrue(model.diagnose()[2], model)

    def test_four_causes_that_differ_in_one_value_are_not_taken_for_one(self):
        model = models.Model([2] * 10, 3, [{1: 0, 2: 1, key: 0} for key in (3, 5, 7, 9)])
        for seed in range(4):
            self.assertTrue(model.diagnose(seed)[2], seed)


class CausesTest(parameterized.TestCase):
    def test_a_cause_of_more_values_than_the_strength(self):
        rows = cover(AXES)
        for size in range(3, 7):
            cause = dict(itertools.islice(rows[size].items(), size))
            self.assertEqual(exact(diagnose(rows, failing_with(cause))[0]), [cause])

    def test_a_cause_that_another_had_masked(self):
        rows = cover(AXES)
        pairs = [dict(pair) for pair in itertools.combinations(rows[0].items(), 2)]
        rare = [pair for pair in pairs if sum(has(row, pair) for row in rows) == 1]
        causes = [rare[0], rare[-1]]
        self.assertCountEqual(exact(diagnose(rows, failing_with(*causes))[0]), causes)

    def test_a_test_that_always_fails_has_the_empty_cause(self):
        self.assertEqual(exact(diagnose(cover(AXES), failing_with({}))[0]), [{}])

    def test_no_run_contradicts_what_is_stated_of_an_erratic_test(self):
        for seed in range(4):

            def erratic(row, seed=seed):
                return FAILED if random.Random(f"{seed}{dict(row)}").random() < 0.3 else PASSED

            rows = cover(AXES)
            found, extra = diagnose(rows, lambda row: erratic(dict(sorted(row.items()))), budget=60)
            self.assertNotEmpty(found.causes)
            for cause, row in itertools.product(found.causes, [*rows, *extra]):
                self.assertFalse(has(row, cause.values) and erratic(row) == PASSED, cause)

    @parameterized.named_parameters(
        ("disjoint", [{"a": "0"}, {"b": "1", "c": "2"}]),
        ("inside_another", [{"a": "0", "b": "1"}, {"a": "0"}]),
        ("sharing_out_a_key", [{"a": "0", "b": b} for b in "012"]),
    )
    def test_errors_are_told_apart(self, causes):
        def test(row):
            errors = (Trial("failed", str(cause)) for cause in causes if has(row, cause))
            return next(errors, PASSED)

        for seed in range(4):
            found, _ = diagnose(cover(AXES, seed=seed), test)
            self.assertCountEqual(exact(found), causes, seed)
            self.assertTrue(all(each.error == str(each.values) for each in found.causes))

    def test_errors_with_no_pattern_each_get_a_cause_or_are_left_open(self):
        verdicts = [PASSED, SKIPPED, *(Trial("failed", error) for error in "xyz")]
        for seed in range(10):
            chance, axes = random.Random(seed), {key: ["0", "1"] for key in "abcd"}
            table = {frozenset(row.items()): chance.choice(verdicts) for row in combine(**axes)}
            rows = cover(axes)
            found, extra = diagnose(rows, lambda row, table=table: table[frozenset(row.items())])
            for row in [] if found.stopped else [*rows, *extra]:
                errors = [cause.error for cause in found.causes if has(row, cause.values)]
                verdict = table[frozenset(row.items())]
                if verdict.error:
                    self.assertIn(verdict.error, errors, seed)
                elif verdict == PASSED:
                    self.assertEmpty(errors, seed)

    def test_the_lack_of_a_key_is_named_only_as_a_last_resort(self):
        rows = combine(x=["1", "2"], y=[_search.ABSENT, "1"])
        found, _ = diagnose(rows, failing_with({"y": _search.ABSENT}))
        self.assertEqual(exact(found), [{"y": _search.ABSENT}])
        found, _ = diagnose([rows[0], rows[3]], failing_with({"x": "1"}))
        self.assertEqual(exact(found), [{"x": "1"}])


class MatrixTest(parameterized.TestCase):
    def test_it_stays_within_where(self):
        chance = random.Random(0)
        for seed in range(6):
            rows = cover(AXES, where=[lambda a, b: a != b, lambda b, c: b <= c], seed=seed)
            cause = {key: chance.choice(rows)[key] for key in (chance.choice("abc"), "e")}
            found, extra = diagnose(rows, failing_with(cause))
            self.assertEqual(exact(found), [cause])
            self.assertTrue(all(row["a"] != row["b"] <= row["c"] for row in extra))

    @parameterized.named_parameters(
        ("sample", sample(AXES, count=8)),
        ("combine", combine(**AXES)),
        ("times", times(cover({k: AXES[k] for k in "abcd"}), combine(e=["0", "1"], f="0"))),
    )
    def test_other_matrices_and_a_run_of_one_case(self, rows):
        cause = {key: rows[5][key] for key in "be"}
        for ran in (rows, [rows[5]]):
            self.assertEqual(exact(diagnose(rows, failing_with(cause), ran)[0]), [cause])

    def test_a_list_gets_no_new_row_and_equal_causes_are_not_picked_from(self):
        rows = [{"device": d, "replicas": r, "x": x} for d, r in ("c1", "g2") for x in "01"]
        found, extra = diagnose(rows, failing_with({"device": "g"}))
        self.assertTrue(all(row in rows for row in extra))
        (cause,) = found.causes
        self.assertFalse(cause.is_exact)
        self.assertCountEqual([cause.values, *cause.ties], [{"device": "g"}, {"replicas": "2"}])

    def test_it_learns_to_keep_away_from_skips(self):
        cause = {"a": "1", "b": "1"}

        def test(row):
            return SKIPPED if has(row, {"c": "0", "d": "2"}) else failing_with(cause)(row)

        for seed in range(4):
            rows = cover(AXES, strength=3, seed=seed)
            found, extra = diagnose(rows, test)
            self.assertEqual(exact(found), [cause])
            self.assertLess(sum(test(row) == SKIPPED for row in extra), 3)


class LimitsTest(parameterized.TestCase):
    def test_a_failure_is_rerun_first(self):
        rows = cover(AXES)
        verdicts = iter([FAILED])
        found, extra = diagnose(rows, lambda row: next(verdicts, PASSED))
        self.assertEqual((extra, found.causes), ([rows[0]], ()))
        self.assertEqual(found.flake, _search.Flake(rows[0], FAILED, PASSED))

    @parameterized.parameters(0.2, 0.5, 0.8)
    def test_failures_by_chance_are_called_flaky(self, rate):
        chance, rows = random.Random(0), cover(AXES)
        for _ in range(10):
            found, _ = diagnose(rows, lambda row: FAILED if chance.random() < rate else PASSED)
            self.assertEmpty(exact(found))

    def test_a_test_that_can_no_longer_pass_is_called_flaky(self):
        rows, calls = cover(AXES), itertools.count()
        found, extra = diagnose(rows, lambda row: PASSED if next(calls) < 5 else FAILED)
        self.assertEqual((found.flake.first, found.flake.then), (PASSED, FAILED))
        self.assertLess(len(extra), 12)

    def test_it_says_what_is_open_when_the_budget_runs_out(self):
        causes = [{"a": "0", "b": "0"}, {"c": "1", "d": "1"}, {"e": "2", "f": "0"}]
        rows = cover(AXES)
        needed = diagnose(rows, failing_with(*causes))[0].extra_runs
        for budget in range(0, needed, 3):
            found, _ = diagnose(rows, failing_with(*causes), budget=budget)
            self.assertEqual((found.stopped, found.extra_runs), ("no more", budget))
            self.assertContainsSubset(map(str, exact(found)), map(str, causes))
            is_unsure = any(not each.is_confirmed for each in found.causes)
            self.assertTrue(found.unexplained or found.masked or is_unsure, budget)


if __name__ == "__main__":
    absltest.main()
