"""Real plugins that keep state in the main process, with cases that run in workers."""

import re

from absl.testing import absltest, parameterized

from tests import frameworks, user_runs
from tests.test_combinations.test_parity import runs


class PluginsTest(parameterized.TestCase):
    def setUp(self):
        self.folder = self.enter_context(user_runs.temporary_folder())

    def write(self, source, **others):
        for name, text in {"user_test": runs.PREAMBLE + source, **others}.items():
            (self.folder / f"{name}.py").write_text(text)

    def pytest(self, plugins, *args, code=0):
        frameworks.check_installed(re.split("[. ]", plugins)[0])
        env = {**runs.plugins(*plugins.split()), "PYTHONDONTWRITEBYTECODE": "1"}
        done = user_runs.python(["-m", "pytest", "-q", *args], self.folder, env)
        self.assertEqual(done.code, code, done.output)
        return done.output

    @parameterized.parameters("syrupy", "syrupy xdist")
    def test_syrupy_keeps_the_workers_snapshots(self, plugins):
        source = """
@both
def test_it(snapshot): assert {} == snapshot
def test_plain(snapshot): assert "plain" == snapshot
"""
        more = ["-n", "2"] if "xdist" in plugins else []
        self.write(source.format("process_count()"))
        for _ in range(2):
            self.pytest(plugins, "--snapshot-update", *more)
        stored = (self.folder / "__snapshots__" / "user_test.ambr").read_text()
        self.assertEqual(stored.count("# name:"), 3)
        self.assertNotIn("unused", self.pytest(plugins, *more))
        self.write(source.format("process_count() + process_index()"))
        self.assertIn("1 failed, 2 passed", self.pytest(plugins, *more, code=1))

    def test_testmon_runs_a_case_whose_code_it_did_not_see(self):
        source = "import model\n@two\ndef test_it(): assert model.step() == 1\ndef test_no(): pass"
        self.write(source, model="def step():\n    return 1\n")
        self.pytest("testmon.pytest_testmon", "--testmon")
        self.write(source, model="def step():\n    return 1 + 1\n")
        output = self.pytest("testmon.pytest_testmon", "--testmon", code=1)
        self.assertIn("1 failed, 1 deselected", output)

    def test_regressions_checks_each_rank_even_beside_a_shared_folder(self):
        plugins = "pytest_regressions.plugin pytest_datadir.plugin"
        source = """
from combinations.multi_process_runner import get_barrier
@two
def test_it(data_regression, datadir, tmp_path):
    (datadir / "own").touch(exist_ok=False)
    data_regression.check({{"loss": {}}})
"""
        self.write(source.format("1"))
        self.pytest(plugins, "--regen-all")
        self.pytest(plugins)
        self.write(source.format("1 + process_index()"))
        self.assertIn("worker-1: AssertionError: FILES DIFFER", self.pytest(plugins, code=1))

    def test_pyfakefs_fakes_the_ranks_files(self):
        self.write("""
import os
@both
def test_fake(fs):
    fs.create_file("/data/rows")
    assert os.listdir("/data") == ["rows"]
@both
def test_real(): assert os.path.exists(__file__)
class TestWide:
    @generate(combine(num_workers=[1, 2, 3]))
    def test_fake(self, fs_class): assert not os.path.exists(__file__)
""")
        self.assertIn("7 passed", self.pytest("pyfakefs.pytest_plugin"))

    def test_benchmark_calls_once_in_each_rank_and_says_so(self):
        self.write("""
from combinations.multi_process_runner import get_barrier
@two
def test_it(benchmark): benchmark(get_barrier().wait)
""")
        self.assertIn("timed nothing", self.pytest("pytest_benchmark.plugin"))

    def test_django_gives_each_rank_a_database(self):
        settings = """
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "TEST": {"NAME": "test.db"}}}
"""
        source = """
import pytest
@pytest.mark.django_db
@generate(combine(num_workers=[1, 2, 3], step=[1, 2]))
def test_it(django_user_model, step):
    django_user_model.objects.create(username="a")
    assert django_user_model.objects.count() == 1
"""
        self.write(source, settings=settings)
        self.assertIn("6 passed", self.pytest("pytest_django.plugin", "--ds=settings"))
        self.assertEmpty(list(self.folder.glob("test.db*")))


if __name__ == "__main__":
    absltest.main()
