"""Runs the tests of tf-models-official on TensorFlow's own machinery and on this library.

It compares each case's name and verdict, prints a Markdown table, and exits with 1 unless all
agree. The wheel and TensorFlow's results are kept in a cache folder. A whole run is long.
"""

import argparse
import collections
import dataclasses
import importlib.metadata
import json
import os
import pathlib
import re
import resource
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections.abc import Sequence
from xml.etree import ElementTree

import offline

CACHE = pathlib.Path.home() / ".cache" / "strategy-combinations" / "model-garden"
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


@dataclasses.dataclass(frozen=True)
class Result:
    """One run of one file. `problem` says why its verdicts prove nothing, if they do not."""

    verdicts: dict[str, str]
    seconds: float
    cpu_seconds: float
    problem: str = ""

    def __str__(self) -> str:
        counts = sorted(collections.Counter(self.verdicts.values()).items())
        return self.problem or ", ".join(f"{count} {verdict}" for verdict, count in counts)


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
        with tempfile.TemporaryDirectory() as folder, log.open("w") as output:
            report = pathlib.Path(folder, "report.xml")
            pathlib.Path(folder, "conftest.py").write_text(conftest)
            env = {k: v for k, v in os.environ.items() if not k.startswith("COMBINATIONS_")}
            env |= {"XML_OUTPUT_FILE": str(report), "TEST_TMPDIR": os.path.join(folder, "tmp")}
            env |= {"TF_USE_LEGACY_KERAS": "1"}  # The wheel is written for Keras 2.
            if self.shards > 1:
                env |= {"TEST_TOTAL_SHARDS": str(self.shards), "TEST_SHARD_INDEX": "0"}
            command = [self.python, offline.__file__, *args, self.tests / name]
            start, cpu_start = time.monotonic(), _cpu_seconds()
            try:
                subprocess.run(
                    command, cwd=folder, env=env, stdout=output, stderr=output, timeout=self.timeout
                )
                verdicts = _verdicts(report) if report.exists() else {}
                problem = "" if verdicts else f"no case ran: see {log.name}"
            except subprocess.TimeoutExpired:
                verdicts, problem = {}, "timed out"
        if offline.REFUSED in log.read_text(errors="replace"):
            problem = f"wanted the network: see {log.name}"
        return Result(verdicts, time.monotonic() - start, _cpu_seconds() - cpu_start, problem)

    def reference(self, name: str, fresh: bool) -> Result:
        stored = self._stored(name, "tensorflow", "json")
        if stored.exists() and not fresh:
            return Result(**json.loads(stored.read_text()))
        result = self._run(name, "tensorflow", [])
        if not result.problem:
            stored.write_text(json.dumps(dataclasses.asdict(result)))
        return result

    def ours(self, name: str) -> Result:
        return self._run(name, "ours", ["-m", "strategies.tensorflow_compat"])

    def under_pytest(self, name: str, installed: bool) -> Result:
        # The file lies outside the working folder, so the conftest.py there has to be named.
        args = ["-m", "pytest", "-q", "-p", "conftest", "-p", "no:cacheprovider"]
        leg = "pytest-ours" if installed else "pytest-tensorflow"
        return self._run(name, leg, [*args, "--junitxml=report.xml"], _CONFTEST * installed)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _verdicts(report: pathlib.Path) -> dict[str, str]:
    verdicts = {}
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        skipped = "skipped" in tags or case.get("status") == "notrun"
        verdict = "error" if "error" in tags else "failed" if "failure" in tags else None
        name = f"{case.get('classname', '').rpartition('.')[2]}.{case.get('name')}"
        verdicts[name] = verdict or ("skipped" if skipped else "passed")
    return verdicts


def differences(theirs: Result, ours: Result) -> list[str]:
    if theirs.problem or ours.problem:
        return [theirs.problem or ours.problem]
    return [
        f"{name}: {theirs.verdicts.get(name, 'missing')}, ours {ours.verdicts.get(name, 'missing')}"
        for name in sorted(theirs.verdicts.keys() | ours.verdicts.keys())
        if theirs.verdicts.get(name) != ours.verdicts.get(name)
    ]


def _for_pytest(result: Result) -> Result:
    """pytest's names lack absl's note of the arguments, and it calls an error a failure."""
    verdicts = {
        name.partition("(")[0].strip(): "failed" if verdict == "error" else verdict
        for name, verdict in result.verdicts.items()
    }
    return dataclasses.replace(result, verdicts=verdicts)


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(garden: Garden, names: Sequence[str], fresh: bool) -> list[str]:
    _row("file", "TensorFlow", "ours", "seconds, TensorFlow / ours", "CPU seconds", "agree")
    _row(*["---"] * 6)
    found = []
    for name in names:
        theirs, ours = garden.reference(name, fresh), garden.ours(name)
        unlike = differences(theirs, ours)
        wall = f"{theirs.seconds:.0f} / {ours.seconds:.0f}"
        cpu = f"{theirs.cpu_seconds:.1f} / {ours.cpu_seconds:.1f}"
        _row(name, theirs, ours, wall, cpu, "**no**" if unlike else "yes")
        found += [f"{name}: {each}" for each in unlike]
    return found


def compare_under_pytest(garden: Garden, names: Sequence[str]) -> list[str]:
    _row("file under `pytest -q`", "TensorFlow", "ours", "ours agrees with absltest")
    _row(*["---"] * 4)
    found = []
    for name in names:
        theirs, ours = garden.under_pytest(name, False), garden.under_pytest(name, True)
        unlike = differences(_for_pytest(garden.reference(name, False)), _for_pytest(ours))
        _row(name, theirs, ours, "**no**" if unlike else "yes")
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
            _row(name, result, f"{result.seconds:.0f}", f"{result.cpu_seconds:.1f}")
    if options.only in (None, "absltest"):
        found += compare(garden, names, options.fresh)
    chosen = [name for name in names if name in UNDER_PYTEST or (options.only and options.files)]
    if options.only in (None, "pytest") and chosen:
        print()
        found += compare_under_pytest(Garden(options.cache.absolute(), options.timeout, 1), chosen)
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
