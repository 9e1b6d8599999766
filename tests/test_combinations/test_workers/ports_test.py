"""A port that is handed out now must still be free when its task binds it."""

import contextlib
import random
import socket
from unittest import mock

from absl.testing import absltest

from combinations import multi_process_runner
from combinations._workers._processes import _ports


def ports_of_a_spec(count):
    spec = multi_process_runner.create_cluster_spec(num_workers=count)
    return [int(address.rpartition(":")[2]) for address in spec["worker"]]


class PortsTest(absltest.TestCase):
    def test_the_system_gives_none_of_a_spec_to_another_program(self):
        ours, given = ports_of_a_spec(32), set()
        for _ in range(5000):
            with socket.socket() as other:
                other.bind(("127.0.0.1", 0))
                given.add(other.getsockname()[1])
        self.assertLen(set(ours), 32)
        self.assertEmpty(given.intersection(ours))

    def test_processes_that_are_seeded_alike_get_other_ports_and_keep_their_state(self):
        self.addCleanup(random.setstate, random.getstate())
        random.seed(0)
        state, first = random.getstate(), ports_of_a_spec(4)
        self.assertEqual(random.getstate(), state)
        self.assertNotEqual(ports_of_a_spec(4), first)

    def test_a_taken_port_is_passed_over_and_to_find_none_is_an_error(self):
        taken, free = ports_of_a_spec(2)
        with contextlib.ExitStack() as stack:
            stack.enter_context(socket.create_server(("127.0.0.1", taken)))
            stack.enter_context(mock.patch.multiple(_ports, _PORTS=[taken, free], _TRIES=2))
            self.assertEqual([ports_of_a_spec(1) for _ in range(20)], [[free]] * 20)
            self.assertRaisesRegex(OSError, "no free port", ports_of_a_spec, 2)


if __name__ == "__main__":
    absltest.main()
