"""Keeps what each module takes and gives, and the gradients, up to the first optimizer step.

It wraps `Module.__call__`, and so sees a module from outside its hooks, where tensor parallelism
has done its work. It starts no collective until the parameters' gradients are gathered.
"""

import contextlib
import functools
import gc
import zlib
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from combinations.backend.arrays import Site, Trace
from strategies import _torch_internals
from strategies._torch_internals import Module, Tensor

__tracebackhide__ = True

_call = torch.nn.Module.__call__


def _named(module: Module, name: str = "") -> Iterator[tuple[Module, str]]:
    """As `named_modules`, but a wrapper adds nothing to a name."""
    yield module, name
    for step, child in module.named_children():
        yield from _named(
            child, name if _torch_internals.wraps(module) else f"{name}.{step}".lstrip(".")
        )


def _random_state() -> int:
    return zlib.crc32(torch.default_generator.get_state().numpy())


def _kind(module: Module) -> str:
    return type(module).__name__.removeprefix("FSDP")


class _Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace, self._is_on = trace, True
        self._sites: dict[Module, Site] = {}
        self._models: list[str] = []
        self._inside: list[str] = []
        # A module may return its child's output, and the gradient reaches the outer one first.
        self._givers: dict[Tensor, list[Site]] = WeakIdKeyDictionary()

    def __torch_function__(
        self, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        before = self._is_on and _random_state()
        result = function(*args, **(kwargs or {}))
        if self._is_on and before != _random_state():
            fingerprint = getattr(result, "shape", None), _random_state()
            self._trace.drew(function.__name__, fingerprint, *self._inside[-1:])
        return result

    def _name_model_of(self, module: Module) -> None:
        """A test may call a model's layers itself, so the model is found among all modules."""
        modules = (each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module))
        trees = (dict(_named(each)) for each in modules if _torch_internals.is_built(each))
        names = max((each for each in trees if module in each), key=len)
        kind = _kind(next(x for x in names if not _torch_internals.wraps(x)))
        prefix = f"{kind}#{self._models.count(kind) + 1}" if self._models else ""
        self._models.append(kind)
        for each, name in names.items():
            holds = frozenset(step for x, step in _named(each) if [*x.parameters(recurse=False)])
            site = Site(f"{prefix}.{name}".strip("."), _kind(each), "", holds)
            self._sites.setdefault(each, site)

    def call(self, module: Module, *args: object, **kwargs: object) -> object:
        if not self._is_on or _torch_internals.wraps(module) or _torch_internals.is_extra_pass():
            return _call(module, *args, **kwargs)
        if module not in self._sites:
            if self._inside:  # No module holds it, so it counts as its caller's code.
                return _call(module, *args, **kwargs)
            self._name_model_of(module)
        place = Trace.place_outside("torch.", "transformers.modeling_layers", __name__)
        site = self._sites[module] = self._sites[module]._replace(place=place)
        aliases: dict[int, Tensor] = {}
        args = tuple(self._taken(site, str(i), each, aliases) for i, each in enumerate(args))
        kwargs = {key: self._taken(site, key, each, aliases) for key, each in kwargs.items()}
        self._inside.append(site.module)
        try:
            result = _call(module, *args, **kwargs)
        finally:
            self._inside.pop()
        for index, tensor in enumerate(_torch_internals.tensors_in(result)):
            self._keep([site._replace(side="output", slot=str(index))], tensor)
            if tensor.grad_fn:
                if tensor not in self._givers:
                    tensor.register_hook(
                        functools.partial(self._keep, self._givers.setdefault(tensor, []))
                    )
                self._givers[tensor].insert(
                    0, site._replace(side="output's gradient", slot=str(index))
                )
        return result

    def _taken(self, site: Site, slot: str, value: Any, aliases: dict[int, Tensor]) -> object:
        """Returns an argument, or an alias whose gradient is only what this module gives back."""
        for index, tensor in enumerate(_torch_internals.tensors_in(value)):
            self._keep([site._replace(slot=f"{slot}.{index}")], tensor)
        if not (torch.is_tensor(value) and value.requires_grad and torch.is_grad_enabled()):
            return value
        if id(value) not in aliases:
            aliases[id(value)] = value.view_as(value)
            sites = [site._replace(side="input's gradient", slot=slot)]
            aliases[id(value)].register_hook(functools.partial(self._keep, sites))
        return aliases[id(value)]

    def _keep(self, sites: Sequence[Site], tensor: Tensor) -> None:
        with torch.no_grad(), _torch_internals.without_function_modes():
            for site in sites if self._is_on and tensor is not None else ():
                self._trace.add(site, tensor.to_local() if hasattr(tensor, "to_local") else tensor)

    def stop(self, *_: object) -> None:
        for module, site in self._sites.items() if self._is_on else ():
            for name, parameter in module.named_parameters(recurse=False):
                self._trace.add(
                    site._replace(side="parameter's gradient", slot=name), parameter.grad
                )
        self._is_on = False


@contextlib.contextmanager
def watched(trace: Trace) -> Iterator[None]:
    watcher = _Watcher(trace)
    with (
        torch.compiler.set_stance("force_eager"),
        mock.patch.object(torch.nn.Module, "__call__", lambda *a, **k: watcher.call(*a, **k)),
        register_optimizer_step_pre_hook(watcher.stop),
        watcher,
    ):
        yield
        watcher.stop()
