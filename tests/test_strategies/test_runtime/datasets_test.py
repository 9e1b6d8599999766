import tracemalloc
import warnings

import numpy as np
from absl.testing import absltest, parameterized

import combinations
from strategies import runtime, test_util
from strategies.runtime import Dataset

CPUS = ["/device:CPU:0", "cpu:1", "/CPU:2"]


def random_dataset(policy=None, seed=None):
    options = runtime.Options()
    options.experimental_external_state_policy = policy
    dataset = Dataset.range(5).with_options(options)
    return dataset.map(lambda _: runtime.random_uniform([], 1, 10, np.float32, seed))


@combinations.generate(combinations.combine(mode=["graph", "eager"]))
class ReplicateTest(test_util.DatasetTestBase, parameterized.TestCase):
    def read(self, dataset, count):
        get_next = self.getNext(dataset)
        return [self.evaluate(get_next()) for _ in range(count)]

    def test_each_copy_is_whole_and_on_its_device(self):
        copies = runtime.replicate(Dataset.range(100), CPUS)
        self.assertEqual(list(copies), CPUS)
        for index, copy in enumerate(copies.values()):
            self.assertDatasetProduces(copy, range(100))
            self.assertEndsWith(self.getNext(copy.batch(2))().device, f"/device:CPU:{index}")

    def test_captured_variables_are_copied(self, mode):
        counter = runtime.Variable(0)
        original = Dataset.range(100).map(lambda _: counter.assign_add(1))
        copies = list(runtime.replicate(original, CPUS[1:]).values())
        self.evaluate(counter.initializer)
        for dataset in [*copies, original] if mode == "graph" else [original, *copies]:
            self.assertDatasetProduces(dataset, range(1, 101), requires_initialization=True)
        self.assertEqual(self.evaluate(counter), 100)

    def test_variables_are_found_at_any_depth(self):
        counter = runtime.Variable(0)
        count = runtime.function(lambda: counter.assign_add(1))
        inner = Dataset.range(2).map(lambda _: count())
        self.evaluate(counter.initializer)
        for dataset in [
            Dataset.range(1).flat_map(lambda _: inner),
            Dataset.from_tensor_slices([inner]).flat_map(lambda x: x),
        ]:
            copy = runtime.replicate(dataset, CPUS[:1])[CPUS[0]]
            for again in runtime.replicate(copy, CPUS[1:]).values():
                self.assertDatasetProduces(again, [1, 2])
            self.assertDatasetProduces(copy, [1, 2])
        self.assertEqual(self.evaluate(counter), 0)

    @combinations.generate(combinations.combine(policy=[None, "WARN", "IGNORE"]))
    def test_other_state_is_copied(self, policy):
        dataset = random_dataset(policy and runtime.ExternalStatePolicy[policy], seed=1)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            copies = runtime.replicate(dataset, CPUS[1:])
        about = [warning for warning in caught if "random_uniform" in str(warning.message)]
        self.assertEqual([x.filename for x in about], [] if policy == "IGNORE" else [__file__])
        first, second = (self.read(copy, 5) for copy in copies.values())
        self.assertEqual(first, second)
        self.assertLen(set(first), 5)

    def test_fail_refuses_only_other_state(self):
        options = runtime.Options(runtime.ExternalStatePolicy.FAIL)
        with self.assertRaisesRegex(runtime.FailedPreconditionError, "random_uniform"):
            runtime.replicate(random_dataset().with_options(options).take(1), CPUS)
        v = runtime.Variable(1.0)
        drawn_once = Dataset.from_tensors(runtime.random_uniform([])).map(lambda x: x * 0 + v)
        self.evaluate(v.initializer)
        copies = runtime.replicate(drawn_once.with_options(options), CPUS[:1])
        self.assertDatasetProduces(copies[CPUS[0]], [1.0])

    @combinations.generate(combinations.combine(device=["/job:absent/cpu:0", "/cpu:999"]))
    def test_an_unknown_device_lists_the_known(self, device):
        known = "(?s)unknown device.*/job:localhost/replica:0/task:0/device:CPU:0"
        with self.assertRaisesRegex(runtime.InvalidArgumentError, known):
            self.read(runtime.replicate(Dataset.range(1), [device])[device], 1)


