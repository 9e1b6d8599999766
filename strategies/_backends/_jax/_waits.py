"""Tells deadlock detection when a JAX worker waits in a collective on CPUs.

XLA lists no collectives. But a thread that runs one sleeps with a timeout that nothing else in a
worker has: 30 s while it first connects to its peers, and after that 30 minutes.
"""

import math
from collections.abc import Sequence

from combinations.backend.deadlocks import PeerWait, ThreadState
from strategies._backends._grpc_waits import GrpcReader

_CALL = "a collective"
# A thread that waits for an array wakes this often.
_SIGNAL_CHECK_SECONDS = 0.2
_CONNECTION_SECONDS = 30.0
_LEAST_COLLECTIVE_SECONDS = 1000.0


def _is_about(seconds: float, expected: float) -> bool:
    return math.isclose(seconds, expected, rel_tol=0.05)


class JaxWaitReader(GrpcReader):
    def wait_of(self, thread: ThreadState, threads: Sequence[ThreadState]) -> PeerWait | None:
        if not thread.is_blocked_in_extension:
            return None
        # XLA runs a small computation in the calling thread, and a large one in its own.
        runners = [thread]
        if thread.wakes_in == math.inf or _is_about(thread.wakes_in, _SIGNAL_CHECK_SECONDS):
            runners = [each for each in threads if each.is_blocked and not each.frames]
        if any(_LEAST_COLLECTIVE_SECONDS < each.wakes_in < math.inf for each in runners):
            return PeerWait(_CALL, serial=thread.frames[0].f_lasti, is_vague=True)
        if any(_is_about(each.wakes_in, _CONNECTION_SECONDS) for each in runners):
            return PeerWait(_CALL, serial=thread.frames[0].f_lasti)
        return None
