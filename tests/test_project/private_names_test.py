"""A release that moves a private name gets one clear message, in the runs that need the name."""

from absl.testing import absltest, parameterized

from combinations import backend
from tests import frameworks, user_runs

ORDINARY = "def test_ordinary(): pass"
GENERATED = """
import combinations

@combinations.generate(combinations.combine(size=[1, 2]))
def test_generated(size): pass
"""
MOVES_A_NAME_OF_PYTEST = """
import _pytest._io
del _pytest._io.TerminalWriter
pytest_plugins = ["combinations._pytest_plugin"]
"""
ON_ONE_AND_TWO = """
import {module} as home
del home.{name}
from strategies import test_util
from strategies.strategy_combinations import combine, generate, topology

class Test(test_util.TestCase):
    @generate(combine(strategy=[topology(1), topology(2)]))
    def test(self, strategy): pass

if __name__ == "__main__":
    test_util.main()
"""


class PrivateNamesTest(parameterized.TestCase):
    def test_each_missing_name_is_listed(self):
        names = "json:{loads,lodes} json.decoder:JSONDecoder.__init__({strict,lax}) json._gone"
        with self.assertRaises(RuntimeError) as raised:
            backend.require_names("json 9", "parsing", names)
        self.assertStartsWith(
            str(raised.exception),
            "json 9 lacks private names that strategy-combinations needs for parsing: "
            "json:lodes, json.decoder:JSONDecoder.__init__(lax), json._gone. Upgrade",
        )

    def test_only_a_pytest_run_with_generated_cases_is_stopped(self):
        files = {"conftest.py": MOVES_A_NAME_OF_PYTEST}
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = user_runs.run(ORDINARY, "pytest", files=files, env=env)
        self.assertEqual(done.code, 0, done.output)
        done = user_runs.run(GENERATED, "pytest", files=files, env=env)
        self.assertEqual(done.code, 4, done.output)
        self.assertEqual(done.output.count("generated cases: _pytest._io:TerminalWriter."), 1)

    @parameterized.parameters(
        ("unittest.case", "doModuleCleanups"),
        ("absl.testing.parameterized", "_update_class_dict_for_param_test_case"),
    )
    def test_a_name_that_classes_need(self, module, name):
        done = user_runs.run(ON_ONE_AND_TWO.format(module=module, name=name))
        self.assertRegex(done.output, rf"lacks private names .*: {module}:{name}\b")

    @parameterized.parameters(
        ("torch", "torch._C", "_dispatch_keyset_full_after"),
        ("jax", "jax._src.lib", "_jax.make_gloo_tcp_collectives"),
    )
    def test_only_the_case_with_workers_fails(self, framework, module, name):
        frameworks.check_installed(framework)
        source = ON_ONE_AND_TWO.format(module=module, name=name)
        done = user_runs.run(source, env={"COMBINATIONS_BACKEND": framework})
        self.assertIn("2 cases: 1 passed, 1 error", done.output)
        self.assertRegex(done.output, rf"lacks private names .*: {module}:{name}\b")


if __name__ == "__main__":
    absltest.main()
