"""A server that starts ahead of the first case changes nothing that a worker can see."""

import pathlib
import runpy
import sys
import tempfile
import textwrap
import types
import unittest
from unittest import mock

from absl.testing import absltest, parameterized

from combinations._workers._head_start import _collection, _side_effects
from combinations._workers._processes import _group
from tests import user_runs
from tests.processes import eventually, is_running

IMPORTS = """
import dataclasses, os, random, sys
import numpy as np
from absl import flags
from absl.testing import absltest, parameterized
import combinations
from strategies import strategy_combinations as fixtures
"""


class SideEffectsTest(parameterized.TestCase):
    def prove(self, source, helper="", opening=""):
        """Runs `source` as the main script, and judges it up to its last line."""
        folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        text = opening + IMPORTS + textwrap.dedent(source)
        (folder / "main.py").write_text(f"{text}\nif __name__ == '__main__': absltest.main()\n")
        (folder / "own_helper.py").write_text(textwrap.dedent(helper))
        main = types.ModuleType("__main__")
        with (
            mock.patch.object(sys, "path", [str(folder), *sys.path]),
            mock.patch.dict("os.environ"),
        ):
            vars(main).update(runpy.run_path(str(folder / "main.py")))
        self.addCleanup(sys.modules.pop, "own_helper", None)
        usual, sys.modules["__main__"] = sys.modules["__main__"], main
        try:
            return _side_effects.harmless_modules(text.count("\n") + 1, ())
        finally:
            sys.modules["__main__"] = usual

    def test_definitions_and_matrices_are_harmless(self):
        modules = self.prove(
            """
            from own_helper import Model
            SIZES = list(range(int(os.environ.get("SIZE", 2))))

            class Case(parameterized.TestCase):
                @combinations.generate(combinations.combine(size=SIZES, make=lambda: print()))
                def test(self, size, make):
                    random.seed(size)
            """,
            helper="""
            import dataclasses

            @dataclasses.dataclass(frozen=True)
            class Model:
                width: int = 1

            if __name__ == "__main__":
                print(Model())
            """,
            opening="import os\nos.environ['LOG_LEVEL'] = '3'",
        )
        self.assertCountEqual(modules, ["__main__", "own_helper"])

    @parameterized.parameters(
        "np.random.default_rng(0)",
        "np.pi = np.pi",
        "sys.path[:] = sys.path",
        "os.environ['AFTER_THE_IMPORTS'] = '1'",
        "every = fixtures.all_strategies; every += []",
        "import cloudpickle",
        "from cloudpickle import dumps",
        "try: pass\nexcept BaseException: pass",
        "def own(): pass\nown()",
        "def own(f): return f\n@own\ndef test(): pass",
        "def test(x=random.random()): pass",
        "class Case:\n    x = random.random()",
        "class Case(metaclass=type): pass",
        "class Case:\n    def __init_subclass__(cls): pass",
        "list = random.random\nlist()",
        "[random.random() for _ in range(1)]",
        "if False: fixtures.default_strategy.strategy",
        "if False: flags.DEFINE_bool('own', True, '')",
        "if False: fixtures.set_virtual_cpus_to_at_least(2)",
    )
    def test_anything_that_might_leave_a_trace_is_refused(self, source):
        self.assertIsNone(self.prove(source))
        self.assertIsNone(self.prove("import own_helper", helper=IMPORTS + source))


class CollectionTest(parameterized.TestCase):
    @parameterized.parameters(
        ("fixtures.multi_worker_mirrored_2x1_cpu", "numpy"),
        ("import jax.numpy as jnp; fixtures.multiworker_strategies", "jax"),
        ("from torch import nn; fixtures.mirrored_strategy_with_two_cpus", "torch"),
        ("fixtures.topology(3), fixtures.jax_backend", "jax"),
        ("from strategies.strategy_combinations import topology; topology(processes=2)", "numpy"),
        ("fixtures.mirrored_strategy_with_two_cpus, fixtures.topology(devices=2)", None),
        ("fixtures.multi_worker_mirrored_2x1_gpu", None),
        ("import jax, torch; fixtures.topology(2)", None),
        ("'fixtures.multi_worker_mirrored_2x1_cpu'  # fixtures.topology(2)", None),
        ("fixtures.topology(2) +", None),
        ("combinations.combine(num_workers=[1, 2])", "numpy"),
        ("import torch; combine(num_workers=2)", "torch"),
        ("combine(num_workers=1), DataLoader(num_workers=2)", None),
        ("@generate(combine(num_workers=2))\ndef test(num_workers): pass", None),
    )
    def test_only_a_file_with_workers_starts_a_server(self, source, backend):
        file = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()), "a_test.py")
        file.write_text(IMPORTS + source)
        with mock.patch.object(_group, "start_server") as start:
            _collection.start_server(file)
        self.assertEqual(
            [call.args[0] for call in start.call_args_list], [backend] if backend else []
        )


