"""Every private name of JAX that the backend uses."""

from typing import Any

from jax._src import dispatch, distributed
from jax._src.lib import _jax

# Where the function is that makes the collectives of CPU devices.
GLOO_FACTORY = (_jax, "make_gloo_tcp_collectives")


def key_value_store() -> Any:
    """Returns the client through which the processes of a cluster exchange their addresses."""
    return distributed.global_state.client


def forget_effects() -> None:
    """Drops the last computation of each device, whose error JAX would raise again and again."""
    dispatch.runtime_tokens.clear()
