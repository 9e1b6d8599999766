"""Every private name of Keras 3 that is used. Call these only once it has been imported."""

import sys
from typing import Any

from combinations.backend import require_names

_NAMES = """
    keras:src.backend.common.global_state.{get,set}_global_attribute
    keras:src.backend.random.{dropout,normal,randint,truncated_normal,uniform}
    keras:config.dtype_policy(dtype_policy)
"""


def _source() -> Any:
    keras = sys.modules["keras"]
    require_names(f"Keras {keras.__version__}", "seeds and settings", _NAMES)
    return keras.src


def get_global(name: str) -> object:
    """The public getters would make a default, which then no longer follows other settings."""
    return _source().backend.common.global_state.get_global_attribute(name)


def set_global(name: str, value: object) -> None:
    _source().backend.common.global_state.set_global_attribute(name, value)


def random_functions() -> object:
    """Returns the module through which every layer and initializer draws."""
    return _source().backend.random
