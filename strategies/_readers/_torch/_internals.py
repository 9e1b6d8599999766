"""Every private name of PyTorch that adding noise and watching modules need."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _python_dispatch, _pytree

__tracebackhide__ = True

Tensor = Any
Module = Any

# What DDP, `torch.compile`, activation checkpointing and FSDP 1 call the module that they wrap.
_WRAPPED = {"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}

without_function_modes = torch._C.DisableTorchFunction


def is_built(module: Module) -> bool:
    return "_modules" in vars(module)


def wraps(module: Module) -> bool:
    return len(module._modules) == 1 and module._modules.keys() <= _WRAPPED


def is_extra_pass() -> bool:
    """Returns whether a module runs only to recompute activations, or to show a stage's shapes."""
    return bool(torch._C._current_graph_task_id() != -1) or any(
        frame.f_globals.get("__name__") == "torch.distributed.pipelining.stage"
        and "inference" in frame.f_code.co_name
        for frame, _ in traceback.walk_stack(None)
    )


def tensors_in(value: object) -> list[Tensor]:
    return [each for each in _pytree.tree_leaves(value) if isinstance(each, torch.Tensor)]


def untraced(function: Callable[..., None]) -> Callable[..., None]:
    # `torch.compiler.disable` would import the compiler, which takes a second.
    compiler = sys.modules.get("torch._dynamo")
    return compiler.disable(function) if compiler else function


@contextlib.contextmanager
def after_each_operator(
    handle: Callable[[str, Sequence[Tensor], list[Tensor]], None],
) -> Iterator[None]:
    """Calls `handle` with each operator's name, arguments and plain results, which it may change.

    That is below autograd, autocast and DTensor. `torch.compile` does nothing meanwhile.
    """

    class Mode(_python_dispatch.TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __torch_dispatch__(
            self, operator: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
        ) -> object:
            if any(hasattr(each, "full_tensor") for each in types):
                return NotImplemented  # DTensor comes back with its local tensors.
            result = operator(*args, **(kwargs or {}))
            results = result if isinstance(result, tuple | list) else [result]
            plain = [x for x in results if type(x) in (torch.Tensor, torch.nn.Parameter)]
            if plain := [x for x in plain if x.layout == torch.strided and not x.is_meta]:
                handle(operator.__name__.partition(".")[0], args, plain)
            return result

    with torch.compiler.set_stance("force_eager"), Mode():
        yield
