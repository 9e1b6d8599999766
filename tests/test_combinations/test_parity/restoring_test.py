"""The guard on a user's files never costs one by stopping a teardown, nor stops a harmless one."""

from absl.testing import absltest, parameterized

from tests.test_combinations.test_parity import runs

IMPORTS = """
import os, pathlib, shutil, tempfile, time
from absl.testing import absltest
ini, data = pathlib.Path("settings.ini"), pathlib.Path("data")

def append():
    with ini.open("a") as file: file.write("+test")

def check_files():
    assert (ini.read_text(), (data / "rows.csv").read_text()) == ("mine", "1")
"""
MAIN = '\nif __name__ == "__main__":\n    absltest.main()\n'
FILES = {"settings.ini": "mine", "data/rows.csv": "1"}

# Each is safe in one process. `undo` takes a function for the teardown.
SET_UPS = """
def removes(undo):
    if ini.exists():
        old = ini.read_text()
        undo(lambda: ini.write_text(old))
    ini.unlink(missing_ok=True)

def removes_a_folder(undo):
    if data.exists():
        old = shutil.copytree(data, tempfile.mkdtemp(), dirs_exist_ok=True)
        undo(lambda: shutil.copytree(old, data, dirs_exist_ok=True))
    time.sleep(0.2)
    shutil.rmtree(data, ignore_errors=True)

def saves(undo):
    old = ini.read_text()
    undo(lambda: ini.write_text(old))

def appends(undo):
    saves(undo)
    append()

def in_order(gap):
    time.sleep(abs(gap) * (process_index() if gap > 0 else 2 - process_index()))

orders = generate(combine(num_workers=3, gap=[-0.05, 0, 0.05]))
"""
BODIES = {
    "removes": "pass",
    "removes_a_folder": "pass",
    "appends": "pass",
    "saves": 'in_order(gap); ini.write_text("test")',
}


class RestoringTest(parameterized.TestCase):
    def check(self, source, runner):
        report = runs.run(IMPORTS + SET_UPS + source, runner, files=FILES)
        for name in BODIES:
            with self.subTest(name):
                self.assertRegex(report.of(f"test_{name}", 3).text, "was about to change")
                after = report.of(f"test_z_after_{name}", 1)
                self.assertEqual(after.outcome, "passed", after.text)

    def test_fixtures(self):
        source = "import pytest\n"
        for name, body in BODIES.items():
            source += f"""
@pytest.fixture
def {name}_fixture(request, gap): in_order(gap); {name}(request.addfinalizer)
@orders
def test_{name}({name}_fixture, gap): {body}
@generate(combine(num_workers=1))
def test_z_after_{name}(): check_files()
"""
        self.check(source, "pytest")

    def test_set_up_methods(self):
        source = ""
        for name, body in BODIES.items():
            source += f"""
class Test_{name}(absltest.TestCase):
    def setUp(self):
        if process_count() > 1: {name}(self.addCleanup)
    @orders
    def test_{name}(self, gap): {body}
    @generate(combine(num_workers=1))
    def test_z_after_{name}(self): check_files()
"""
        self.check(source + MAIN, "absltest")

    @parameterized.parameters("pytest", "absltest")
    def test_a_ranks_tear_down_class_does_not_put_back_the_tests_copy(self, runner):
        source = """
class FirstTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.old = ini.read_text()
        if combinations.in_main_process(): ini.write_text("test")
    @classmethod
    def tearDownClass(cls): ini.write_text(cls.old)
    @two
    def test_it(self): pass

class LastTest(absltest.TestCase):
    @generate(combine(num_workers=1))
    def test_after(self): check_files()
"""
        report = runs.run(IMPORTS + source + MAIN, runner, files=FILES)
        self.assertEqual(report.of("test_after", 1).outcome, "passed")
        self.assertRegex(report.output, "about to change .*settings.ini.*in_main_process")
        self.assertNotEqual(report.code, 0)

    @parameterized.parameters("pytest", "absltest")
    def test_temporary_files_and_a_ranks_own_are_free(self, runner):
        source = """
def make_files(undo):
    tempfile.tempdir = None  # So it takes its lock, and tries each folder by writing there.
    undo(tempfile.TemporaryDirectory().cleanup)
    undo(tempfile.NamedTemporaryFile(dir=".").close)
    undo(tempfile.TemporaryFile(dir=".").close)
    descriptor, path = tempfile.mkstemp(dir=".")
    os.close(descriptor)
    open(log := f"{path}.log", "a").close()
    undo(lambda: shutil.rmtree("never_made", ignore_errors=True))
    undo(lambda: (os.remove(path), os.remove(log)))

class Test(absltest.TestCase):
    @classmethod
    def setUpClass(cls): make_files(cls.addClassCleanup)
    def setUp(self): make_files(self.addCleanup)
    @two
    def test_it(self): pass
"""
        report = runs.run(IMPORTS + source + MAIN, runner, env={"COMBINATIONS_TIMEOUT": "60"})
        self.assertEqual((report.code, report.of("test_it").outcome), (0, "passed"), report.output)


if __name__ == "__main__":
    absltest.main()
