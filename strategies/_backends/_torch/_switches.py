"""PyTorch's global settings."""

import sys
from functools import partial

import torch
import torch.distributed as dist

from strategies import _torch_internals
from strategies._backends import _settings
from strategies._backends._settings import Setting


def _autocast(device: str) -> dict[str, Setting]:
    pairs = {
        "": (torch.is_autocast_enabled, torch.set_autocast_enabled),
        " dtype": (torch.get_autocast_dtype, torch.set_autocast_dtype),
    }
    return {
        f"{device} autocast{name}": Setting(partial(get, device), partial(write, device))
        for name, (get, write) in pairs.items()
    }


TABLE: _settings.Table = {
    **_settings.NUMPY,
    "dtype": Setting(torch.get_default_dtype, torch.set_default_dtype),
    # With no index, which would put every rank on one card.
    "device": Setting(
        lambda: torch.empty(0).device.type,
        lambda kind: torch.set_default_device(None if kind == "cpu" else kind),
    ),
    "grad": Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    "anomaly": Setting(
        lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda pair: torch.set_anomaly_enabled(*pair),
    ),
    "deterministic": Setting(
        lambda: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        lambda pair: torch.use_deterministic_algorithms(pair[0], warn_only=pair[1]),
    ),
    "flush denormal": Setting(lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    "threads": Setting(torch.get_num_threads, torch.set_num_threads, travels=False),
    "debug level": Setting(
        lambda: dist.get_debug_level().name,
        lambda name: dist.set_debug_level(getattr(dist.DebugLevel, name)),
    ),
    "autocast cache": Setting(torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
    **_autocast("cpu"),
    **_autocast("cuda"),
    **{
        name: Setting(*(getattr(torch.__future__, f"{verb}_{name}") for verb in ("get", "set")))
        for name in ("overwrite_module_params_on_conversion", "swap_module_params_on_conversion")
    },
    **{name: Setting(*pair) for name, pair in _torch_internals.switches().items()},
}
