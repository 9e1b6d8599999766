"""Keras 3's variables, each of which wraps one of the framework underneath."""

import contextlib
import functools
import sys
import typing
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

from combinations.backend import arrays
from strategies import _keras_internals


class KerasReader(arrays.Reader):
    def is_array(self, value: Any) -> bool:
        # Keras 2 has no such class.
        return isinstance(value, getattr(sys.modules["keras"], "Variable", ()))

    def leaves(self, values: Sequence[Any]) -> Sequence[arrays.Leaf]:
        return [typing.cast(arrays.Leaf, arrays.read(each.value)) for each in values]

    @contextlib.contextmanager
    def watching(self, trace: arrays.Trace) -> Iterator[None]:
        """Notes the draws. From one seed, each backend draws other numbers."""
        keras = sys.modules["keras"]
        functions = _keras_internals.random_functions()

        def draw(function: Any, *args: object, **kwargs: object) -> object:
            fingerprint = keras.config.backend(), [getattr(x, "shape", x) for x in args[:1]]
            trace.drew(f"keras.random.{function.__name__}", str(fingerprint))
            return function(*args, **kwargs)

        with contextlib.ExitStack() as stack:
            for name in ("dropout", "normal", "randint", "truncated_normal", "uniform"):
                noting = functools.partial(draw, getattr(functions, name))
                stack.enter_context(mock.patch.object(functions, name, noting))
            yield


READER = KerasReader()
