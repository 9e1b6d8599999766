import sys
import unittest

from absl.testing import absltest

from tests import user_runs


@unittest.skipUnless(sys.platform == "linux", "The soak reads /proc.")
class SoakTest(absltest.TestCase):
    def test_short_form(self):
        # The slack only tells a verdict from a hang: a busy machine must not fail this.
        done = user_runs.python(["tools/soak.py", "--cases=40", "--slack=20"], user_runs.ROOT)
        self.assertEqual(done.code, 0, done.output)
        self.assertIn("0 problems in 40 cases", done.output)


if __name__ == "__main__":
    absltest.main()
