"""Runs tests that were written for TensorFlow's own `combinations` on this library, unedited.

    python -m strategies.tensorflow_compat FILE [absl flags]

Under pytest, call `install()` at the top of conftest.py.
"""

import os as _os
import pathlib as _pathlib
import re as _re
import sys as _sys

from combinations import backend as _backend
from combinations.backend import compat as _compat
from strategies import _test_file

__all__ = ["install"]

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


def _prepare() -> None:
    """If the file will need workers, has their server import TensorFlow while this process does."""
    source = _pathlib.Path(_sys.argv[0]).read_bytes()
    if _os.name == "posix" and _re.search(_CLUSTER_FIXTURE, source):
        keras = ["tf_keras"] if b"tf_keras" in source else []
        _compat.set_start_up(preload=["tensorflow", *keras])
    install()


if __name__ == "__main__":
    _test_file.run("strategies.tensorflow_compat", "absl", _prepare)
