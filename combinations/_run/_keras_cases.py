"""Decides what Keras 3 means for a case: which backend it must have, and whose optimizers."""

import functools
import numbers

from combinations._adapters import _choice, _imports, _keras
from combinations._run._body import Body
from combinations._run._case import CaseRun


@functools.lru_cache(maxsize=256)
def _module_imports_keras(module_name: str, owner: type | None) -> bool:
    return _choice.imports_keras(_imports.Imports.of(module_name, owner))


@functools.lru_cache(maxsize=16)
def _body_imports_keras(body: Body) -> bool:
    return _imports.imports_inside(body.function, "keras")


def _imports_keras(run: CaseRun) -> bool:
    return _module_imports_keras(*run.home()) or _body_imports_keras(run.case.test.body)


def backend_for(run: CaseRun) -> str | None:
    """Returns the backend that Keras must have where a case runs, or None if it uses no Keras."""
    if run.backend_name is None or not _imports_keras(run):
        return None
    if _choice.named_by(run.case.row.values):
        _keras.check_runs_on(run.backend_name)
        return run.backend_name
    return _keras.backend_name()


def check_backend(run: CaseRun) -> None:
    """Keeps a case from passing under one backend's name while Keras runs on another."""
    actual = _keras.backend_name()
    if actual and (wanted := backend_for(run)) not in (None, actual):
        raise RuntimeError(
            f"This case is for the {wanted} backend, but Keras is on {actual}. Remove any call "
            f"of keras.config.set_backend, or run it with KERAS_BACKEND={wanted}."
        )


def wants_keras_optimizer(
    run: CaseRun, args: tuple[object, ...], kwargs: dict[str, object]
) -> bool:
    """Returns whether an optimizer fixture, called so, is to build one of Keras 3.

    It is if the test imports Keras, and nothing shows that it means the framework's own.
    """
    if _keras.backend_name() is None:
        return False
    is_rate = not args or isinstance(args[0], numbers.Real) or callable(args[0])
    imports = _imports.Imports.of(*run.home())
    has_others = not imports.packages.isdisjoint(["optax", "tf_keras"])
    return is_rate and "params" not in kwargs and not has_others and _imports_keras(run)
