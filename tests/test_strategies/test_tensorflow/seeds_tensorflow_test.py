"""The TensorFlow backend's seeded context."""

from absl.testing import absltest

from combinations.backend import compat
from tests import frameworks

tf = frameworks.need("tensorflow")
frameworks.need("strategies")


class SeedTest(absltest.TestCase):
    def test_both_modes_draw_alike_and_the_old_seed_comes_back(self):
        tensorflow = compat.load("tensorflow")

        def draws(seed, mode):
            with tensorflow.seeded(seed), tensorflow.mode(mode):
                self.assertEqual(tensorflow.random_state(), seed)
                return tensorflow.evaluate([tf.random.uniform([]), tf.random.uniform([])])

        before, first = tensorflow.random_state(), draws(5, "eager")
        self.assertEqual([draws(5, "graph"), draws(5, "eager")], [first, first])
        self.assertLen({*first, *draws(6, "eager")}, 4)
        self.assertEqual(tensorflow.random_state(), before)


if __name__ == "__main__":
    absltest.main()
