from absl.testing import absltest, parameterized

import combinations
from strategies import strategy_combinations, test_util
from tests import frameworks

tf = frameworks.need("tensorflow")


class TensorFlowDatasetsTest(test_util.DatasetTestBase, parameterized.TestCase):
    @combinations.generate(
        combinations.combine(
            backend=strategy_combinations.tensorflow_backend,
            mode=["graph", "eager"],
            initialized=[False, True],
        )
    )
    def test_reads_them_too(self, initialized):
        dataset = tf.data.Dataset.range(3).map(lambda x: {"x": x}).batch(2)
        expected = [{"x": [0, 1]}, {"x": [2]}]
        self.assertDatasetProduces(dataset, expected, {"x": [None]}, None, initialized)
        with self.assertRaises(AssertionError):
            self.assertDatasetProduces(dataset, expected[:1], requires_initialization=initialized)


if __name__ == "__main__":
    absltest.main()
