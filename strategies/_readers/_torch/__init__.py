"""PyTorch's tensors and registered containers."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from combinations.backend.arrays import Leaf, Noise, Reader, Trace
from strategies import _torch_internals
from strategies._readers._torch import _noise, _watching


def _leaf(tensor: Any) -> Leaf:
    is_dtensor = hasattr(tensor, "full_tensor")  # Its module is slow to import.
    tensor = tensor.detach()
    if is_dtensor:
        tensor = tensor.full_tensor()
    if hasattr(tensor, "wait"):  # The result of a functional collective.
        tensor = tensor.wait()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype == "bfloat16":
        array = tensor.view(torch.int16).numpy(force=True).view("uint16")
    else:
        array = (tensor.float() if dtype.startswith("float8") else tensor).numpy(force=True)
    return Leaf([array], dtype, "gathered" if is_dtensor else "copies")


class TorchReader(Reader):
    adds_noise = True

    def is_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def leaves(self, values: Sequence[Any]) -> Sequence[Leaf]:
        return [_leaf(value) for value in values]

    def children(self, value: Any) -> Mapping[str, Any] | None:
        children = _torch_internals.children_of(value)
        if children is None:
            return None
        return {f"[{index}]": child for index, child in enumerate(children)}

    def untraced(self, function: Callable[..., None]) -> Callable[..., None]:
        return _torch_internals.left_to_python(function)

    def noisy(self, noise: Noise) -> contextlib.AbstractContextManager[object]:
        return _noise.added(noise)

    def watching(self, trace: Trace) -> contextlib.AbstractContextManager[object]:
        return _watching.watched(trace)


READER = TorchReader()
