"""Serves a framework's own harness, whose tests run in the main process and start their ranks.

Such a test becomes a case with no values, under its own name. Its set-up and teardown stay in the
main process. Where it would start processes, it has workers call a function.
"""

import contextlib
import functools
import unittest
from collections.abc import Callable, Sequence

from combinations import _options
from combinations._adapters._topology import ClusterShape
from combinations._run import _exploration, _outcome, _shared_folders, _stages
from combinations._run._body import Body
from combinations._run._case import CASE, Case, CaseRun, NamedRow, Test, Watcher, watch
from combinations._run._placement import Placement
from combinations._run._result import Execute
from combinations._run._state import STATE
from combinations._runners import _calling, _sent_case, _variants
from combinations._runners._for_unittest import _wrapped_run
from combinations._workers._cases import _member, _pool, _remote_run
from combinations._workers._cases._cluster import Host
from combinations._workers._processes import _payload
from combinations._workers._processes._messages import Reply

__tracebackhide__ = True


class _Explorer(Watcher):
    def __init__(self, count_ranks: Callable[[unittest.TestCase], int]) -> None:
        self._count_ranks = count_ranks

    def before(self, run: CaseRun, execute: Execute) -> None:
        if _options.EXPLORE.value() and run.owner and not run.placement:
            _exploration.explore(run, execute, self._count_ranks(run.owner(run.case.name)))


def _case_of(owner: type, name: str) -> Case | None:
    """Returns the case of a method, which it makes one unless `generate` has."""
    case = _variants.named(owner, name)
    if case and case.name == name:  # `functools.wraps` may have copied another's.
        return case
    # Where it is defined: a copy in `owner` could hide an override from a subclass.
    home = next((base for base in owner.__mro__ if name in vars(base)), None)
    if home is None or not callable(function := getattr(owner, name)):
        return None
    attribute = vars(home)[name]

    @functools.wraps(function)
    def method(self: object) -> object:
        bind = getattr(attribute, "__get__", None)
        return (bind(self, type(self)) if bind else attribute)()

    test = Test(name, Body(method), hooks=(), plain=True)
    case = vars(method)[CASE] = Case(test, NamedRow({}, "", "", ()), method, name=name)
    setattr(home, name, method)
    return case


def adopt(owner: type, name: str, count_ranks: Callable[[unittest.TestCase], int]) -> None:
    """Makes a test a case, which the summary, the report and `explore` then cover.

    Call it before the runner makes the test's instance, or as it does.

    Args:
        owner: A TestCase.
        name: The name of one of its tests.
        count_ranks: Returns how many ranks an instance will start.
    """
    if case := _case_of(owner, name):
        _wrapped_run.install(owner)
        if not any(isinstance(each, _Explorer) for each in CaseRun(case, owner).watchers):
            watch(case.test.body, _Explorer(count_ranks))


def leave_to_own_harness(reason: str) -> None:
    """Has the summary count the running test as one that starts its own processes.

    Args:
        reason: Words to follow "since".
    """
    if STATE.running:
        STATE.running.own_harness = reason


class _HarnessHost(Host):
    has_session = is_own_harness = True


class Ranks:
    """Workers for adopted tests. They form no cluster, and take on none of the parent's settings.

    They start at the first `call`, and serve further ones until a test fails or they are closed.

    Args:
        backend: The name of the backend that they import.
        count: How many there are.
        preload: More modules to import before they are forked.

    Attributes:
        has_failed: Whether a test has failed in them. An extra run, as of `explore`, is no test.
    """

    def __init__(self, backend: str, count: int, preload: Sequence[str] = ()) -> None:
        self._placement = Placement(ClusterShape(num_workers=count), backend, None, False)
        self._host = _HarnessHost()  # Only runs with the same host share workers.
        self._host.preload = [__name__, *preload]
        self.has_failed = False

    def call(self, seconds: float, function: Callable[..., object], *args: object) -> None:
        """Calls a function in each, as the running test's body. Raises their failure or skip.

        Args:
            seconds: The harness's timeout. One that is set for this library comes first.
            function: The function.
            *args: Its arguments.
        """
        run = STATE.running
        assert run is not None and run.owner is not None
        run.backend_name = self._placement.backend_name
        listed = functools.partial(_variants.listed_on, run.owner, run.case.test.name)
        for _ in range(_remote_run.PORT_ATTEMPTS):
            remote = _remote_run.RemoteRun(run, self._host, True, self._placement, seconds)
            with remote.closing_on_error():
                if _remote_run.are_clean(results := remote.join()):
                    sent = _sent_case.of(run, listed, remote.cluster.received)
                    where = (run.owner, run.case.name, sent, _shared_folders.path())
                    results = remote.call(_call_in_rank, *where, function, args)
            results += remote.finish()
            if not _remote_run.lost_a_port(results):
                break
        outcome = remote.merge(results)[0]
        self.has_failed |= outcome.is_problem and not run.is_extra
        _outcome.deliver(outcome)
        _stages.conclude(run)

    def close(self) -> None:
        """Ends the workers."""
        _pool.current().leave_scopes(self._host, 0)


def _call_in_rank(
    owner: type,
    name: str,
    sent: _sent_case.SentCase,
    shared_folder: str,
    function: Callable[..., object],
    args: tuple[object, ...],
) -> Reply:
    if (carrier := _case_of(owner, name)) is None:
        raise sent.missing()
    run = sent.open(carrier, owner, lambda: _variants.listed_on(owner, sent.test_name))
    STATE.assigned, STATE.inherited_folder = run, shared_folder
    _member.guard_debugger()

    def call() -> None:
        with _calling.Running(run), contextlib.ExitStack() as exits:
            exits.callback(_stages.leave, run)
            _stages.enter(run)
            if run.refusal:
                raise run.refusal
            function(*args)

    outcomes = _member.reply_to(call).outcomes
    return Reply(outcomes, _payload.pack(run.recorded))