@combinations.generate(combinations.combine(mode=["graph", "eager"]))
class DatasetTestBaseTest(test_util.DatasetTestBase, parameterized.TestCase):
    def test_accepts_what_is_right(self):
        dataset = Dataset.from_tensor_slices(([1.0, np.nan], {"a": ["x", "y"]}))
        elements = [(1.0, {"a": "x"}), (np.nan, {"a": b"y"})]
        self.assertDatasetProduces(dataset, elements, ([], {"a": []}), num_test_iterations=2)
        self.assertDatasetProduces(dataset, elements[::-1], assert_items_equal=True)
        self.assertDatasetProduces(Dataset.range(3).batch(2), [np.arange(2), [2]], [None])
        self.assertDatasetProduces(Dataset.range(0), [])

    def test_rejects_what_is_wrong(self):
        three = Dataset.range(3)
        for dataset, arguments in [
            (three, {"expected_output": [0, 1]}),
            (three, {"expected_output": [0, 1, 2, 3]}),
            (three, {"expected_output": [0, 2, 1]}),
            (three, {"expected_output": [0, 1.5, 2]}),
            (three, {"expected_output": [[0], [1], [2]]}),
            (three, {"expected_output": [0, 1, 1], "assert_items_equal": True}),
            (three, {"expected_output": [0, 1, 2], "expected_shapes": [None]}),
            (three, {"expected_error": (runtime.OutOfRangeError, "End"), "expected_error_iter": 3}),
            (three.repeat(), {"expected_output": [0, 1, 2]}),
        ]:
            with self.subTest(str(arguments)), self.assertRaises(AssertionError):
                self.assertDatasetProduces(dataset, **arguments)
        with self.assertRaisesRegex(ValueError, "exactly one"):
            self.assertDatasetProduces(three)

    def test_an_expected_error(self):
        error = (runtime.OutOfRangeError, "End of sequence")
        self.assertDatasetProduces(Dataset.range(3), expected_error=error, expected_error_iter=4)


class DatasetTest(absltest.TestCase):
    def test_an_endless_pipeline_keeps_nothing(self):
        iterator = iter(Dataset.range(10**15).repeat().map(lambda x: x + 1).batch(2))
        next(iterator)
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        for _ in range(2000):
            last = next(iterator)
        self.assertEqual(last.numpy().tolist(), [4001, 4002])
        self.assertLess(tracemalloc.get_traced_memory()[1], 50_000)

    def test_elements_may_be_datasets(self):
        outer = Dataset.range(3).map(lambda n: {"rows": Dataset.range(n)})
        rows = [list(element["rows"].as_numpy_iterator()) for element in outer]
        self.assertEqual(rows, [[], [0], [0, 1]])

    def test_a_function_that_raises_stop_iteration_does_not_end_the_dataset(self):
        rows = Dataset.from_tensors([1])
        dataset = rows.map(lambda row: np.apply_along_axis(lambda _: next(iter([])), 0, row))
        self.assertRaisesRegex(RuntimeError, "StopIteration", list, dataset)

    def test_misuse_names_the_fix(self):
        dataset, strategy = Dataset.range(3), runtime.MirroredStrategy(CPUS)
        for error, text, call in [
            (TypeError, "np.where", lambda: dataset.map(lambda x: x if x else -x)),
            (TypeError, "must return a Dataset", lambda: dataset.flat_map(lambda x: x)),
            (TypeError, "batch_size must be an integer", lambda: dataset.batch(1.5)),
            (TypeError, "list of devices", lambda: runtime.replicate(dataset, "/cpu:0")),
            (ValueError, "batch", lambda: strategy.experimental_distribute_dataset(dataset)),
            (RuntimeError, "iter.. outside", runtime.function(lambda: list(dataset))),
            (RuntimeError, "eager", lambda: runtime.make_initializable_iterator(dataset)),
            (AttributeError, "policy", lambda: setattr(runtime.Options(), "policy", 1)),
        ]:
            with self.subTest(text), self.assertRaisesRegex(error, text):
                call()


if __name__ == "__main__":
    absltest.main()
