"""The threads that gRPC keeps in a JAX or a TensorFlow worker, for deadlock detection."""

from combinations.backend.deadlocks import ThreadState, WaitReader

_NAMES = ("event_engine", "grpc", "lifeguard", "timer_manager")
# Heartbeats and reconnections are on timers below this. Most of their threads have no name.
_LONGEST_TIMER_SECONDS = 300.0


class GrpcReader(WaitReader):
    def is_background(self, thread: ThreadState) -> bool:
        is_timer = thread.is_blocked and thread.wakes_in < _LONGEST_TIMER_SECONDS
        return not thread.frames and (
            is_timer or thread.is_event_loop or thread.name.startswith(_NAMES)
        )
