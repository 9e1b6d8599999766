"""For an adapter that can tell when a rank waits for others, so that ranks can take turns."""

from combinations._run._turns import pause, resume, waiting

__all__ = ["pause", "resume", "waiting"]
