"""A launcher's rank under unittest: it meets the others, and passes only if rank 0 does."""

import contextlib
import unittest
from collections.abc import Callable, Iterator

from combinations._run import _outcome
from combinations._workers._launched import _job

__tracebackhide__ = True


class LaunchedRun:
    """One run of a rank. Making it waits for all.

    Args:
        result: This rank's result.
        tell: Gives the result an error that belongs to no test of this rank.
    """

    def __init__(self, result: unittest.TestResult, tell: Callable[[Exception], object]) -> None:
        self._result, self._tell = result, tell
        self._job = _job.join()

    def after_case(self) -> None:
        if isinstance(self._job, _job.Follower) and self._job.should_stop:
            self._result.stop()

    def _problems(self) -> dict[str, str]:
        result = self._result
        problems = [*result.errors, *result.failures]
        problems += [(test, "Unexpected success.") for test in result.unexpectedSuccesses]
        return {test.id(): _outcome.shorten(text) for test, text in problems}

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        """A context for the summary. Rank 0 takes on the others' problems, and they its verdict."""
        job, result, own = self._job, self._result, self._problems()
        if isinstance(job, _job.Follower):
            yield
            code, reason = job.finish(own)
            if code and result.wasSuccessful():
                self._tell(RuntimeError(reason))
            return
        # The cases of a class whose set-up has skipped or failed are never seen.
        scopes = (test.id().startswith("setUp") for test, _ in [*result.skipped, *result.errors])
        was_stopped = result.shouldStop
        for name, text in job.collect_problems(
            was_stopped, not (was_stopped or any(scopes))
        ).items():
            if name.rpartition(", on ")[0] not in own:
                self._tell(RuntimeError(f"{name}:\n{text}"))
        yield
        job.share_exit_code(0 if result.wasSuccessful() else 1)
