"""Keras 3's variables, each of which wraps one of the framework underneath."""

import sys
import typing
from collections.abc import Sequence
from typing import Any

from combinations.backend import arrays


class KerasReader(arrays.Reader):
    def is_array(self, value: Any) -> bool:
        # Keras 2 has no such class.
        return isinstance(value, getattr(sys.modules["keras"], "Variable", ()))

    def leaves(self, values: Sequence[Any]) -> Sequence[arrays.Leaf]:
        return [typing.cast(arrays.Leaf, arrays.read(each.value)) for each in values]


READER = KerasReader()
