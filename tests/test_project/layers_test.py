"""The packages import one another in one direction, and importing them starts nothing."""

import ast

from absl.testing import absltest, parameterized

from tests import user_runs

FRAMEWORKS = {"tensorflow", "tf_keras", "jax", "optax", "torch"}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


class LayersTest(parameterized.TestCase):
    @parameterized.parameters(
        ("combinations", {"device", "strategies", *FRAMEWORKS}),
        ("device", {"combinations", "strategies", "numpy", *FRAMEWORKS}),
        ("strategies/runtime", FRAMEWORKS),
    )
    def test_arrows(self, folder, forbidden):
        paths = [*(user_runs.ROOT / folder).rglob("*.py")]
        self.assertNotEmpty(paths)
        for path in paths:
            self.assertEmpty(forbidden.intersection(imported_by(path)), path)

    @parameterized.parameters(
        ("combinations", {"numpy", "cloudpickle", "pytest", "strategies", "device"}),
        ("combinations.multi_process_runner", {"numpy", "strategies", "device"}),
        ("strategies.strategy_combinations, strategies.test_util, strategies.runtime", {"pytest"}),
    )
    def test_importing_loads_little_and_starts_nothing(self, modules, absent):
        done = user_runs.run(f"""
            import os, sys, threading
            before = dict(os.environ)
            import {modules}
            assert not {absent | FRAMEWORKS} & sys.modules.keys()
            assert threading.active_count() == 1 and before == os.environ
            try:
                os.wait()
            except ChildProcessError:
                print("no child")
        """)
        self.assertEqual(done.output, "no child\n")


if __name__ == "__main__":
    absltest.main()
