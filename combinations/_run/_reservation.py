"""Reserves virtual CPUs early: a framework fixes its devices when it starts."""

import contextlib
from collections.abc import Iterable

from combinations import _options
from combinations._adapters import _choice, _registry, _task
from combinations._adapters._protocol import Backend, Devices, UnsupportedError, part_of
from combinations._matrix._values import NamedBackend
from combinations._run import _requirements
from combinations._run._distribution import NamedDistribution

_seen: dict[NamedDistribution, None] = {}
_reserved: dict[tuple[str, bool], int] = {}


def reserve_all(backend: Backend, *fixtures: NamedDistribution) -> None:
    """Reserves for `fixtures`, and for all that `generate` has seen, if it has not yet.

    The preflight calls this too, since absl parses its flags only after `generate` has run.
    """
    _seen.update(dict.fromkeys(fixtures))
    simulate = _options.SIMULATE.value()
    for fixture in list(_seen)[_reserved.get((backend.name, simulate), 0) :]:
        if topology := _requirements.topology_of(fixture):
            # A broken driver fails the cases that need it, in their preflight, and no others.
            with contextlib.suppress(RuntimeError):
                lacking = bool(_requirements.of_distribution(fixture).lacking(backend))
                if simulate or not lacking:
                    part_of(backend, Devices).reserve(topology, lacking)
    _reserved[backend.name, simulate] = len(_seen)


def reserve_for(values: Iterable[object], module_name: str, owner: type | None) -> None:
    """Reserves for the fixtures among a matrix's `values`, on each backend that they may get."""
    fixtures = [value for value in values if isinstance(value, NamedDistribution)]
    if not fixtures or _task.current() is not None:  # A worker's devices are its cluster's.
        return
    _seen.update(dict.fromkeys(fixtures))
    names = {value.name for value in values if isinstance(value, NamedBackend)}
    option = _options.BACKEND.text() and _choice.named_by({})
    names = names or ({option} if option else {*_choice.imported_frameworks(module_name, owner)})
    for name in sorted(names - {"numpy"}):
        # The preflight meets the same trouble, and reports it for each case.
        with contextlib.suppress(UnsupportedError, ValueError):
            reserve_all(_registry.load(name))
