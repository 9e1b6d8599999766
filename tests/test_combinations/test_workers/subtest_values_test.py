"""The parameters of a worker's subTest, as the main process gives them to its runner."""

import contextlib
import os
import sys
from unittest import mock

import execnet
import numpy as np
from absl.testing import absltest, parameterized

from combinations._run._outcome import Outcome, SubTest
from combinations._runners._for_unittest import _remote

BUILT_IN = [1, -0.5, "1", b"x", None, True, 1j, (1,), [1, "a"], {"a": (1, 2)}, {1}, set()]
OTHERS = [float("inf"), frozenset([1]), np.float32, np.zeros((2, 2)), [object()], [...]]


def replayed(value):
    given = []

    def subtest(value):
        given.append(value)
        return contextlib.nullcontext()

    described = SubTest((), (("value", repr(value)),))
    _remote.play_subtests([Outcome("pass"), Outcome("pass", subtest=described)], subtest)
    return given[0]


class SubTestValuesTest(parameterized.TestCase):
    def test_each_prints_as_it_did_in_the_worker(self):
        self.enter_context(mock.patch.dict(os.environ, clear=True))
        for value in BUILT_IN + OTHERS:
            self.assertEqual(repr(replayed(value)), repr(value))

    def test_xdist_can_send_each_for_the_subtests_plugin_of_pytest_8(self):
        self.enter_context(mock.patch.dict(sys.modules, pytest_subtests=mock.Mock()))
        self.enter_context(mock.patch.dict(os.environ, PYTEST_XDIST_WORKER="gw0"))
        sent = [execnet.loads(execnet.dumps(replayed(value))) for value in BUILT_IN + OTHERS]
        self.assertEqual(sent, [*BUILT_IN, *map(repr, OTHERS)])


if __name__ == "__main__":
    absltest.main()
