"""The packages import one another in one direction, and importing them starts nothing."""

import pathlib
import re
import sys
import tempfile
import textwrap

from absl.testing import absltest, parameterized

from tests import user_runs
from tests.test_project import imports

FRAMEWORKS = {"tensorflow", "tf_keras", "keras", "jax", "optax", "torch"}
# The parts of `combinations`, lowest first. Each may import only those on earlier lines.
LEVELS = [
    {"_matrix"},
    {"_options", "_pytest_rewriting"},
    {"_adapters"},
    {"_report"},
    {"_run"},
    {"_workers"},
    {"_compare", "_diagnose"},
    {"_runners"},
    {"_collect"},
    {"backend"},
    {"_pytest_plugin", "multi_process_runner", "__main__", "__init__"},
]


def upward_imports(modules):
    level = {part: number for number, parts in enumerate(LEVELS) for part in parts}

    def part(module):
        return f"{module}.__init__".split(".")[1]

    return [
        f"{module} imports {target}"
        for module, targets in imports.graph(modules).items()
        for target in sorted(targets)
        if module.startswith("combinations") and target.startswith("combinations")
        if part(module) != part(target) and level[part(target)] >= level[part(module)]
    ]


def private_uses(modules):
    return sorted(
        f"{module} uses {name}"
        for module, parsed in modules.items()
        if module.startswith("strategies")
        for name in set(imports.used_names(module, *parsed))
        if re.fullmatch(r"combinations(\.\w+)*\._(?!_)[\w.:]+", name)
    )


class LayersTest(parameterized.TestCase):
    @parameterized.parameters(
        ("combinations", {"device", "strategies", *FRAMEWORKS}),
        ("device", {"combinations", "strategies", "numpy", *FRAMEWORKS}),
        ("strategies.runtime", FRAMEWORKS),
        ("strategies._backends._jax", {"strategies.runtime"}),
        ("strategies._backends._torch", {"strategies.runtime"}),
    )
    def test_what_a_package_never_imports(self, package, forbidden):
        modules = [each for each in imports.project() if package in imports.with_parents(each)]
        self.assertNotEmpty(modules)
        found = [
            f"{module} imports {name}"
            for module in modules
            for name in imports.imported_names(module, *imports.project()[module])
            if forbidden.intersection(imports.with_parents(name))
        ]
        self.assertEmpty(found)

    def test_the_parts_of_combinations_import_downwards(self):
        self.assertEmpty(upward_imports(imports.project()))

    def test_no_modules_import_each_other(self):
        self.assertEmpty(imports.cycles(imports.graph(imports.project())))

    def test_strategies_uses_only_public_names_of_combinations(self):
        self.assertEmpty(private_uses(imports.project()))

    def test_other_libraries_private_modules_are_imported_in_one_place(self):
        importers = {
            (name.partition(".")[0], module)
            for module, parsed in imports.project().items()
            for name in imports.imported_names(module, *parsed)
            if name.partition(".")[0] not in (*imports.PACKAGES, *sys.stdlib_module_names)
            if re.search(r"(^|\.)_(?!_)|^tensorflow\.python|^keras\.src", name)
        }
        self.assertEmpty([each for each in importers if not each[1].endswith("_internals")])
        self.assertLen({name for name, _ in importers}, len(importers))

    def test_no_test_file_is_imported_by_another(self):
        # Under Bazel each is a target of its own, which the others cannot see.
        sources = {str(path): path.read_text() for path in user_runs.ROOT.glob("tests/**/*.py")}
        self.assertNotEmpty(sources)
        pattern = re.compile(r"^(from|import) tests\b.*_test\b", re.MULTILINE)
        self.assertEmpty([name for name, source in sources.items() if pattern.search(source)])

    def test_the_checks_find_what_is_planted(self):
        root = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        for name, source in {
            "combinations/__init__.py": "from combinations._run import a",
            "combinations/_run/a.py": "from combinations._matrix.b import thing",
            "combinations/_matrix/b.py": "def later():\n    from .._run import a",
            "strategies/c.py": "import combinations\nfrom combinations.backend import _hidden\n"
            "combinations._run, combinations.generate, combinations.__name__",
        }.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(source)
        modules = imports.parse_all(root)
        a, b = "combinations._run.a", "combinations._matrix.b"
        self.assertEqual(upward_imports(modules), [f"{b} imports {a}"])
        self.assertEqual(imports.cycles(imports.graph(modules)), [f"{b} -> {a} -> {b}"])
        self.assertEqual(
            [line.split()[-1] for line in private_uses(modules)],
            ["combinations._run", "combinations.backend._hidden"],
        )

    @parameterized.parameters(
        ("combinations", {"numpy", "cloudpickle", "pytest", "strategies", "device"}),
        ("combinations.multi_process_runner", {"numpy", "strategies", "device"}),
        ("strategies.strategy_combinations, strategies.test_util, strategies.runtime", {"pytest"}),
    )
    def test_importing_loads_little_and_starts_nothing(self, modules, absent):
        source = f"""
            import os, sys, threading
            before = dict(os.environ)
            import {modules}
            assert not {absent | FRAMEWORKS} & sys.modules.keys()
            assert threading.active_count() == 1 and before == os.environ
            try:
                os.wait()
            except ChildProcessError:
                print("no child")
        """
        done = user_runs.python(["-c", textwrap.dedent(source)], user_runs.ROOT)
        self.assertEqual(done.output, "no child\n")


if __name__ == "__main__":
    absltest.main()
