"""A worker can be unwound at any moment of its wait at the barrier."""

import itertools
import os
import signal
import sys
import tempfile
import threading
import warnings

from absl.testing import absltest

from combinations._workers._cases._unwinding import LeftWaiting
from combinations._workers._processes._barrier import Barrier


def unwind(*_):
    raise LeftWaiting


class BarrierTest(absltest.TestCase):
    def wait(self, signal_at):
        """Waits alone, with a signal at that call or return. Returns the error that ends it."""
        events = itertools.count()

        def profile(*_):
            if next(events) == signal_at:
                signal.pthread_kill(threading.get_ident(), signal.SIGVTALRM)

        with tempfile.TemporaryDirectory() as folder:
            barrier = Barrier(folder, 2)
            barrier._leave("worker-1")
            try:
                sys.setprofile(profile)
                try:
                    barrier.wait()
                finally:
                    sys.setprofile(None)
            except (LeftWaiting, threading.BrokenBarrierError) as error:
                return error

    def test_no_file_is_left_open_or_locked(self):
        self.addCleanup(signal.signal, signal.SIGVTALRM, signal.signal(signal.SIGVTALRM, unwind))
        before = len(os.listdir("/dev/fd"))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ResourceWarning)
            for moment in itertools.count():
                error = self.wait(moment)
                self.assertLessEqual(len(os.listdir("/dev/fd")), before, moment)
                self.assertNotIn(signal.SIGVTALRM, signal.pthread_sigmask(signal.SIG_BLOCK, []))
                if not isinstance(error, LeftWaiting):
                    break
        self.assertGreater(moment, 20)
        self.assertEmpty([each.message for each in caught])


if __name__ == "__main__":
    absltest.main()
