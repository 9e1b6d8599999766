"""Adds noise to the results of PyTorch's operators that add up many terms."""

import contextlib
import functools
import re
from collections.abc import Sequence

import torch

from combinations.backend.arrays import Noise
from strategies import _torch_internals
from strategies._torch_internals import Tensor

__tracebackhide__ = True

# Each kind of operator, by a word of its name.
_KINDS = {
    "product": r"(add|badd)?b?mm|(add)?mv|v?dot|matmul|linear|einsum|conv(olution|\dd)?"
    r"|attention|rnn|lstm|gru",
    "sum": r"^(nan)?(sum|mean)$",
    "other": r"norm|softmax|logsumexp|cumsum|var|std|loss|entropy|avg|embedding_(dense|bag)"
    r"|(index|scatter)_add",
}
_TF32_EPSILON = 2.0**-10


@functools.cache
def _kind(operator: str) -> str | None:
    if operator.startswith("upsample"):  # Which may be "linear".
        return None
    return next(
        (k for k, word in _KINDS.items() if re.search(f"(^|_)({word})(_|$)", operator)), None
    )


def _epsilon_of_product(operator: str, device_type: str) -> float:
    """Returns how finely a float32 product rounds its inputs, given the user's settings."""
    try:
        precision = torch.get_float32_matmul_precision()
        has_tf32 = device_type == "gpu" and torch.backends.cudnn.allow_tf32
    except RuntimeError:  # The user has set the newer `fp32_precision`.
        precision = "high" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"
        has_tf32 = device_type == "gpu" and torch.backends.cudnn.conv.fp32_precision == "tf32"
    if re.search("conv|rnn|lstm|gru", operator):
        return _TF32_EPSILON if has_tf32 else 0.0
    return {"high": _TF32_EPSILON, "medium": 2.0**-7}.get(precision, 0.0)


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)).numpy(force=True)


def _perturb(noise: Noise, operator: str, args: Sequence[Tensor], results: list[Tensor]) -> None:
    if (kind := _kind(operator)) is None:
        return
    for result in results:
        if not result.is_floating_point() or not result.numel() or result.element_size() < 2:
            continue
        epsilon = torch.finfo(result.dtype).eps
        if kind == "product" and result.dtype == torch.float32:
            epsilon = max(epsilon, _epsilon_of_product(operator, noise.device_type))
        terms = _wide(args[0]) if kind == "sum" else None
        noisy = noise.added_to(_wide(result), epsilon, terms, is_mean="mean" in operator)
        result.copy_(torch.from_numpy(noisy))


def added(noise: Noise) -> contextlib.AbstractContextManager[object]:
    if not noise.gain:
        return torch.compiler.set_stance("force_eager")  # type: ignore[no-any-return]
    return _torch_internals.after_each_operator(functools.partial(_perturb, noise))
