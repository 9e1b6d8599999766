"""For an adapter that serves its framework's own harness, whose tests start their own ranks."""

from combinations._runners._harness import Ranks, adopt, leave_to_own_harness

__all__ = ["Ranks", "adopt", "leave_to_own_harness"]
