"""What `tensorflow_compat` puts in the place of TensorFlow's own test machinery.

Our names are set inside TensorFlow's modules, so every way to reach a module finds them, and
its other names stay as they are.
"""

import contextlib
import copyreg
import functools
import os
import types
from collections.abc import Callable, Iterable, Mapping
from multiprocessing import connection
from typing import Any

import tensorflow as tf
from absl import app

import combinations
from combinations import multi_process_runner
from combinations.backend import compat
from strategies import strategy_combinations
from strategies._backends._tensorflow import _devices, _internals, _switches

# For `mode` and `tf_api_version`.
_FRAMEWORK_HOOKS = compat.DEFAULT_HOOKS[:2]

# Maps TensorFlow's fixtures to ours. A module imported before `install` may still hold theirs.
_fixtures: dict[Any, Any] = {}


def _with_our_fixtures(row: Any) -> Any:
    if not isinstance(row, Mapping):
        return row  # `generate` says what is wrong with it.
    ours = {
        key: _fixtures.get(value, value)
        for key, value in row.items()
        if _internals.is_named_distribution(value)
    }
    if not ours:
        return row
    row = row.copy() if isinstance(row, dict) else dict(row)  # Its own copy keeps its marks.
    row.update(ours)
    return row


def _generate_with(*defaults: combinations.TestCombination) -> Callable[..., Any]:
    def generate(combinations: Any, test_combinations: Iterable[Any] = ()) -> Callable[[Any], Any]:
        """Runs a test once for each combination, on the TensorFlow backend."""
        if isinstance(combinations, Iterable) and not isinstance(combinations, Mapping | str):
            combinations = map(_with_our_fixtures, combinations)
        return compat.generate_on("tensorflow", combinations, test_combinations, defaults)

    return generate


def test_main() -> None:
    """Runs the file's tests in eager mode, and leaves room on the GPU for workers."""
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    _switches.set_eager_by_default(True)
    tf.test.main()


test_main.__test__ = False  # type: ignore[attr-defined]


def _provide_two_devices() -> None:
    for device_type in ("CPU", "GPU"):
        # There may be no GPU. If it is too late, a fixture that needs them says so itself.
        with contextlib.suppress(RuntimeError):
            _devices.set_at_least(device_type, 2)


def main(enable_v2_behavior: bool = True, config_logical_devices: bool = True) -> None:
    """`test_main`, with V2 behaviour switched on or off, and two devices of each type."""
    if config_logical_devices:
        app.call_after_init(_provide_two_devices)
    _switches.set_v2_enabled(enable_v2_behavior)
    test_main()


def _public(module: types.ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


@functools.cache
def install() -> None:
    core = _public(combinations)
    # Suites read its `keywords`, to make a `generate` with more hooks.
    framework_generate = functools.partial(
        _generate_with(*_FRAMEWORK_HOOKS), test_combinations=_FRAMEWORK_HOOKS
    )
    replacements = {
        "test": {**core, "generate": _generate_with()},
        "framework": {**core, "generate": framework_generate},
        "distribute": {
            **core,
            **_public(strategy_combinations),
            "generate": _generate_with(*compat.DEFAULT_HOOKS),
        },
        "runner": {**_public(multi_process_runner), "test_main": test_main},
        "util": {"main": main},
    }
    for role, module in _internals.test_machinery():
        for name, ours in replacements[role].items():
            if _internals.is_named_distribution(theirs := vars(module).get(name)):
                _fixtures[theirs] = ours
            setattr(module, name, ours)
    _internals.allow_processes()
    # TensorFlow's MultiProcessPoolRunner hands pipes to our runner's workers.
    copyreg.pickle(connection.Connection, vars(connection)["reduce_connection"])
    compat.set_start_up(in_workers=f"{__name__}:install")
