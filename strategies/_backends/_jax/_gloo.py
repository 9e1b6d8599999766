"""Interrupts the collectives of CPU devices, which JAX cannot cancel."""

import contextlib
import os
import pathlib
import re
import socket
from collections.abc import Iterator
from typing import Any
from unittest import mock

from strategies._backends._jax import _internals

_DESCRIPTORS = pathlib.Path("/proc/self/fdinfo")
_ADDRESS_BYTES = 1024

# The descriptors on which gloo polls its sockets.
_gloo_loops: set[str] = set()


def _event_loops() -> set[str]:
    found = set()
    for name in os.listdir(_DESCRIPTORS) if _DESCRIPTORS.exists() else ():
        with contextlib.suppress(OSError):
            if "eventpoll" in os.readlink(f"/proc/self/fd/{name}"):
                found.add(name)
    return found


def watching_gloo(**settings: Any) -> Any:
    """Returns a patch under which JAX starts so that `interrupt` works, with gloo's `settings`."""
    home, name = _internals.gloo_factory()
    make = getattr(home, name)

    def make_watched(**arguments: Any) -> Any:
        before = _event_loops()
        collectives = make(**arguments, **settings)
        _gloo_loops.update(_event_loops() - before)
        return collectives

    return mock.patch.object(home, name, make_watched)


def interrupt() -> None:
    """XLA cannot cancel a collective, but fails one whose connection breaks. This needs Linux."""
    for loop in _gloo_loops:
        for number in re.findall(r"tfd:\s*(\d+)", (_DESCRIPTORS / loop).read_text()):
            with contextlib.suppress(OSError), _borrowed(int(number)) as connection:
                connection.getpeername()  # This raises for the socket that listens.
                connection.shutdown(socket.SHUT_RDWR)


def refuse_connections() -> None:
    """Fails a first collective, which waits for its peers' addresses, by giving it empty ones."""
    store = _internals.key_value_store()
    for folder in {key.rpartition("/")[0] for key, _ in store.key_value_dir_get_bytes("cpu:gloo")}:
        for rank in range(folder.count(",") + 1):  # It is named for its devices.
            with contextlib.suppress(RuntimeError):  # That rank has given its own.
                store.key_value_set_bytes(f"{folder}/{rank}", bytes(_ADDRESS_BYTES))


@contextlib.contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    connection = socket.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()
