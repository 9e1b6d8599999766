"""What a test needs besides fixtures: assertions, a main, and matrices of modes and versions."""

import collections as _collections
import typing as _typing

from absl import app as _app
from absl.testing import absltest as _absltest

from combinations import backend as _backend
from combinations import combine as _combine
from combinations.backend import compat as _compat
from strategies._assertions import assert_close
from strategies._dataset_test_base import DatasetTestBase
from strategies._logical_devices import set_logical_devices_to_at_least
from strategies._test_case import TestCase
from strategies._traffic import collectives

__test__ = False  # pytest would collect a module of this name.

__all__ = [
    "DatasetTestBase",
    "TestCase",
    "assert_close",
    "collectives",
    "default_test_combinations",
    "eager_only_combinations",
    "gather",
    "graph_only_combinations",
    "main",
    "set_logical_devices_to_at_least",
    "v1_only_combinations",
    "v2_eager_only_combinations",
    "v2_only_combinations",
]

_Matrix = list[_collections.OrderedDict[str, _typing.Any]]


def gather(strategy: _typing.Any, value: _typing.Any) -> _typing.Any:
    """Returns each of the nested per-replica values, stacked over the replicas of all workers.

    Args:
        strategy: The strategy that made them.
        value: Per-replica values, in lists, tuples and mappings.
    """
    return _backend.current().stack_replicas(strategy, value)


def main(enable_v2_behavior: bool = True, config_logical_devices: bool = True) -> None:
    """Runs the file's tests, as `absltest.main()` does, after setting up the backend.

    Args:
        enable_v2_behavior: Whether to switch V2 behaviour on, or else off.
        config_logical_devices: Whether to provide two CPUs, and two GPUs if there is one, where
            the framework has not already fixed its devices.
    """

    def configure() -> None:
        for backend in _compat.for_module("__main__"):
            if isinstance(backend, _backend.Versions):
                backend.set_v2_enabled(enable_v2_behavior)
            if config_logical_devices and isinstance(backend, _backend.Devices):
                _provide_two_devices(backend)

    _app.call_after_init(configure)  # By then the `backend` flag has been parsed.
    _absltest.main()


def _provide_two_devices(backend: _backend.Devices) -> None:
    for device in ["CPU", "GPU"] if backend.gpu_count(physical=True) else ["CPU"]:
        try:
            backend.set_logical_devices(device, 2)
        except RuntimeError:
            return  # A fixture that needs them says so itself, with the remedy.


def default_test_combinations() -> _Matrix:
    """Both API versions, in both modes."""
    return _combine(tf_api_version=[1, 2], mode=["eager", "graph"])


def eager_only_combinations() -> _Matrix:
    """Both API versions, in eager mode."""
    return _combine(tf_api_version=[1, 2], mode="eager")


def graph_only_combinations() -> _Matrix:
    """Both API versions, in graph mode."""
    return _combine(tf_api_version=[1, 2], mode="graph")


def v1_only_combinations() -> _Matrix:
    """API version 1, in both modes."""
    return _combine(tf_api_version=1, mode=["eager", "graph"])


def v2_only_combinations() -> _Matrix:
    """API version 2, in both modes."""
    return _combine(tf_api_version=2, mode=["eager", "graph"])


def v2_eager_only_combinations() -> _Matrix:
    """API version 2, in eager mode."""
    return _combine(tf_api_version=2, mode="eager")