PROGRAM = """
import inspect, pathlib
import helper

def children():
    return pathlib.Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()

class Case(parameterized.TestCase):
    @combinations.generate(combinations.combine(strategy=fixtures.FIXTURE))
    def test(self, strategy):
        self.assertEqual(helper.TF_CONFIG, os.environ.get("TF_CONFIG"))
        self.assertNotIn("forked_server", sys.excepthook.__module__)
        if not combinations.in_main_process():
            self.assertLen([each for each in inspect.stack() if each.filename == __file__], 1)
            self.assertEqual(sys.stdin.read(), "")
            pathlib.Path("server").write_text(str(os.getppid()))

if combinations.in_main_process():
    pathlib.Path("early").write_text(" ".join(children()))
    LATER

if __name__ == "__main__":
    absltest.main()
"""


@unittest.skipUnless(sys.platform == "linux", "Elsewhere no worker is forked.")
class ProgramTest(parameterized.TestCase):
    def servers(
        self,
        runner,
        fixture="multi_worker_mirrored_2x1_cpu",
        first="",
        later="pass",
        conftest="",
        program=PROGRAM,
    ):
        """Returns the child processes that the file's import ends with, and the workers' server."""
        self.folder = folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "conftest.py").write_text(conftest)
        source = IMPORTS + first + program.replace("FIXTURE", fixture).replace("LATER", later)
        (folder / user_runs.FILE).write_text(source)
        (folder / "helper.py").write_text("import os\nTF_CONFIG = os.getenv('TF_CONFIG')")
        (folder / "server").touch()
        done = user_runs.python(user_runs.RUNNERS[runner], folder)
        self.assertEqual(done.code, 0, done.output)
        early, used = ((folder / name).read_text() for name in ("early", "server"))
        self.assertFalse(early and pathlib.Path("/proc", early).exists())
        return early, used

    @parameterized.parameters("absltest", "pytest")
    def test_the_early_server_is_used_and_its_workers_import_for_themselves(self, runner):
        early, used = self.servers(runner)
        self.assertNotEmpty(early)
        self.assertEqual(early, used)

    @parameterized.parameters("absltest", "pytest")
    def test_it_is_replaced_if_the_environment_has_changed_since(self, runner):
        early, used = self.servers(runner, later="os.environ['READ_AT_IMPORT'] = '1'")
        self.assertNotIn(early, ("", used))

    @parameterized.parameters(("pass", True), ("os.environ['READ_AT_IMPORT'] = '1'", False))
    def test_under_pytest_it_starts_before_the_conftest(self, change, is_kept):
        conftest = f"""
import combinations, os, pathlib
if combinations.in_main_process():
    own = pathlib.Path(f"/proc/self/task/{{os.getpid()}}/children")
    pathlib.Path("first").write_text(own.read_text().strip())
    {change}
"""
        early, used = self.servers("pytest", conftest=conftest)
        first = (self.folder / "first").read_text()
        self.assertNotEmpty(first)
        self.assertEqual(early, used)  # One that is replaced is so before the file is imported.
        self.assertEqual(first == used, is_kept)

    def test_pytest_rewrites_none_of_the_library(self):
        source = """
import sys
from strategies import runtime

def test():
    own = {name for name in sys.modules if name.startswith(("combinations._run", "strategies."))}
    assert own and not [name for name in own if "@pytest_ar" in vars(sys.modules[name])]
    assert "@pytest_ar" in globals()
"""
        done = user_runs.run(source, "pytest")
        self.assertEqual(done.code, 0, done.output)

    def test_a_forked_server_cleans_up_after_a_program_that_is_killed(self):
        folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        later = "print(*children(), flush=True); os.kill(os.getpid(), 9)"
        source = PROGRAM.replace("FIXTURE", "topology(2)").replace("LATER", later)
        done = user_runs.run(IMPORTS + source, env={"TMPDIR": str(folder)}, files={"helper.py": ""})
        self.assertTrue(eventually(lambda: not is_running(int(done.output))))
        self.assertEmpty(list(folder.glob("workers-*")))

    @parameterized.product(runner=["absltest", "pytest"], parameter=["", "num_workers"])
    def test_num_workers_starts_it_unless_the_test_takes_that_key(self, runner, parameter):
        program = PROGRAM.replace("strategy=fixtures.FIXTURE", "num_workers=2")
        early, used = self.servers(runner, program=program.replace("strategy)", f"{parameter})"))
        self.assertEqual(early, used)
        self.assertEqual(bool(early), not parameter)

    def test_a_script_with_side_effects_is_not_forked(self):
        self.assertEqual(self.servers("absltest", first="np.random.seed(0)")[0], "")

    @parameterized.parameters("absltest", "pytest")
    def test_a_file_with_no_worker_case_starts_no_process(self, runner):
        self.assertEqual(self.servers(runner, "mirrored_strategy_with_two_cpus"), ("", ""))


if __name__ == "__main__":
    absltest.main()
