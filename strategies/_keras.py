"""Keras 3, which runs on any of the frameworks and chooses one when it is first imported."""

import contextlib
import functools
import importlib
import importlib.util
import numbers
import os
import sys
import types
import warnings
from collections.abc import Collection, Iterator, Mapping

from combinations.backend import Frontend, OptimizerSpec, UnsupportedError
from strategies import _keras_internals
from strategies._backends import _settings
from strategies._backends._settings import Setting

_BACKENDS = ("jax", "numpy", "tensorflow", "torch")
_OPTIMIZER_NAMES = {"sgd": "SGD", "rmsprop": "RMSprop"}


def _loaded() -> types.ModuleType | None:
    keras = sys.modules.get("keras")
    is_keras_3 = hasattr(keras, "ops") and hasattr(keras, "config")
    return keras if is_keras_3 else None


def _global(name: str) -> Setting:
    get, write = _keras_internals.get_global, _keras_internals.set_global
    return Setting(functools.partial(get, name), functools.partial(write, name), travels=False)


def _table() -> _settings.Table:
    if (keras := _loaded()) is None:
        return {}
    config, policies, policy = keras.config, keras.dtype_policies, _global("dtype_policy")
    names = ("floatx", "epsilon", "image_data_format")
    return {
        **{name: Setting(getattr(config, name), getattr(config, f"set_{name}")) for name in names},
        "dtype policy": Setting(
            lambda: policy.get() and policies.serialize(policy.get()),
            lambda text: policy.set(text and policies.deserialize(text)),
        ),
        "distribution": Setting(
            keras.distribution.distribution, keras.distribution.set_distribution, travels=False
        ),
    }


class Keras(Frontend):
    package = "keras"

    def backend_name(self) -> str | None:
        keras = _loaded()
        return keras.config.backend() if keras and keras.config.backend() in _BACKENDS else None

    def is_alias(self, module_name: str | None, kind: type) -> bool:
        # `tf.keras` has no name until it is used. Without Keras 3, it is the legacy Keras.
        is_lazy = module_name is None and kind.__name__ == "KerasLazyLoader"
        return (is_lazy or str(module_name).startswith("tensorflow.keras")) and bool(_loaded())

    def check_runs_on(self, name: str) -> None:
        if name not in _BACKENDS:
            raise UnsupportedError(f"Keras does not run on the {name} backend.")
        if name == "numpy" and importlib.util.find_spec("jax") is None:
            raise UnsupportedError("Keras needs JAX installed to run on NumPy.")

    def load_on(self, name: str) -> None:
        os.environ["KERAS_BACKEND"] = name
        keras = importlib.import_module("keras")
        # TensorFlow imports Keras, before workers are forked.
        if _loaded() and self.backend_name() != name:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # It warns of earlier objects, and there are none.
                keras.config.set_backend(name)

    def optimizer(
        self,
        spec: OptimizerSpec,
        packages: Collection[str],
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
    ) -> object:
        is_rate = not args or isinstance(args[0], numbers.Real) or callable(args[0])
        has_others = "optax" in packages or "tf_keras" in packages
        if not (keras := _loaded()) or not is_rate or "params" in kwargs or has_others:
            return None
        if len(args) > 1:
            raise TypeError("Only the learning rate can be positional. Name the other settings.")
        name = _OPTIMIZER_NAMES.get(spec.algorithm, spec.algorithm.capitalize())
        rate = {"learning_rate": args[0]} if args else {}
        return getattr(keras.optimizers, name)(**{**spec.settings, **rate, **kwargs})

    def capture_state(self) -> _settings.Values:
        return _settings.capture(_table())

    def restore_state(self, state: Mapping[str, object]) -> None:
        _settings.restore(_table(), state)

    def around_case(self) -> contextlib.AbstractContextManager[object]:
        return _settings.kept(_table())

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """`keras.utils.set_random_seed` would import TensorFlow, and cannot be undone."""
        fresh = {"global_random_seed": seed, "global_seed_generator": None} if _loaded() else {}
        with _settings.kept({name: _global(name) for name in fresh}):
            for name, value in fresh.items():
                _keras_internals.set_global(name, value)
            yield


FRONTEND = Keras()
