"""Runs tests that were written for PyTorch's own multi-process harnesses on workers, unedited.

    pytest -p strategies.torch_compat
    python -m strategies.torch_compat FILE [unittest flags]

Or call `install()` at the top of conftest.py.
"""

from combinations import backend as _backend
from combinations.backend import compat as _compat
from strategies import _test_file

__all__ = ["install", "pytest_configure"]


def install() -> None:
    """Has workers be the ranks of MultiProcessTestCase, MultiProcContinuousTest and their kin.

    Call it before any test is collected. It imports PyTorch and its harness, and starts neither.

    Raises:
        ImportError: If PyTorch is not installed, or `expecttest`, which its harness needs.
    """
    try:
        _compat.load("torch")
    except _backend.UnsupportedError as error:
        raise ImportError(str(error), name="torch") from None
    from strategies._backends._torch import _harness

    _harness.install()


def pytest_configure() -> None:
    """Calls `install`, under `pytest -p strategies.torch_compat`."""
    install()


if __name__ == "__main__":
    _test_file.run("strategies.torch_compat", "unittest", install)
