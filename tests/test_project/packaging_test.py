"""The package works away from the checkout, installed from a wheel or from a git URL."""

import pathlib
import shutil
import subprocess
import sys
import tempfile
import zipfile

from absl.testing import absltest

from tests import user_runs

PACKAGES = ("combinations", "device", "strategies")
ONLY_THE_CORE = """
import os, unittest, combinations
assert combinations.__file__.startswith(os.environ["PYTHONPATH"])

class Case(unittest.TestCase):
    @combinations.generate(combinations.combine(mode="graph"))  # Its backend is an entry point.
    def test(self): pass

unittest.main()
"""


def call(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


class PackagingTest(absltest.TestCase):
    def test_a_wheel_built_from_a_git_url(self):
        folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        source, site = folder / "source", folder / "site"
        for name in PACKAGES:
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(user_runs.ROOT / name, source / name, ignore=ignore)
        for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(user_runs.ROOT / name, source)
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            call(*git, *step, folder=source)
        pip = [sys.executable, "-m", "pip"]
        call(*pip, "wheel", "--no-deps", f"git+{source.as_uri()}", folder=folder)
        (wheel,) = folder.glob("*.whl")
        call(*pip, "install", "--no-deps", "--no-compile", "--target", site, wheel, folder=folder)

        with zipfile.ZipFile(wheel) as archive:
            shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
        files = [path for name in PACKAGES for path in (source / name).rglob("*") if path.is_file()]
        self.assertEqual(shipped, {path.relative_to(source).as_posix() for path in files})
        quickstart = (user_runs.ROOT / "examples" / "quickstart_test.py").read_text()
        for program, ending in ((quickstart, "OK (skipped=2)"), (ONLY_THE_CORE, "\nOK\n")):
            self.assertIn(ending, user_runs.run(program, env={"PYTHONPATH": str(site)}).output)


if __name__ == "__main__":
    absltest.main()
