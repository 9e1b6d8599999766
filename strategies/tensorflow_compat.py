"""Runs tests that were written for TensorFlow's own `combinations` on this library, unedited.

    python -m strategies.tensorflow_compat FILE [absl flags]

Under pytest, call `install()` at the top of conftest.py.
"""

import gc as _gc
import os as _os
import pathlib as _pathlib
import re as _re
import runpy as _runpy
import sys as _sys

from combinations import backend as _backend
from combinations.backend import compat as _compat

__all__ = ["install"]

_USAGE = "Usage: python -m strategies.tensorflow_compat FILE [absl flags]"
_CLUSTER_FIXTURE = rb"\b(multi_worker_mirrored|parameter_server_strategy)_\w+_cpu\b"


def install() -> None:
    """Puts this library behind TensorFlow's names for it, here and in every worker.

    Call it before any test is imported. It imports TensorFlow, and does not start it.

    Raises:
        ImportError: If TensorFlow is not installed.
    """
    try:
        _compat.load("tensorflow")
    except _backend.UnsupportedError as error:
        raise ImportError(str(error), name="tensorflow") from None
    from strategies._backends._tensorflow import _replacements

    _replacements.install()


def _start_server_early(source: bytes) -> None:
    """If a file will need workers, has their server import TensorFlow while this process does."""
    if _os.name == "posix" and _re.search(_CLUSTER_FIXTURE, source):
        keras = ["tf_keras"] if b"tf_keras" in source else []
        _compat.set_start_up(preload=["tensorflow", *keras])


def _main(argv: list[str]) -> None:
    if argv[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return
    if not argv or argv[0].startswith("-"):
        _sys.exit(f"{_USAGE}\nName the test file first, and put any flags after it.")
    if not _os.path.isfile(argv[0]):
        _sys.exit(f"{_USAGE}\n{argv[0]!r} is not a file. Give the path of one test file.")
    # Absolute, so that a worker finds it after a test has changed the working folder.
    _sys.argv[:] = [_os.path.abspath(argv[0]), *argv[1:]]
    _start_server_early(_pathlib.Path(argv[0]).read_bytes())
    # TensorFlow's modules are never garbage, and to search them is a good part of a short run.
    _gc.disable()
    install()
    _gc.freeze()
    _gc.enable()
    _sys.path.insert(0, _os.path.dirname(_os.path.realpath(argv[0])))
    _compat.set_start_up(module="strategies.tensorflow_compat")
    _runpy.run_path(_sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _main(_sys.argv[1:])
