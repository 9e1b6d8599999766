"""JAX's global settings."""

import contextlib
import functools
import re
from collections.abc import Iterator

import jax

from strategies._backends import _settings
from strategies._backends._settings import Setting

# These choose a process's devices, which is its fixture's job.
_OF_DEVICES = re.compile(
    r"jax_(platforms|platform_name|num_cpu_devices|\w+_visible_devices|xla_backend|backend_target"
    r"|cpu_collectives_implementation|cross_host_transfer_socket_address)"
)


@functools.cache
def _table(names: tuple[str, ...]) -> _settings.Table:
    def of(name: str) -> Setting:
        def get() -> object:
            return getattr(jax.config, name) if hasattr(jax.config, name) else jax.config.read(name)

        return Setting(
            get, functools.partial(jax.config.update, name), name != "jax_default_device"
        )

    # Sorted, so that `jax_transfer_guard` comes before the three that it overwrites.
    own = {name: of(name) for name in sorted(names) if not _OF_DEVICES.fullmatch(name)}
    return {**_settings.NUMPY, **own}


def table() -> _settings.Table:
    """Returns all that are defined so far. Importing a part of JAX may add some."""
    return _table(tuple(jax.config.values))


@contextlib.contextmanager
def keeping_mesh() -> Iterator[None]:
    """Undoes a bare `jax.set_mesh(mesh)`. Some releases can read it only by changing it."""
    before = jax.sharding.set_mesh(None)
    if not isinstance(before, jax.sharding.Mesh | None):
        put_back = functools.partial(before.__exit__, None, None, None)
    else:  # JAX 0.6 returns the mesh itself.
        put_back = functools.partial(jax.sharding.set_mesh, before)
    put_back()
    try:
        yield
    finally:
        put_back()
