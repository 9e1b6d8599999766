"""Ranks read nothing from a peer that has not proved the key."""

import concurrent.futures
import contextlib
import os
import pathlib
import pickle
import socket
import tempfile
from unittest import mock

from absl.testing import absltest

from combinations._adapters._launcher import Launch
from combinations._adapters._task import Cards
from combinations._workers._launched import _key, _rendezvous, _seats
from combinations._workers._processes import _ports
from combinations._workers._processes._channel import Channel
from tests import suites


class Touches:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def launch_of(rank, port, count=2):
    return Launch("mpirun", rank, count, rank, count, ("127.0.0.1", port))


class KeyTest(absltest.TestCase):
    def setUp(self):
        self.home = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.enter_context(suites.options(timeout=20))
        self.enter_context(mock.patch.dict(os.environ, HOME=str(self.home)))
        self.pool = self.enter_context(concurrent.futures.ThreadPoolExecutor())
        self.port, self.sign = _ports.find_lasting([]), self.home / "unpickled"

    def test_the_file_is_private_and_all_who_race_for_it_get_one_key(self):
        self.assertLen(set(self.pool.map(lambda _: _key.read(), range(8))), 1)
        (file,) = self.home.iterdir()
        self.assertEqual(file.stat().st_mode & 0o777, 0o600)
        file.chmod(0o644)
        self.assertRaisesRegex(ValueError, "open to other users", _key.read)
        with suites.options(key=" given "):
            self.assertEqual(_key.read(), b"given")

    def test_rank_0_unpickles_nothing_of_a_stranger_and_still_meets_its_rank(self):
        leader = self.pool.submit(_rendezvous.lead, launch_of(0, self.port))
        self.enter_context(_rendezvous._connect(launch_of(1, self.port)).socket)  # It is silent.
        with contextlib.closing(_rendezvous._connect(launch_of(1, self.port))) as stranger:
            stranger.recv_bytes()
            stranger.send_bytes(pickle.dumps(Touches(self.sign)))
            _rendezvous.follow(launch_of(1, self.port)).close()
        (channel,), _, _ = leader.result()
        channel.close()
        self.assertFalse(self.sign.exists())

    def test_a_rank_unpickles_nothing_of_a_false_rank_0(self):
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            follower = self.pool.submit(_rendezvous.follow, launch_of(1, self.port))
            with contextlib.closing(Channel(listener.accept()[0])) as channel:
                channel.send_bytes(_rendezvous._greeting(launch_of(0, self.port)))
                for message in (b"#CHALLENGE#" + bytes(20), b"#WELCOME#"):
                    channel.send_bytes(message)
                channel.send(Touches(self.sign))
                self.assertRaisesRegex(ValueError, "different keys", follower.result)
        self.assertFalse(self.sign.exists())


class SeatsTest(absltest.TestCase):
    def seats(self, *cards):
        arrivals = [_seats.Arrival(launch_of(r, 1), "", tuple(x)) for r, x in enumerate(cards)]
        return [(x.cards, x.own_cards) for x in _seats.assign(arrivals, ["a"] * len(cards))]

    def test_ranks_compare_their_cards_and_decide_once(self):
        own = [(Cards(0, 1, True), ("A",)), (Cards(0, 1, True), ("B",))]
        self.assertEqual(self.seats("A", "B"), own)
        shared = [(Cards(0, 2, True), ("A",)), (Cards(1, 2, True), ("B",))]
        self.assertEqual(self.seats("AB", "AB"), shared)
        self.assertFalse(any(cards.are_enough for cards, _ in self.seats("A", "B", "B")))


if __name__ == "__main__":
    absltest.main()
