"""Tells deadlock detection when a TensorFlow worker waits in a collective on CPUs.

TensorFlow does not say which op of a function is pending. But if a function has not returned and
all of TensorFlow's threads are idle, only a message can move it on. A session is not judged: it
may have a timeout that cannot be seen from here.
"""

from collections.abc import Sequence

from combinations.backend.deadlocks import PeerWait, ThreadState
from strategies._backends._grpc_waits import GrpcReader
from strategies._backends._tensorflow import _internals


class TensorFlowWaitReader(GrpcReader):
    def wait_of(self, thread: ThreadState, threads: Sequence[ThreadState]) -> PeerWait | None:
        if not thread.is_blocked_in_extension:
            return None
        if thread.frames[0].f_globals.get("__name__") not in _internals.COLLECTIVE_MODULES:
            return None
        return PeerWait("a collective", gives_up_in=thread.wakes_in)
