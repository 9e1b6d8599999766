"""Keeps what each Flax module takes and gives, and the gradients, for NNX and for Linen."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from combinations.backend.arrays import Site, Trace
from strategies._readers._jax import _callbacks

__tracebackhide__ = True


def _tapped(tree: object, site: Site, gradients_site: Site) -> Any:
    """Returns a tree whose arrays are sent out, as their gradients will be."""

    def tap(slot: str, array: Any) -> object:
        if not isinstance(array, jax.Array) or jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            return array
        _callbacks.send(array, site._replace(slot=slot))

        def backward(_: None, gradient: object) -> tuple[object]:
            _callbacks.send(gradient, gradients_site._replace(slot=slot))
            return (gradient,)

        identity = jax.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), backward)
        return identity(array) if jnp.issubdtype(array.dtype, jnp.floating) else array

    # Any other container, such as a module, must reach the callee as the object that it is.
    return jax.tree.map_with_path(
        lambda path, x: tap(jax.tree_util.keystr(path), x),
        tree,
        is_leaf=lambda x: type(x) not in (tuple, list, dict),
    )


def _call(function: Callable[..., object], module: object, name: str, *arguments: Any) -> object:
    site = Site(name, type(module).__name__, Trace.place_outside("flax.", "jax.", __name__))
    args, kwargs = _tapped(arguments, site, site._replace(side="input's gradient"))
    result = function(*args, **kwargs)
    return _tapped(result, site._replace(side="output"), site._replace(side="output's gradient"))


def _of_linen(function: Callable[..., object], args: Any, kwargs: Any, context: Any) -> object:
    module = context.module
    if context.method_name != "__call__" or not module.scope or module.is_initializing():
        return function(*args, **kwargs)
    return _call(function, module, ".".join(module.path), args, kwargs)


def _subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_subclasses, kind.__subclasses__()))


@contextlib.contextmanager
def _watching_nnx(nnx: Any) -> Iterator[None]:
    # For each call under way: its module, and the names of those in it. A transform makes copies.
    stack: list[tuple[object, dict[int, str]]] = []

    def wrapped(function: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(function)
        def call(module: object, *args: object, **kwargs: object) -> object:
            outer, names = stack[-1] if stack else (None, {})
            if module is outer:  # It calls its base class.
                return function(module, *args, **kwargs)
            if id(module) not in names:
                root = [names[id(outer)], type(module).__name__] if stack else []
                paths = nnx.iter_graph(module)
                names = {id(x): ".".join(map(str, [*root, *path])).strip(".") for path, x in paths}
            stack.append((module, names))
            try:
                bound = functools.partial(function, module)
                return _call(bound, module, names[id(module)], args, kwargs)
            finally:
                stack.pop()

        return call

    with contextlib.ExitStack() as patches:
        for kind in (each for each in _subclasses(nnx.Module) if "__call__" in vars(each)):
            patches.enter_context(mock.patch.object(kind, "__call__", wrapped(kind.__call__)))
        yield


@contextlib.contextmanager
def watched() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        jax.clear_caches()  # What was traced before is not watched, and what is traced now is.
        stack.callback(jax.clear_caches)
        if linen := sys.modules.get("flax.linen"):
            stack.enter_context(linen.intercept_methods(_of_linen))
        if nnx := sys.modules.get("flax.nnx"):
            stack.enter_context(_watching_nnx(nnx))
        yield
