"""Stands between a program and the tensors that it has lent to an asynchronous call.

The call runs on copies, so its result reaches the program only when the buffers are given back.
Until then a tensor that awaits a result raises when it is used. Its memory holds NaN, for those
that read it through another tensor, and is compared at the end, for those that write to it.
"""

import ctypes
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from strategies import _torch_internals
from strategies._backends._torch._operators import flat

__tracebackhide__ = True

# Operators that take a tensor and do not touch its values, besides those that make a view.
_NEEDS_NO_VALUES = re.compile(r"^(new_|is_|sym_|_has_|_?unsafe_(view|split|chunk))|_(like|as)$")
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}

# Who has each tensor that awaits a result, by its id.
_borrowers: dict[int, "Buffers"] = {}


@functools.cache
def _nan(dtype: torch.dtype) -> bytes:
    """Returns a signalling NaN, if the type has one. Any arithmetic changes its bits."""
    if not dtype.is_floating_point or dtype.itemsize not in _INTEGERS:
        return b""
    bits = torch.tensor(math.inf, dtype=dtype, device="cpu").view(_INTEGERS[dtype.itemsize]) + 1
    return ctypes.string_at(bits.data_ptr(), dtype.itemsize)


class _Memory:
    """A dense tensor's bytes. Neither autograd nor a dispatch mode sees what is done to them."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.start, self.size = int(tensor.data_ptr()), int(tensor.nbytes)
        self._storage = tensor.untyped_storage()
        self._allocation = (self._storage.data_ptr(), self._storage.nbytes())

    @property
    def is_freed(self) -> bool:
        return (self._storage.data_ptr(), self._storage.nbytes()) != self._allocation

    def overlaps(self, other: "_Memory") -> bool:
        return self.start < other.start + other.size and other.start < self.start + self.size

    def _view(self) -> memoryview:
        return memoryview((ctypes.c_char * self.size).from_address(self.start))

    def read(self) -> bytes:
        return bytes(self._view())

    def holds(self, content: bytes) -> bool:
        return not self.is_freed and content.startswith(self._view())  # `==` goes item by item.

    def write(self, source: bytes | int) -> None:
        if not self.is_freed:
            ctypes.memmove(self.start, source, self.size)


class Buffers:
    """The tensors of one call.

    Args:
        call: The call and its line, for messages.
        inputs: Those that it sends.
        outputs: Those that it fills.

    Attributes:
        has_nan: Whether any was filled with NaN.
    """

    def __init__(
        self, call: str, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
    ) -> None:
        self.call, self.has_nan = call, False
        self._pairs: list[tuple[torch.Tensor, torch.Tensor]] = []
        for tensor in {id(each): each for each in (*inputs, *outputs)}.values():
            if tensor.layout == torch.strided and tensor.numel():
                copy = tensor.detach().clone()
                if copy.stride() == tensor.stride():  # Or the copy would mend a gap in it.
                    self._pairs.append((tensor, copy))
        filled = set(map(id, outputs))
        self._inputs = [_Memory(each) for each, _ in self._pairs if id(each) not in filled]
        self._outputs = [(t, _Memory(t), copy) for t, copy in self._pairs if id(t) in filled]
        self._expected: list[tuple[_Memory, bytes]] = []
        self._hidden: list[torch.Tensor] = []

    def as_copies(self, value: Any) -> Any:
        return _replaced(value, {id(tensor): copy for tensor, copy in self._pairs})

    def as_originals(self, value: Any) -> Any:
        return _replaced(value, {id(copy): tensor for tensor, copy in self._pairs})

    def lend(self) -> None:
        """Takes the tensors from the program, once the call has started."""
        self._expected = [(memory, memory.read()) for memory in self._inputs]
        for tensor, memory, _ in self._outputs:
            # A gather in place leaves this rank's part where it is, and that may be read.
            is_in_place = any(map(memory.overlaps, self._inputs))
            if filling := b"" if is_in_place else _nan(tensor.dtype) * tensor.numel():
                memory.write(filling)
                self.has_nan = True
            self._expected.append((memory, filling or memory.read()))
            if not is_in_place:
                self.hide(tensor)

    def hide(self, tensor: torch.Tensor) -> None:
        kind: type = type(tensor)
        if kind in (torch.Tensor, torch.nn.Parameter):
            self._hidden.append(tensor)
            _borrowers[id(tensor)] = self
            tensor.__class__ = _unready(kind)

    def give_back(self) -> bool:
        """Copies the results in, and returns whether the program had left the buffers alone."""
        while self._hidden:
            tensor = self._hidden.pop()
            tensor.__class__ = type(tensor).__bases__[0]
            del _borrowers[id(tensor)]
        expected, self._expected = self._expected, []
        is_untouched = all(memory.holds(content) for memory, content in expected)
        for _, memory, copy in self._outputs:
            memory.write(copy.data_ptr())
        return is_untouched


def _replaced(value: Any, by_id: dict[int, torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [_replaced(each, by_id) for each in value]
    return by_id.get(id(value), value)


def _too_early(buffers: Buffers) -> RuntimeError:
    return RuntimeError(
        f"This uses the result of {buffers.call}, which has not been awaited. "
        "Call wait() on what that call returned first."
    )


def _check_operator(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    tensors = flat([*args, *kwargs.values()])
    buffers = next(filter(None, map(_borrowers.get, map(id, tensors))), None)
    name = operator.overloadpacket.__name__
    is_harmless = torch.Tag.inplace_view in operator.tags or _NEEDS_NO_VALUES.search(name)
    if buffers and not (operator.is_view or is_harmless):
        raise _too_early(buffers)
    result = operator(*args, **kwargs)
    if operator.is_view and (buffers := _borrowers.get(id(args[0]))):
        for view in flat(result):
            buffers.hide(view)
    return result


@_torch_internals.untraced
def _check_function(
    cls: type,
    function: Callable[..., Any],
    types: Any,
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    kwargs = kwargs or {}
    # These two read the memory with no operator.
    is_copy = function is torch.Tensor.numpy and kwargs.get("force")
    if (is_copy or function is torch.Tensor.tolist) and (buffers := _borrowers.get(id(args[0]))):
        raise _too_early(buffers)
    with _torch_internals.dispatching_to(_check_operator):
        return function(*args, **kwargs)


@functools.cache
def _unready(base: type) -> type:
    return type(base.__name__, (base,), {"__torch_function__": classmethod(_check_function)})
