"""The tolerance rule and the messages, on recordings that are made by hand."""

import os
import pickle
import re
import tempfile
import tracemalloc
from unittest import mock

import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import given, settings
from hypothesis import strategies as st

from combinations._compare import _differences, _joining, _recording, _storage, _wording
from combinations._compare._recording import Recording

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)
f32 = np.float32
NAN, INF = float("nan"), float("inf")


def normal(*shape, seed=0, dtype=f32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


X, Y = normal(6, 4), normal(6, 4, seed=1)


def recording(value, ranks="same", rtol=None, atol=None, folder=None):
    made = Recording(folder, list)
    with made.opened():
        if value is not None:
            made.add(_recording.Call("x", ranks, rtol, atol), value)
    return made


def failure(by_rank, reference, may_change_dtype=True, axes=None, **options):
    """Returns the explanation of a failure, less its first line, or None for a pass."""
    values = _joining.join([recording(each, **options) for each in by_rank], axes or {})
    expected = _joining.join([recording(reference, **options)])
    (check,) = _differences.check(values, expected, may_change_dtype)
    compared = check.compared()
    assert check.passes == (compared.error is not None and compared.error <= compared.tolerance)
    return None if check.passes else _wording.of_case([check], "", len(by_rank)).partition("\n")[2]


def changed(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


def split_product(parts, dtype, seed, scale=1.0):
    """Returns a matrix product whose inner axis was split, with each partial result rounded."""
    left, right = normal(8, 96, seed=seed) * f32(scale), normal(96, 8, seed=seed + 1)
    pairs = zip(np.array_split(left, parts, 1), np.array_split(right, parts), strict=True)
    return sum((a @ b).astype(dtype) for a, b in pairs)


def centred_sum(parts, seed):
    """Returns column sums that are zero but for rounding, as a bias before a norm layer has."""
    rows = normal(48, 16, seed=seed) / f32(48)
    rows -= rows.mean(0)
    return sum(np.add.reduce(each / f32(parts)) for each in np.array_split(rows, parts)) * f32(
        parts
    )


class RuleTest(parameterized.TestCase):
    @seeded
    @given(st.integers(0, 999), st.integers(2, 8), st.sampled_from([np.float16, f32]))
    def test_rounding_passes(self, seed, parts, dtype):
        for scale in (1e-7, 1, 100):
            split, whole = (split_product(n, dtype, seed, scale) for n in (parts, 1))
            self.assertIsNone(failure([split], whole))

    @seeded
    @given(st.integers(0, 999), st.integers(2, 4))
    def test_what_is_zero_but_for_rounding_is_told_the_atol_that_it_needs(self, seed, parts):
        split, whole = ({"w": X, "b": centred_sum(each, seed)} for each in (parts, 1))
        text = failure([split], whole)
        self.assertNotIn("times the reference", text)
        self.assertIsNone(failure([split], whole, atol=float(re.search(r"atol=(.*)\.", text)[1])))

    @seeded
    @given(st.integers(0, 999), st.integers(-30, 30), st.sampled_from([1, 5, 1000]))
    def test_one_part_in_a_thousand_fails_at_any_scale(self, seed, power, size):
        exact = normal(size, seed=seed) * f32(10.0**power)
        noise = np.sign(normal(size, seed=seed + 1)) * f32(1e-3)
        for wrong in (exact * f32(1.001), exact * (1 + noise)):
            self.assertIsNotNone(failure([wrong], exact))

    @parameterized.named_parameters(
        ("one_element_in_many", changed(normal(10**6), 5, normal(10**6)[5] * 1.002), normal(10**6)),
        ("sent_in_half_precision", X.astype(np.float16).astype(f32), X),
        ("a_small_leaf_scaled", {"w": X, "b": Y * 2e-9}, {"w": X, "b": Y * 1e-9}),
        ("a_rate_beside_a_norm", {"norm": 14.2, "lr": 4e-5}, {"norm": 14.2, "lr": 2e-5}),
        ("a_moment_zeroed", {"w": X, "v": Y * 0}, {"w": X, "v": (Y * f32(1e-4)) ** 2}),
        ("beside_a_count", {"loss": 0.5005, "tokens": 1e6}, {"loss": 0.5, "tokens": 1e6}),
        ("beside_a_mask", changed(X + 1e-3, 0, -1e9), changed(X, 0, -1e9)),
        ("a_count_in_a_tuple", (10**7 + 1, 0.5), (10**7, 0.5)),
        ("large_integers", np.uint64([2**63 + 1]), np.uint64([2**63])),
        ("large_doubles", X.astype(float) * 2e200, X.astype(float) * 1e200),
        ("tiny_doubles", X.astype(float) * 2e-200, X.astype(float) * 1e-200),
        ("a_double", np.float64(1 + 1e-9), np.float64(1)),
        ("complex", X + 1.001j * Y, X + 1j * Y),
        ("overflow", np.float64([1e308]), np.float64([-1e308])),
        ("text", ["a", "b"], ["a", "c"]),
        ("booleans", [True, False], [True, True]),
    )
    def test_fails(self, actual, expected):
        self.assertIsNotNone(failure([actual], expected))

    @parameterized.named_parameters(
        ("item_of_a_float32", float(f32(0.1)) * (1 + 2e-7), float(f32(0.1))),
        ("the_coarser_dtype", X.astype(np.float16), X.astype(float)),
        ("equal_infinities", changed(X, 0, -INF), changed(X, 0, -INF)),
        ("a_list_and_an_array", [0, 0.5], np.array([0.0, 0.5])),
        ("some_none", {"a": None, "b": 1}, {"b": 1, "a": None}),
    )
    def test_passes(self, actual, expected):
        self.assertIsNone(failure([actual], expected))

    def test_a_strategy_may_not_lower_the_precision(self):
        self.assertIn("float16", failure([X.astype(np.float16)], X, may_change_dtype=False))

    def test_given_tolerances(self):
        self.assertIsNone(failure([X * 1.01], X, rtol=0.02))
        self.assertIsNone(failure([X + 0.01], X, atol=0.02))
        self.assertIsNone(failure([101], 100, atol=1))
        self.assertIn("0.02 is allowed", failure([X + 0.03], X, rtol=0, atol=0.02))
        self.assertIsNotNone(failure([np.nextafter(X, f32(9))], X, rtol=0))
        self.assertIsNotNone(failure([NAN], NAN, rtol=1, atol=1))

    def test_joining(self):
        self.assertIsNone(failure([X, Y], X + Y, ranks="sum"))
        self.assertIsNone(failure([X + 1e4, Y - 1e4], X + Y, ranks="sum"))
        self.assertIsNone(failure([1, 2], 1.5, ranks="mean"))
        self.assertIsNone(failure([np.uint8(200)] * 2, 400, ranks="sum"))
        self.assertIsNone(failure([X[:1], X[1:], X[:0]], X, ranks="concat"))
        self.assertIsNone(failure([[], [1, 2], [3]], [1, 2, 3], ranks="concat"))
        self.assertIsNotNone(failure([X, Y], X + Y, ranks="mean"))
        for parts, ranks in (([1, 2], "concat"), ([X, X.T], "concat"), ([X, X[0]], "sum")):
            with self.assertRaisesRegex(AssertionError, f'ranks="{ranks}" cannot join'):
                failure(parts, X, ranks=ranks)

    def test_copies_in_half_precision_must_agree_far_more_closely_than_with_the_reference(self):
        half = X.astype(np.float16)
        near = changed(half, (0, 0), np.nextafter(half[0, 0], np.float16(9)))
        self.assertIsNone(failure([near, near], half))
        self.assertIn("ranks disagree", failure([half, near], half))

    def test_merging(self):
        whole = {"a": X, "b": Y}
        self.assertIsNone(failure([{"a": X, "b": None}, None, {"b": Y}], whole, ranks="merge"))
        self.assertIn("only in the reference", failure([{"a": X}, None], whole, ranks="merge"))
        self.assertIn("on rank 1", failure([whole, {"b": X}], whole, ranks="merge"))
        with self.assertRaisesRegex(AssertionError, 'ranks="merge"'):
            failure([{"a": X}, {"b": Y}], whole)

    def test_joining_along_each_axis_of_a_mesh(self):
        def on_mesh(parts, **ranks):
            return failure(parts, X, axes={"dp": 2, "tp": 2}, ranks=ranks)

        top, bottom = X[:3], X[3:]
        self.assertIsNone(on_mesh([top, top, bottom, bottom], tp="same", dp="concat"))
        self.assertIsNone(on_mesh([top - 1, top * 0 + 1, bottom, top * 0], dp="concat", tp="sum"))
        self.assertIsNone(on_mesh([top, bottom, top, bottom], dp="mean", tp="concat"))
        self.assertIn("disagree", on_mesh([top, top, bottom, top], dp="concat", tp="same"))
        with self.assertRaisesRegex(AssertionError, "Give ranks each of its axes"):
            on_mesh([top] * 4, dp="concat", pt="same")


class MessageTest(parameterized.TestCase):
    @parameterized.parameters(
        ([X * 2] * 2, X, "^It is 2.00 times the reference, which is the number of replicas"),
        ([X / 3] * 3, X, "0.33 times the reference, which is one over the number of replicas"),
        ([f32(3)] * 3, f32(1), "3.00 times the reference, which is the number of replicas"),
        ([12, 12], 6, "2.00 times"),
        ([X * 2] * 3, X, r"It is 2.00 times the reference\.\n"),
        ([-X.astype(np.float16)], X.astype(np.float16), "-1 times"),
        ([X * 1.001], X, "1.001 times"),
        ([X, Y], X, r"ranks disagree with each other\.\n  x on rank 1:"),
        ([X, Y], (X + Y) / 2, 'ranks disagree .* their mean matches .*ranks="mean"'),
        ([X[:2], X[2:]], X, 'ranks="concat"'),
        ([X[::-1]] * 2, X, "the same rows in another order"),
        ([[0, 2, 1]], [0, 1, 2], "the same rows in another order"),
        ([X, changed(X, (2, 1), NAN)], X, r"NaN on rank 1\.\n.*element \[2, 1\] is nan"),
        ([changed(X, 0, INF), X, X], X, "infinity on rank 0"),
        ([X * 0], X, "all zeros"),
        ([X.astype(np.float16).astype(f32)], X, "rounded to float16"),
        ([X[:3]], X, r"of shape \(3, 4\), not of shape \(6, 4\)"),
        ([{"a": X, "b": None}], {"a": X, "b": X}, r"x\['b'\]: it is None"),
        ([{"a": X}], {"a": X, "b": X}, r"\['b'\] is only in the reference"),
        ([[X * 2] * 30] * 2, [X] * 30, r"(?s)^It is 2.00 times.*x\[7\].* and 22 more leaves"),
        ([[X * 2, X * 0]] * 2, [X, X], r"\n  x\[0\] on ranks 0 and 1: .*2.00 times.*\n.*all zeros"),
    )
    def test_pattern(self, by_rank, reference, words):
        self.assertRegex(failure(by_rank, reference), words)

    @parameterized.parameters(([f32(1.7)] * 2, f32(1)), ([X + Y] * 2, X))
    def test_no_pattern_is_claimed_by_chance(self, by_rank, reference):
        self.assertNotIn("It is", failure(by_rank, reference))

    def test_the_worst_leaves_come_first_by_module(self):
        right = {f"layers.{i}.{name}": X for i in range(20) for name in ("weight", "bias")}
        wrong = {name: X + Y * f32(1 if ".13." in name else 1e-3) for name in right}
        text = failure([{**wrong, "head": X}], {**right, "head": X})
        self.assertRegex(
            text, r"1 of 41 leaves match.\n  In layers.13:\n.*weight.*\n.*bias.*\n  In"
        )

    @parameterized.parameters(1e-3, 1)
    def test_no_tolerance_is_suggested_for_what_rounding_cannot_explain(self, error):
        self.assertNotIn("atol", failure([X + Y * f32(error)], X))

    def test_an_array_of_float32_items_is_told_the_atol_that_it_needs(self):
        self.assertIn("atol=", failure([np.nextafter(X, f32(9)).astype(float)], X.astype(float)))

    def test_ranks_that_straddle_the_reference_may_still_disagree(self):
        text = failure([X * f32(1 + 6e-6), X * f32(1 - 6e-6)], X)
        self.assertRegex(text, "(?s)ranks disagree.*on rank 1, against that on rank 0")


class StorageTest(parameterized.TestCase):
    def test_a_value_is_copied(self):
        for size in (3, 2_000_000):
            weights = np.ones(size, f32)
            made = recording(weights)
            weights += 1
            self.assertEqual(made.entries[0].leaves[""].arrays[0].read(size - 1, size), [1])

    @parameterized.parameters(True, False)
    def test_a_large_array_travels_with_or_without_a_shared_folder(self, shared):
        folder = self.enter_context(tempfile.TemporaryDirectory())
        large = normal(1500, 1000).T
        sent = pickle.dumps(recording(large, folder=folder if shared else None))
        self.assertEqual(len(sent) < 10_000, shared)
        received = pickle.loads(sent)
        array = received.entries[0].leaves[""].arrays[0]
        np.testing.assert_array_equal(np.concatenate([*array.chunks()]), large.ravel())
        del received, array
        self.assertEmpty(os.listdir(folder))

    def test_no_whole_copy_is_held_in_memory(self):
        large = normal(5_000_000)
        wrong = changed(large, -1, 9)
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        self.assertIn("element [4999999] is 9.0", failure([wrong, wrong], large))
        self.assertLess(tracemalloc.get_traced_memory()[1], large.nbytes / 2)

    def test_too_much_is_refused_before_it_is_copied(self):
        huge = np.broadcast_to(f32(1), [10**10])
        with (
            mock.patch.object(_storage.Store, "keep", side_effect=AssertionError),
            self.assertRaisesRegex(
                ValueError, f"40,000 MB .* {_recording.MAX_BYTES // 10**6:,} MB"
            ),
        ):
            recording({"small": X, "huge": huge})


if __name__ == "__main__":
    absltest.main()
