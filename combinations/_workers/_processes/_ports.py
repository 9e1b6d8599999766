"""Finds a port that will still be free when a task binds it, seconds later."""

import contextlib
import errno
import random
import socket
from collections.abc import Collection

# Systems give ports from 32768 up to any program that asks for none in particular. Those from
# 20000 are for the ranks of a launcher to meet.
_PORTS = range(10_000, 20_000)
_TRIES = 200


def bind_to_lasting(probe: socket.SocketType) -> None:
    """Binds a socket to a port that the system will not give away once the socket is closed."""
    # Not the global generator, which concurrent test processes may have seeded alike.
    for port in random.SystemRandom().sample(_PORTS, _TRIES):
        try:
            # On every address: gRPC binds them all, and behind NAT a host's is not one of its own.
            probe.bind(("", port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return
    raise OSError(
        errno.EADDRINUSE,
        f"Found no free port from {_PORTS[0]} to {_PORTS[-1]}. End the servers that hold them.",
    )


def find_lasting(taken: Collection[int]) -> int:
    """Returns such a port that is free just now, and not among `taken`."""
    while True:
        with contextlib.closing(socket.SocketType()) as probe:
            bind_to_lasting(probe)
            if (port := int(probe.getsockname()[1])) not in taken:
                return port
