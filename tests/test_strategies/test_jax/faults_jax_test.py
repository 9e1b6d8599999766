"""The pool's guarantees, on JAX."""

import socket

from absl.testing import absltest, parameterized

from tests import frameworks
from tests.test_strategies import faults

frameworks.check_installed("jax")


def own_addresses():
    """JAX gives gloo no interface, so gloo listens where this machine's name resolves."""
    try:
        yield from (each[4][0] for each in socket.getaddrinfo(socket.gethostname(), None))
    except socket.gaierror:
        return


class FaultTest(faults.on("jax", other_hosts=own_addresses()), parameterized.TestCase):
    pass


if __name__ == "__main__":
    absltest.main()
