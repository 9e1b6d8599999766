"""Reads the parameters of a user's function."""

import inspect
import sys
from collections.abc import Callable


def parameters_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Returns them, even if an annotation names something that only a type checker imports."""
    if sys.version_info >= (3, 14):
        import annotationlib

        signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    else:
        signature = inspect.signature(function)
    return list(signature.parameters.values())
