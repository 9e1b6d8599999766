"""For an adapter that runs suites written for its framework's own test machinery."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from combinations._adapters import _choice
from combinations._adapters._protocol import Backend, UnsupportedError
from combinations._adapters._registry import load
from combinations._collect import _generate
from combinations._matrix._algebra import Matrix
from combinations._report import _rerun
from combinations._run import _default_hooks, _preflight
from combinations._run._hooks import TestCombination
from combinations._run._state import STATE

__all__ = ["DEFAULT_HOOKS", "for_module", "generate_on", "load", "set_start_up", "target_hardware"]

# The hooks that `generate` always has: for `mode`, for `tf_api_version`, and for distributions.
DEFAULT_HOOKS: tuple[TestCombination, ...] = _default_hooks.DEFAULTS


def generate_on(
    backend: str,
    matrix: Matrix,
    hooks: Iterable[TestCombination],
    defaults: Iterable[TestCombination],
) -> Callable[[Any], Any]:
    """Returns a `generate` decorator whose cases run on one backend.

    As in TensorFlow, a second one below it may set a hook's key again, and its value holds.

    Args:
        backend: The backend's name.
        matrix: The combinations.
        hooks: The test's own hooks.
        defaults: Those of `DEFAULT_HOOKS` that apply.
    """
    defaults = (_default_hooks.on_backend(backend), *defaults)
    return _generate.generate_with(defaults, matrix, hooks, allow_override=True)


def set_start_up(
    *, module: str | None = None, in_workers: str | None = None, preload: Sequence[str] = ()
) -> None:
    """Says how this program was set up, so that its workers and a rerun are set up alike.

    Args:
        module: The test file was started as `python -m MODULE FILE`.
        in_workers: "module:function", which each worker calls once before it imports a test.
        preload: A backend's name, then its `Clusters.preload()`: the process from which workers
            are forked starts to import these now, while this one does.
    """
    if module:
        _rerun.launcher[:] = ["-m", module]
    if in_workers:
        STATE.startup_calls.append(in_workers)
    if preload:
        from combinations._workers._processes import _group  # Slow, and seldom needed.

        _group.start_servers(preload[0], preload[1:], is_early=False)


def for_module(name: str) -> list[Backend]:
    """Returns the installed backends that the tests of a module get, unless they name their own.

    Args:
        name: The module's name in `sys.modules`.
    """
    chosen = _choice.named_by({})
    backends = []
    for each in [chosen] if chosen else _choice.imported_frameworks(name, None) or ["numpy"]:
        with contextlib.suppress(UnsupportedError):  # Each case that needs it skips, and says so.
            backends.append(load(each))
    return backends


def target_hardware() -> str | None:
    """Returns "GPU" or "TPU" if this program is named as a Bazel target for that hardware."""
    return _preflight.program_kind()
