"""The `preload` option: modules that the servers import once."""

from absl.testing import absltest, parameterized

from tests import frameworks, user_runs

SOURCE = """
import os
from absl.testing import absltest, parameterized
from combinations import combine, generate
from strategies.strategy_combinations import topology
import slow.part

class T(parameterized.TestCase):
    @generate(combine(strategy=topology(2)))
    def test(self):
        self.assertNotEqual(slow.part.IMPORTED_BY, os.getpid())

if __name__ == "__main__":
    absltest.main()
"""


def run(package, preload="slow", backend="numpy"):
    files = {"slow/__init__.py": package, "slow/part.py": "import os\nIMPORTED_BY = os.getpid()"}
    env = {"COMBINATIONS_PRELOAD": preload, "COMBINATIONS_BACKEND": backend}
    return user_runs.run(SOURCE, env=env, files=files)


class PreloadTest(parameterized.TestCase):
    def test_no_rank_imports_a_package_or_the_parts_of_it_that_are_in_use(self):
        done = run("", " json, slow ")
        self.assertEqual(done.code, 0, done.output)

    @parameterized.parameters(
        (
            "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()",
            "slow",
            "starts a thread",
        ),
        ("", "slo", "cannot be imported"),
    )
    def test_an_unfit_module_is_refused(self, package, name, reason):
        self.assertIn(f"The preload option names {name}, which {reason}", run(package, name).output)

    def test_so_is_one_that_starts_the_framework(self):
        frameworks.check_installed("jax")
        done = run("import jax; jax.numpy.ones(1)", backend="jax")
        self.assertIn("names slow, which starts the framework", done.output)


if __name__ == "__main__":
    absltest.main()
