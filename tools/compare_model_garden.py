"""Runs the tests of tf-models-official on TensorFlow's own machinery and on this library.

It compares each case's name and verdict, prints a Markdown table, and exits with 1 unless all
agree. The wheel and TensorFlow's results are kept in a cache folder. A whole run is long.
"""

import argparse
import dataclasses
import importlib.metadata
import pathlib
import re
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence

import offline
import suites
from suites import Result

CACHE = suites.CACHE / "model-garden"
WHEEL = "tf-models-official==2.20.0"
# Their own requirements would bring another TensorFlow or NumPy.
ALONE = [WHEEL, "seqeval", "tensorflow-hub", "tensorflow-model-optimization", "tensorflow-text"]
IMPORTED = """dm-tree gin-config immutabledict importlib_resources matplotlib opencv-python-headless
pandas Pillow portpicker psutil pycocotools pyyaml sacrebleu scikit-learn scipy sentencepiece
setuptools<81 tensorboard tensorflow-datasets tf_slim""".split()  # noqa: SIM905
DOWNLOADING = ["legacy/image_classification/mnist_test.py"]
UNDER_PYTEST = [
    "modeling/multitask/evaluator_test.py",
    "modeling/tf_utils_test.py",
    "nlp/modeling/layers/relative_attention_test.py",
    "projects/roformer/roformer_attention_test.py",
]
_USES_API = re.compile(r"tensorflow\.python\.distribute import (strategy_)?combinations")
_CONFTEST = "from strategies import tensorflow_compat\ntensorflow_compat.install()\n"


class Garden:
    """The wheel, in an environment that also sees this one's packages."""

    def __init__(self, cache: pathlib.Path, timeout: float, shards: int) -> None:
        self.home, self.timeout, self.shards = cache / "env", timeout, shards
        self.python = self.home / "bin" / "python"
        self.packages = pathlib.Path(sysconfig.get_path("purelib", vars={"base": self.home}))
        self.tests = self.packages / "official"
        self.results = cache / f"tensorflow-{importlib.metadata.version('tensorflow')}"
        self.results.mkdir(parents=True, exist_ok=True)

    def install(self) -> None:
        done = self.home / "installed"
        if done.exists() and done.read_text().split() == ALONE + IMPORTED:
            return
        venv.create(self.home, symlinks=True)
        outer = (f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages())
        (self.packages / "outer.pth").write_text("".join(outer))
        pip = [self.python, "-m", "pip", "install", "-q", "--use-pep517", "--no-warn-conflicts"]
        kept = [f"{name}=={importlib.metadata.version(name)}" for name in ("numpy", "protobuf")]
        subprocess.run([*pip, "--no-deps", *ALONE], check=True, stdout=sys.stderr)
        subprocess.run([*pip, *kept, *IMPORTED], check=True, stdout=sys.stderr)
        done.write_text(" ".join(ALONE + IMPORTED))

    def files(self) -> list[str]:
        paths = [
            path for path in self.tests.rglob("*_test.py") if _USES_API.search(path.read_text())
        ]
        return sorted({str(path.relative_to(self.tests)) for path in paths} - {*DOWNLOADING})

    def _stored(self, name: str, leg: str, suffix: str) -> pathlib.Path:
        return self.results / f"{name.replace('/', '.')}.{self.shards}.{leg}.{suffix}"

    def _run(self, name: str, leg: str, args: Sequence[str], conftest: str = "") -> Result:
        log = self._stored(name, leg, "log")
        env = {"TF_USE_LEGACY_KERAS": "1"}  # The wheel is written for Keras 2.
        if self.shards > 1:
            env |= {"TEST_TOTAL_SHARDS": str(self.shards), "TEST_SHARD_INDEX": "0"}
        command = [self.python, offline.__file__, *args, self.tests / name]
        result = suites.run(command, env, log, self.timeout, conftest)
        if offline.REFUSED in log.read_text(errors="replace"):
            return dataclasses.replace(result, problem=f"wanted the network: see {log.name}")
        return result

    def reference(self, name: str, fresh: bool) -> Result:
        stored = self._stored(name, "tensorflow", "json")
        return suites.kept(stored, fresh, lambda: self._run(name, "tensorflow", []))

    def ours(self, name: str) -> Result:
        return self._run(name, "ours", ["-m", "strategies.tensorflow_compat"])

    def under_pytest(self, name: str, installed: bool) -> Result:
        # The file lies outside the working folder, so the conftest.py there has to be named.
        args = ["-m", "pytest", "-q", "-p", "conftest", "-p", "no:cacheprovider"]
        leg = "pytest-ours" if installed else "pytest-tensorflow"
        return self._run(name, leg, [*args, "--junitxml=report.xml"], _CONFTEST * installed)


def _for_pytest(result: Result) -> Result:
    """pytest's names lack absl's note of the arguments, and it calls an error a failure."""
    alike = {"error": "failed", "failed as expected": "skipped"}
    verdicts = {
        name.partition("(")[0].strip(): alike.get(verdict, verdict)
        for name, verdict in result.verdicts.items()
    }
    return dataclasses.replace(result, verdicts=verdicts)


def compare_under_pytest(garden: Garden, names: Sequence[str]) -> list[str]:
    suites.row("file under `pytest -q`", "TensorFlow", "ours", "ours agrees with absltest")
    suites.row(*["---"] * 4)
    found = []
    for name in names:
        theirs, ours = garden.under_pytest(name, False), garden.under_pytest(name, True)
        unlike = suites.differences(_for_pytest(garden.reference(name, False)), _for_pytest(ours))
        suites.row(name, theirs, ours, "**no**" if unlike else "yes")
        found += [f"{name} under pytest: {each}" for each in unlike]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="paths below official/; by default all")
    parser.add_argument("--cache", type=pathlib.Path, default=CACHE)
    parser.add_argument("--timeout", type=float, default=3600, help="seconds for one run of a file")
    parser.add_argument("--shards", type=int, default=1, help="run one case in so many")
    parser.add_argument("--fresh", action="store_true", help="rerun TensorFlow's side, to time it")
    parser.add_argument("--only", choices=["reference", "absltest", "pytest"])
    options = parser.parse_args()
    garden = Garden(options.cache.absolute(), options.timeout, options.shards)
    garden.install()
    known = garden.files()
    if unknown := [name for name in options.files if name not in known]:
        parser.error(f"{', '.join(unknown)} is not one of:\n" + "\n".join(known))
    names, found = options.files or known, []
    if options.only == "reference":
        for name in names:
            result = garden.reference(name, options.fresh)
            suites.row(name, result, f"{result.seconds:.0f}", f"{result.cpu_seconds:.1f}")
    if options.only in (None, "absltest"):
        found += suites.compare(
            "TensorFlow",
            names,
            lambda name: (garden.reference(name, options.fresh), garden.ours(name)),
        )
    chosen = [name for name in names if name in UNDER_PYTEST or (options.only and options.files)]
    if options.only in (None, "pytest") and chosen:
        print()
        found += compare_under_pytest(Garden(options.cache.absolute(), options.timeout, 1), chosen)
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
