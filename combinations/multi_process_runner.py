"""Runs a function in several processes that form a cluster.

It has the names and signatures of TensorFlow's module. A closure works as the function:

    def greet():
        get_barrier().wait()
        return json.loads(os.environ["TF_CONFIG"])["task"]["index"]

    assert run(greet, create_cluster_spec(num_workers=2)).return_value == [0, 1]
"""

import typing as _typing

from absl.testing import absltest as _absltest

from combinations._adapters import _task as _task
from combinations._workers._functions import _runner as _runner
from combinations._workers._functions import _runner_results as _results
from combinations._workers._functions._runner import MultiProcessRunner
from combinations._workers._functions._runner_results import (
    SubprocessTimeoutError,
    UnexpectedSubprocessExitError,
)
from combinations._workers._processes import _barrier as _barrier
from combinations._workers._processes import _group as _group
from combinations._workers._processes._servers import NotInitializedError

__all__ = [
    "MultiProcessRunner",
    "NotInitializedError",
    "SubprocessTimeoutError",
    "UnexpectedSubprocessExitError",
    "create_cluster_spec",
    "get_barrier",
    "run",
    "test_main",
]


def create_cluster_spec(
    has_chief: bool = False, num_workers: int = 1, num_ps: int = 0, has_eval: bool = False
) -> dict[str, list[str]]:
    """Returns a cluster whose tasks each have a free loopback port.

        create_cluster_spec(has_chief=True) == {"chief": ["localhost:..."], "worker": [...]}

    Args:
        has_chief: Whether it has a chief.
        num_workers: How many workers it has, the chief not counted.
        num_ps: How many parameter servers it has.
        has_eval: Whether it has an evaluator.
    """
    jobs = {"chief": has_chief, "worker": num_workers, "ps": num_ps, "evaluator": has_eval}
    return _group.loopback_spec(jobs, lasting=True)


def run(
    fn: _typing.Callable[..., _typing.Any],
    cluster_spec: _group.ClusterSpec,
    rpc_layer: str | None = None,
    max_run_time: float | None = None,
    return_output: bool = False,
    timeout: float | None = _runner.DEFAULT_TIMEOUT_SECONDS,
    args: _typing.Sequence[_typing.Any] | None = None,
    kwargs: _typing.Mapping[str, _typing.Any] | None = None,
) -> _results.MultiProcessRunnerResult:
    """Calls a function in each task of a cluster, and waits for them all.

        run(os.getpid, create_cluster_spec(num_workers=2)).return_value

    It raises what `MultiProcessRunner.join` does.

    Args:
        fn: The function. A closure works.
        cluster_spec: The addresses of each job, as from `create_cluster_spec`.
        rpc_layer: Goes into TF_CONFIG.
        max_run_time: Seconds after which all tasks are ended, which is then no error.
        return_output: Whether to return what the tasks print.
        timeout: Seconds after which it is an error that a task still runs, or None for no limit.
        args: Positional arguments for `fn`.
        kwargs: Keyword arguments for `fn`.

    Returns:
        `return_value`, what each task returned other than None, and `stdout`, their labelled
        lines if `return_output` is set.
    """
    runner = MultiProcessRunner(
        fn,
        cluster_spec,
        rpc_layer,
        max_run_time,
        return_output=return_output,
        args=args,
        kwargs=kwargs,
    )
    runner.start()
    return runner.join(timeout)


def get_barrier() -> _barrier.Barrier:
    """Returns the barrier of this task's cluster. Its `wait()` returns when all have called it.

    Raises:
        ValueError: In the main process.
    """
    own = _task.current()
    if own is None:
        raise ValueError(
            "barrier is not defined: get_barrier() was called in the main process. "
            "Call it in the function given to run(), or in a multi-worker test."
        )
    return _barrier.Barrier(own.barrier_parties)


def test_main() -> None:
    """Runs the file's tests. `absltest.main()` does as well: workers need no special main."""
    _absltest.main()


test_main.__test__ = False  # type: ignore[attr-defined]
