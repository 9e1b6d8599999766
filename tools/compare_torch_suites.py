"""Runs files of tests on PyTorch's own multi-process harnesses, and then under `torch_compat`.

It compares each test's name and verdict, prints a Markdown table, and exits with 1 unless all
agree. PyTorch's results are kept in a cache folder, since a test there costs seconds for each rank.
"""

import argparse
import hashlib
import importlib.metadata
import os
import pathlib
import sys

import suites

# A small part of test/distributed in PyTorch's source, release 2.6.0, that needs no GPU.
PYTORCH_FILES = [
    "test_c10d_logger.py",
    "test_collective_utils.py",
    "_tensor/experimental/test_local_map.py",
    "_tensor/experimental/test_register_sharding.py",
    "_tensor/test_convolution_ops.py",
    "test_c10d_object_collectives.py",
    "test_pg_wrapper.py",
    "checkpoint/test_format_utils.py",
    "_tensor/experimental/test_tp_transform.py",
    "_tensor/test_experimental_ops.py",
    "checkpoint/test_save_load_api.py",
    "algorithms/test_join.py",
    "checkpoint/test_file_system_checkpoint_cpu.py",
    "_composable/test_replicate.py",
    "_tensor/test_embedding_ops.py",
    "_tensor/debug/test_comm_mode_features.py",
]


class Project:
    """A folder of tests, from which they also import."""

    def __init__(self, root: pathlib.Path, cache: pathlib.Path, timeout: float) -> None:
        self.root, self.timeout = root, timeout
        self.results = cache / f"torch-{importlib.metadata.version('torch')}"
        self.results.mkdir(parents=True, exist_ok=True)

    def _stored(self, name: str, suffix: str) -> pathlib.Path:
        digest = hashlib.sha256((self.root / name).read_bytes()).hexdigest()[:8]
        return self.results / f"{name.replace('/', '.')}.{digest}.{suffix}"

    def _run(self, name: str, leg: str, *args: str) -> suites.Result:
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *args]
        command += ["--junitxml=report.xml", str(self.root / name)]
        path = filter(None, [str(self.root), os.environ.get("PYTHONPATH")])
        variables = {"PYTHONPATH": os.pathsep.join(path), "GLOO_SOCKET_IFNAME": "lo"}
        return suites.run(command, variables, self._stored(name, f"{leg}.log"), self.timeout)

    def reference(self, name: str, fresh: bool) -> suites.Result:
        return suites.kept(self._stored(name, "json"), fresh, lambda: self._run(name, "torch"))

    def ours(self, name: str) -> suites.Result:
        return self._run(name, "ours", "-p", "strategies.torch_compat")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=pathlib.Path, help="such as pytorch/test/distributed")
    parser.add_argument("files", nargs="*", help="paths below it; by default some of PyTorch's")
    parser.add_argument("--cache", type=pathlib.Path, default=suites.CACHE / "torch-suites")
    parser.add_argument("--timeout", type=float, default=3600, help="seconds for one run of a file")
    parser.add_argument("--fresh", action="store_true", help="rerun PyTorch's side, to time it")
    parser.add_argument("--only", choices=["reference"])
    options = parser.parse_args()
    project = Project(options.root.absolute(), options.cache.absolute(), options.timeout)
    names = options.files or PYTORCH_FILES
    if missing := [name for name in names if not (project.root / name).is_file()]:
        parser.error(f"{options.root} lacks {', '.join(missing)}.")
    if options.only:
        for name in names:
            result = project.reference(name, options.fresh)
            suites.row(name, result, f"{result.seconds:.0f}", f"{result.cpu_seconds:.1f}")
        return
    found = suites.compare(
        "PyTorch", names, lambda name: (project.reference(name, options.fresh), project.ours(name))
    )
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
