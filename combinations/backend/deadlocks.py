"""For an adapter that can tell when a worker waits for another, so that a deadlock is named."""

from combinations._run._stacks import users_place
from combinations._workers._deadlock._waits import (
    PeerWait,
    ThreadState,
    WaitReader,
    add_wait_reader,
)

__all__ = ["PeerWait", "ThreadState", "WaitReader", "add_wait_reader", "users_place"]
