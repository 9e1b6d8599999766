"""Keras 3, which runs on any of the frameworks and chooses one when it is first imported.

Every private name of Keras that this library uses is here.
"""

import contextlib
import importlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from combinations._adapters._protocol import UnsupportedError
from combinations._adapters._topology import OptimizerSpec

_BACKENDS = ("jax", "numpy", "tensorflow", "torch")
_OPTIMIZER_NAMES = {"sgd": "SGD", "rmsprop": "RMSprop"}


def _loaded() -> Any:
    keras = sys.modules.get("keras")
    is_keras_3 = hasattr(keras, "ops") and hasattr(keras, "config")
    return keras if is_keras_3 else None


def backend_name() -> str | None:
    """Returns the backend that Keras 3 has in this process, or None if it is not loaded."""
    keras = _loaded()
    return keras.config.backend() if keras and keras.config.backend() in _BACKENDS else None


def is_tf_keras(module_type: type) -> bool:
    """Returns whether a module is `tf.keras` on Keras 3, which has no name until it is used."""
    return module_type.__name__ == "KerasLazyLoader" and _loaded() is not None


def check_runs_on(name: str) -> None:
    if name not in _BACKENDS:
        raise UnsupportedError(f"Keras does not run on the {name} backend.")
    if name == "numpy" and importlib.util.find_spec("jax") is None:
        raise UnsupportedError("Keras needs JAX installed to run on NumPy.")


def load_on(name: str) -> None:
    """Imports Keras on a backend, in a worker that has not yet imported any test."""
    os.environ["KERAS_BACKEND"] = name
    keras = importlib.import_module("keras")
    if _loaded() and backend_name() != name:  # TensorFlow imports Keras, before workers are forked.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns of objects made earlier, and there are none.
            keras.config.set_backend(name)


def optimizer(spec: OptimizerSpec, *args: object, **kwargs: object) -> object:
    if len(args) > 1:
        raise TypeError("Only the learning rate can be positional. Name the other settings.")
    name = _OPTIMIZER_NAMES.get(spec.algorithm, spec.algorithm.capitalize())
    rate = {"learning_rate": args[0]} if args else {}
    return getattr(_loaded().optimizers, name)(**{**spec.settings, **rate, **kwargs})


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Restarts the generator behind `keras.random`, if Keras is loaded, and puts it back after.

    `keras.utils.set_random_seed` would import TensorFlow, and cannot be undone.
    """
    if _loaded() is None:
        yield
        return
    state = importlib.import_module("keras.src.backend.common.global_state")
    fresh = {"global_random_seed": seed, "global_seed_generator": None}
    before = {name: state.get_global_attribute(name) for name in fresh}
    try:
        for name, value in fresh.items():
            state.set_global_attribute(name, value)
        yield
    finally:
        for name, value in before.items():
            state.set_global_attribute(name, value)
