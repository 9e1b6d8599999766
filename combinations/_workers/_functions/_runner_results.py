"""What a MultiProcessRunner returns or raises, once its tasks have ended."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import six

from combinations._matrix import _words
from combinations._workers._functions import _exceptions
from combinations._workers._functions._runner_tasks import TaskProgress
from combinations._workers._processes._supervisor import WorkerResult

__tracebackhide__ = True


class MultiProcessRunnerResult(NamedTuple):
    """What the tasks returned, None left out, and the labelled lines that they printed."""

    return_value: list[Any]
    stdout: list[str]


class _RunnerError(RuntimeError):
    def __init__(self, msg: str, mpr_result: MultiProcessRunnerResult) -> None:
        """Takes the message `msg`, and the results so far as `mpr_result`."""
        super().__init__(msg)
        self.mpr_result = mpr_result


class SubprocessTimeoutError(_RunnerError):
    """A task was still running at the timeout. `mpr_result` holds what there was by then."""


class UnexpectedSubprocessExitError(_RunnerError):
    """A task exited with a code other than 0, or was killed. `mpr_result` holds the rest."""


class WorkerTraceback(Exception):
    """The cause of an error that is raised again here: it shows where the tasks raised theirs."""


def describe_failures(tasks: Sequence[TaskProgress]) -> str:
    """Returns the labelled traceback of each of these tasks, or else how it crashed."""
    return "\n".join(
        _words.label_lines(task.label, task.outcomes[0].trace)
        if task.outcomes
        else f"Subprocess {task.label} {task.worker.describe_exit()}."
        for task in tasks
    )


def conclude(
    tasks: Sequence[TaskProgress],
    lines: list[str],
    late: Sequence[WorkerResult],
    timeout: float | None,
) -> MultiProcessRunnerResult:
    """Returns the result of tasks that have ended. `late` holds those that timed out."""
    replies = [task.reply for task in tasks if task.reply and not task.outcomes]
    values = [reply.value.open() for reply in replies if reply.value]
    result = MultiProcessRunnerResult([value for value in values if value is not None], lines)
    tasks = sorted(tasks, key=lambda task: task.raised_at)
    raised = [task for task in tasks if task.outcomes]
    raised.sort(key=lambda task: not task.outcomes[0].is_problem)  # A failure beats a skip.
    if crashed := [task for task in tasks if task.crashed]:
        raise UnexpectedSubprocessExitError(describe_failures([*crashed, *raised]).strip(), result)
    if raised:
        first = raised[0]
        error = _exceptions.unpack(first.reply.value if first.reply else None, first.outcomes[0])
        # Past the error's own `__setattr__`, which refuses if it is a frozen dataclass.
        object.__setattr__(error, "mpr_result", result)
        object.__setattr__(error, "__cause__", WorkerTraceback(f"\n{describe_failures(raised)}"))
        six.reraise(type(error), error)
    if late:
        stacks = "\n".join(_words.label_lines(each.task.label, each.stacks) for each in late)
        raise SubprocessTimeoutError(
            f"One or more subprocesses timed out after {timeout:g} s. If they were not stuck, "
            f"raise the `timeout` argument.\n{stacks}",
            result,
        )
    return result
