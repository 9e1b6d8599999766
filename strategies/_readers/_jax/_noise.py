"""Adds noise to the results of JAX's products and sums, of which norms and attention are made.

Each is compiled with a callback after it, so this works under any `jit`, `grad`, `scan` or
`shard_map`. The callback looks up the noise, so that all noisy runs share one compiled program.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from combinations.backend.arrays import Noise
from strategies._backends._jax import _internals
from strategies._backends._jax._internals import Array

__tracebackhide__ = True

_TF32_EPSILON = 2.0**-10
# How finely a float32 product rounds its inputs, unless it asks for a precision.
_DEFAULT_EPSILONS = {"cpu": 0.0, "gpu": _TF32_EPSILON, "tpu": 2.0**-7}

_noise = Noise()


def _wide(array: Array) -> Array:
    return array.astype(np.promote_types(array.dtype, np.float32))


def _epsilon(array: Array) -> float:
    """Returns 0 for an array that gets no noise."""
    is_float = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize > 1
    return float(jnp.finfo(array.dtype).eps) if is_float and array.size else 0.0


def _product(result: Array, operands: Sequence[Array], parameters: Mapping[str, object]) -> Array:
    if not _epsilon(result):
        return result
    epsilons = [_epsilon(each) for each in (result, *operands)]
    precision = str(parameters.get("precision")).upper()
    if result.dtype == np.float32 and "HIGHEST" not in precision and precision != "F32_F32_F32":
        is_tf32 = "HIGH" in precision or "TF32" in precision
        epsilons.append(_TF32_EPSILON if is_tf32 else _DEFAULT_EPSILONS[_noise.device_type])
    return _noise.added_to(_wide(result), max(epsilons)).astype(result.dtype)


def _sum(result: Array, operands: Sequence[Array], _: object) -> Array:
    (terms,) = operands
    if not _epsilon(terms):
        return result
    return _noise.added_to(_wide(result), _epsilon(result), _wide(terms)).astype(result.dtype)


@functools.cache
def _install() -> None:
    products = dict.fromkeys([lax.dot_general_p, lax.conv_general_dilated_p], _product)
    _internals.change_results({**products, lax.reduce_sum_p: _sum})


@contextlib.contextmanager
def added(noise: Noise) -> Iterator[None]:
    global _noise
    _install()
    _noise = noise
    try:
        yield
    finally:
        _noise = Noise()
