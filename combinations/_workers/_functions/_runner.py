"""Runs a function in each task of a cluster, where the test decides who lives and dies."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence

from combinations._adapters import _choice
from combinations._adapters._task import Task
from combinations._run._clock import Clock
from combinations._run._state import STATE
from combinations._workers._functions import _calls, _function_worker, _runner_results, _unjoined
from combinations._workers._functions._runner_results import MultiProcessRunnerResult
from combinations._workers._functions._runner_tasks import TaskProgress
from combinations._workers._processes import _context, _group, _process
from combinations._workers._processes._group import ClusterSpec
from combinations._workers._processes._messages import Request
from combinations._workers._processes._supervisor import Limit, Rules, Supervisor

__tracebackhide__ = True

DEFAULT_TIMEOUT_SECONDS = 200
# How long the others may run on after the chief has ended, as in TensorFlow.
_AFTER_CHIEF_SECONDS = 3.0
_WATCH_SECONDS = 0.01
# For the server to import a framework.
_START_SECONDS = 300.0


class MultiProcessRunner:
    """Runs `fn` in one process for each task of `cluster_spec`.

        runner = MultiProcessRunner(train, create_cluster_spec(num_workers=2))
        runner.start()
        runner.terminate("worker", 1)
        runner.start_single_process("worker", 1)
        runner.join()

    Args:
        fn: The function. A closure works.
        cluster_spec: The addresses of each job, as from `create_cluster_spec`.
        rpc_layer: Goes into TF_CONFIG.
        max_run_time: Seconds after which all tasks are ended, which is then no error.
        grpc_fail_fast: Goes into GRPC_FAIL_FAST.
        stream_output: Whether to print the tasks' lines, labelled, as they come.
        return_output: Whether to return them too.
        use_dill_for_args: Has no effect: arguments always travel as `fn` does.
        daemon: Has no effect: no task outlives this process.
        dependence_on_chief: Whether the rest are ended 3 seconds after the chief ends.
        auto_restart: Whether a task that fails is started again.
        share_gpu: If false, and there are enough cards, each worker sees its own.
        args: Positional arguments for `fn`.
        kwargs: Keyword arguments for `fn`.
    """

    def __init__(
        self,
        fn: Callable[..., object],
        cluster_spec: ClusterSpec,
        rpc_layer: str | None = None,
        max_run_time: float | None = None,
        grpc_fail_fast: bool | str | None = None,
        stream_output: bool = True,
        return_output: bool = False,
        use_dill_for_args: bool = True,
        daemon: bool = False,
        dependence_on_chief: bool = True,
        auto_restart: bool = False,
        share_gpu: bool = True,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
    ) -> None:
        _calls.check_callable(fn)
        _check_spec(cluster_spec)
        self._fn = fn
        self._cluster_spec = cluster_spec
        self._rpc_layer = rpc_layer
        self._max_run_time = max_run_time
        self._variables = {} if grpc_fail_fast is None else {"GRPC_FAIL_FAST": str(grpc_fail_fast)}
        self._stream_output = stream_output
        self._return_output = return_output
        self._dependence_on_chief = dependence_on_chief
        self._auto_restart = auto_restart
        self._share_gpu = share_gpu
        self.set_args(args, kwargs)
        self._group: _group.Group | None = None
        self._backend_name: str | None = None
        self._tasks: dict[tuple[str, int], TaskProgress] = {}
        # Tasks that failed, and whose place another process has taken since.
        self._replaced_failures: list[TaskProgress] = []
        self._reported: set[TaskProgress] = set()
        self._lines: list[str] = []
        self._stop_at = self._chief_ended_at = math.inf
        self._is_watched = False
        self._joined = threading.Event()
        self._lock = threading.RLock()
        # Now, so that a cleanup that joins this runner is added later, and runs first.
        _unjoined.watch(self._raise_unjoined_failures)

    def set_args(
        self, args: Sequence[object] | None = None, kwargs: Mapping[str, object] | None = None
    ) -> None:
        """Sets the arguments for tasks that start from now on.

        Args:
            args: Positional arguments for the function.
            kwargs: Keyword arguments for it.
        """
        self._args, self._kwargs = tuple(args or ()), dict(kwargs or {})

    def start(self) -> None:
        """Starts every task."""
        with self._lock:
            if self._tasks:
                raise ValueError("MultiProcessRunner already started. Make a new one.")
            for task_type, addresses in self._cluster_spec.items():
                for task_id in range(len(addresses)):
                    self.start_single_process(task_type, task_id)

    def start_single_process(
        self,
        task_type: str,
        task_id: int,
        cluster_spec: ClusterSpec | None = None,
        fn: Callable[..., object] | None = None,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
    ) -> None:
        """Starts one task, such as one that was terminated.

        Args:
            task_type: Its job, such as "worker".
            task_id: Its index in that job.
            cluster_spec: What goes into its TF_CONFIG. By default the runner's.
            fn: What it calls. By default the runner's function, with the runner's arguments.
            args: Positional arguments for `fn`, if that is given.
            kwargs: Keyword arguments for `fn`, if that is given.
        """
        with self._lock:
            if self._joined.is_set():
                raise ValueError("No process can start after join(). Make a new runner.")
            if self._is_running(task_type, task_id) and not self._task(task_type, task_id).reply:
                raise ValueError(f"{task_type}-{task_id} is still running. terminate() it first.")
            if fn is None:
                fn, args, kwargs = self._fn, self._args, self._kwargs
            if self._group is None:
                self._backend_name = _backend_of(fn)
            call = _calls.pack(
                _function_worker.run, fn, args or (), kwargs or {}, self._backend_name
            )
            request = Request(call, _context.capture(self._backend_name))
            if self._group is None:
                self._group = _group.Group(self._backend_name, [_function_worker.__name__])
            parties = sum(map(len, self._cluster_spec.values()))
            spec = {job: list(at) for job, at in (cluster_spec or self._cluster_spec).items()}
            task = Task(task_type, task_id, spec, self._group.folder, parties, self._rpc_layer)
            self._launch(task, request)

    def _launch(self, task: Task, request: Request) -> None:
        assert self._group is not None
        key = (task.task_type, task.task_id)
        if old := self._tasks.get(key):
            self._read_output(old)
            if old.failed_by_itself and not self._auto_restart:
                self._replaced_failures.append(old)
        gpus = {} if self._share_gpu else _group.own_gpus(task, self._backend_name)
        worker = self._group.start(task, {**self._variables, **gpus})
        self._tasks[key] = TaskProgress(worker, request)
        worker.send(request)
        if old and old.worker.has_ended:
            self._group.release(old.worker)
        if not self._is_watched:
            self._is_watched = True
            threading.Thread(target=self._watch, daemon=True).start()
        if key == ("chief", 0):
            self._chief_ended_at = math.inf

    def _task(self, task_type: str, task_id: int) -> TaskProgress:
        if (task_type, task_id) not in self._tasks:
            started = ", ".join(task.label for task in self._tasks.values()) or "none"
            raise ValueError(f"{task_type}-{task_id} does not exist. Tasks started: {started}.")
        return self._tasks[task_type, task_id]

    def get_process_id(self, task_type: str, task_id: int) -> int | None:
        """Returns a task's process id, or None if it was never started.

        Args:
            task_type: Its job, such as "worker".
            task_id: Its index in that job.
        """
        with self._lock:
            if (task_type, task_id) not in self._tasks:
                return None
            task = self._task(task_type, task_id)
            task.pid_was_given = True
            return _pid_of(task.worker)

    def get_process_exit_code(self, task_type: str, task_id: int) -> int | None:
        """Returns a task's exit code, negative for a signal, or None while it runs.

        Args:
            task_type: Its job, such as "worker".
            task_id: Its index in that job.
        """
        with self._lock:
            task = self._task(task_type, task_id)
            task.exit_was_seen = task.worker.has_ended
            return task.worker.exit_code

    def process_exists(self, task_type: str, task_id: int) -> bool:
        """Returns whether a task is running.

        Args:
            task_type: Its job, such as "worker".
            task_id: Its index in that job.
        """
        with self._lock:
            running = self._is_running(task_type, task_id)
            if task := self._tasks.get((task_type, task_id)):
                task.exit_was_seen = task.worker.has_ended
            return running

    def _is_running(self, task_type: str, task_id: int) -> bool:
        if not self._joined.is_set():
            self._check()
        task = self._tasks.get((task_type, task_id))
        return task is not None and not task.is_over and not task.terminated

    def terminate(self, task_type: str, task_id: int) -> None:
        """Kills a task, as a preemption would. That is no error, but an earlier failure still is.

        Args:
            task_type: Its job, such as "worker".
            task_id: Its index in that job.
        """
        with self._lock:
            self._terminate([self._task(task_type, task_id)])

    def terminate_all(self, sig: int | None = None) -> None:
        """Kills every task.

        Args:
            sig: A signal to send to each instead.
        """
        with self._lock:
            self._terminate(list(self._tasks.values()), sig)

    def _terminate(self, tasks: Sequence[TaskProgress], sig: int | None = None) -> None:
        self._listen(0)
        running = [task for task in tasks if not task.worker.has_ended]
        for task in self._tasks.values():
            if task.raised_at == math.inf and any(other is not task for other in running):
                task.lost_a_peer = True
        for task in running:
            task.terminated = True
            if sig is not None and _pid_of(task.worker):
                task.worker.signal(sig)
        if sig is None:
            _process.kill([task.worker for task in running])

    def _watch(self) -> None:
        while not self._joined.wait(_WATCH_SECONDS):
            with self._lock:
                if self._joined.is_set():
                    return
                self._check()
                if not self._is_any_running():
                    self._is_watched = False
                    return

    def _listen(self, seconds: float) -> None:
        """Takes in what the tasks have said and printed."""
        if self._tasks:
            _process.pump([task.worker for task in self._tasks.values()], seconds)
        for task in self._tasks.values():
            task.update(Clock.monotonic())
            self._read_output(task)

    def _check(self, seconds: float = 0) -> None:
        """Listens to the tasks, and restarts or ends them as the runner's arguments ask."""
        self._listen(seconds)
        now = Clock.monotonic()
        for task in list(self._tasks.values()):
            has_failed = task.raised_at < math.inf or task.terminated
            if self._auto_restart and has_failed and task.worker.has_ended:
                self._launch(task.worker.task, task.request)
        if self._max_run_time is not None and any(task.began for task in self._tasks.values()):
            self._stop_at = min(self._stop_at, now + self._max_run_time)
        chief = self._tasks.get(("chief", 0))
        if self._dependence_on_chief and chief and chief.worker.has_ended and self._all_began():
            self._chief_ended_at = min(self._chief_ended_at, now)
        if now >= min(self._stop_at, self._chief_ended_at + _AFTER_CHIEF_SECONDS):
            self._end_all()

    def _end_all(self) -> None:
        self._auto_restart = False
        self._terminate(list(self._tasks.values()))
        self._listen(0)

    def _all_began(self) -> bool:
        return all(task.began or task.is_over for task in self._tasks.values())

    def _read_output(self, task: TaskProgress) -> None:
        lines = task.new_lines() if self._stream_output or self._return_output else []
        task.worker.trim_output()
        if self._stream_output and lines:
            print("".join(lines), end="", flush=True)
        if self._return_output:
            self._lines += lines

    def join(self, timeout: float | None = DEFAULT_TIMEOUT_SECONDS) -> MultiProcessRunnerResult:
        """Waits for the tasks, and returns their results in the order of the cluster.

        Once one task has failed, the rest get half a second to end by themselves.

        Args:
            timeout: The most seconds to wait, or None for no limit.

        Raises:
            SubprocessTimeoutError: After `timeout` seconds, with each task's stack.
            UnexpectedSubprocessExitError: If a task died, and was not terminated or restarted.
            Exception: What `fn` raised, with the results so far as its `mpr_result`.
        """
        with self._lock:
            if self._joined.is_set():
                raise ValueError("MultiProcessRunner can't be joined twice. Keep the result.")
            if self._group is None:
                raise ValueError("There is nothing to join. Call start() first.")
            self._joined.set()
            _unjoined.forget(self._raise_unjoined_failures)
        limit = Limit(math.inf if timeout is None else timeout, "the timeout argument")
        # Tasks that wait for ever may be meant to: the chief's end or another thread stops them.
        supervisor = Supervisor([], Rules(limit, finds_deadlocks=False))
        try:
            while not self._poll(supervisor):
                Clock.sleep(0)  # Lets another thread call `terminate`.
            with self._lock:
                late = [result for result in supervisor.results() if result.fate == "timed out"]
                self._end_all()
                tasks = [*self._replaced_failures, *self._tasks.values()]
                return _runner_results.conclude(tasks, self._lines, late, timeout)
        finally:
            with self._lock:
                self._group.close()

    def _poll(self, supervisor: Supervisor) -> bool:
        """Returns whether all tasks are over, and none is to be started again."""
        with self._lock:
            self._check(_WATCH_SECONDS if self._is_any_running() else 0)
            stops_peers = not self._auto_restart and self._all_began()
            for task in self._tasks.values():
                task.stops_peers = stops_peers
            supervisor.parts = {task.worker: task for task in self._tasks.values()}
            was_running = self._is_any_running()
            is_over = supervisor.poll(0)
            # One that has ended only now may yet be restarted.
            return is_over and (not was_running or any(t.stopped for t in self._tasks.values()))

    def _is_any_running(self) -> bool:
        return not all(task.is_over for task in self._tasks.values())

    def _raise_unjoined_failures(self) -> None:
        """Raises the failures that `join` would have raised, each once."""
        deadline = Clock.monotonic() + _START_SECONDS
        with self._lock:
            self._check()
            tasks = self._tasks.values()
            while not all(task.reply or task.terminated or task.is_over for task in tasks):
                if self._all_began():
                    last = max((task.began_at for task in tasks if task.began), default=0)
                    deadline = min(deadline, last + _unjoined.GRACE_SECONDS)
                if Clock.monotonic() >= deadline:
                    break
                self._check(_WATCH_SECONDS)
            failed = [
                task
                for task in (*self._replaced_failures, *tasks)
                if task.failed_by_itself and task not in self._reported
            ]
            self._reported.update(failed)
        if failed:
            raise AssertionError(
                "A task of a MultiProcessRunner failed, and the runner was never joined. Call "
                f"join(), which raises such a failure.\n{_runner_results.describe_failures(failed)}"
            )


def _backend_of(fn: Callable[..., object]) -> str | None:
    run = STATE.running
    if run and run.backend_name:
        return run.backend_name
    values = run.case.row.values if run else {}
    return _choice.if_evident(values, getattr(fn, "__module__", ""), None)


def _check_spec(cluster_spec: ClusterSpec) -> None:
    jobs = cluster_spec.values() if isinstance(cluster_spec, Mapping) else ()
    if any(isinstance(addresses, str | int) for addresses in jobs) or not any(jobs):
        raise ValueError(
            f"cluster_spec is {cluster_spec!r}, which has no list of addresses to start tasks "
            "for. Make one with create_cluster_spec(num_workers=2)."
        )
    if len(cluster_spec.get("chief", ())) > 1:
        raise ValueError("cluster_spec has more than one chief. Make the others workers.")
    _group.check_size(sum(map(len, jobs)))


def _pid_of(worker: _process.Process) -> int | None:
    _process.wait_until([worker], lambda: worker.pid or worker.has_ended, math.inf)
    return worker.pid
