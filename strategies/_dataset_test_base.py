"""A base class for tests of datasets."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from strategies import _nest, runtime
from strategies._test_case import TestCase
from strategies.runtime import _iterators


@dataclasses.dataclass(frozen=True)
class _DatasetApi:
    """How one framework's datasets are read."""

    executing_eagerly: Callable[[], bool]
    initializable: Callable[[Any], Any]
    one_shot: Callable[[Any], Any]
    end: type[Exception]


def _reader(dataset: object) -> _DatasetApi:
    if isinstance(dataset, _iterators.Iterable):
        return _DatasetApi(
            runtime.executing_eagerly,
            runtime.make_initializable_iterator,
            lambda dataset: _iterators.Iterator(dataset, starts_itself=True),
            runtime.OutOfRangeError,
        )
    if not any(kind.__module__.startswith("tensorflow.") for kind in type(dataset).__mro__):
        raise TypeError(f"Expected a runtime.Dataset or a tf.data.Dataset, and got {dataset!r}.")
    import tensorflow as tf

    return _DatasetApi(
        tf.executing_eagerly,
        tf.compat.v1.data.make_initializable_iterator,
        tf.compat.v1.data.make_one_shot_iterator,
        tf.errors.OutOfRangeError,
    )


def _comparable(element: Any) -> Any:
    """Returns an element as nested plain values. Lists, tuples and arrays become alike."""
    if hasattr(element, "items"):
        return {key: _comparable(part) for key, part in element.items()}
    if isinstance(element, (list, tuple)):
        return [_comparable(part) for part in element]
    if hasattr(element, "__array__"):
        return _comparable(np.asarray(element).tolist())
    if isinstance(element, float) and np.isnan(element):
        return "NaN"  # So that it equals itself. Real text is bytes by now.
    return element.encode() if isinstance(element, str) else element


class DatasetTestBase(TestCase):
    """Reads datasets alike in graph and eager mode: the embedded runtime's, or TensorFlow's."""

    def getNext(
        self, dataset: Any, requires_initialization: bool = False, shared_name: str | None = None
    ) -> Callable[[], Any]:
        """Returns a function that gives the next element, to be passed to `evaluate`.

        Args:
            dataset: The dataset.
            requires_initialization: In graph mode, whether to initialize the iterator now.
                Otherwise it starts when it is first evaluated, in whichever session that is.
            shared_name: Ignored.
        """
        reader = _reader(dataset)
        if reader.executing_eagerly():
            get_next: Callable[[], Any] = iter(dataset).get_next
            return get_next
        if requires_initialization:
            iterator = reader.initializable(dataset)
            self.evaluate(iterator.initializer)
        else:
            iterator = reader.one_shot(dataset)
        element = iterator.get_next()
        return lambda: element

    def assertDatasetProduces(
        self,
        dataset: Any,
        expected_output: Iterable[Any] | None = None,
        expected_shapes: Any = None,
        expected_error: tuple[type[Exception], str] | None = None,
        requires_initialization: bool = False,
        num_test_iterations: int = 1,
        assert_items_equal: bool = False,
        expected_error_iter: int = 1,
    ) -> None:
        """Asserts that a dataset gives exactly these elements and then ends, or that it fails.

        Args:
            dataset: The dataset.
            expected_output: Its elements.
            expected_shapes: The shape of each part of an element, with None for unknown sizes.
            expected_error: Instead of the output: an error's type, and a regex for its message.
            requires_initialization: As for `getNext`.
            num_test_iterations: How many times to read it from the start.
            assert_items_equal: Whether the elements may come in any order.
            expected_error_iter: Within how many elements the error must come.
        """
        if (expected_output is None) == (expected_error is None):
            raise ValueError("Give exactly one of expected_output and expected_error.")
        if num_test_iterations < 1:
            raise ValueError(f"num_test_iterations must be 1 or more, not {num_test_iterations}.")
        if expected_error is not None:
            with self.assertRaisesRegex(*expected_error):
                get_next = self.getNext(dataset, requires_initialization)
                for _ in range(expected_error_iter):
                    self.evaluate(get_next())
            return
        if expected_shapes is not None:
            shapes = _nest.map_structure(lambda spec: list(spec.shape), dataset.element_spec)
            self.assertEqual(_comparable(shapes), _comparable(expected_shapes), "shapes differ")
        assert expected_output is not None
        expected = _comparable(self.evaluate(list(expected_output)))
        compare = self.assertCountEqual if assert_items_equal else self.assertListEqual
        for _ in range(num_test_iterations):
            # One more than is expected shows a surplus, even in an endless dataset.
            actual = self._read(dataset, len(expected) + 1, requires_initialization)
            compare(_comparable(actual), expected, "the dataset's elements are shown first")

    def _read(self, dataset: Any, limit: int, requires_initialization: bool) -> list[Any]:
        get_next, end = self.getNext(dataset, requires_initialization), _reader(dataset).end
        elements: list[Any] = []
        with contextlib.suppress(end):
            while len(elements) < limit:
                elements.append(self.evaluate(get_next()))
        return elements
