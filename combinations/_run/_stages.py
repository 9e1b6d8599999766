"""The stages that every run of a case goes through, whichever runner or process has it.

prepare   in the main process: run, skip or fail? Here, or in workers?
enter     the contexts around set-up, body and teardown
(body)    `_enter.call_body` here, or a verdict from the workers
conclude  in the main process, once the body has passed everywhere
leave     those contexts
finish    removes what the run had on disk
"""

import contextlib
from collections.abc import Iterator

from absl import flags

from combinations._run import _exploration, _fixtures, _preflight, _shared_folders
from combinations._run._body import MisuseError
from combinations._run._case import CaseRun, Entered
from combinations._run._result import Execute
from combinations._run._state import STATE

__tracebackhide__ = True


def prepare(run: CaseRun, execute: Execute) -> None:
    """Sets `run.placement`, or `run.refusal` to the skip or error that takes the test's place."""
    judge(run)
    if run.refusal is None:
        with _keeping_refusal(run):
            for watcher in run.watchers:
                watcher.before(run, execute)
            if run.placement and run.placement.takes_turns:
                _exploration.explore(run, execute, run.placement.cluster.worker_count)
    run.is_prepared = True


def judge(run: CaseRun) -> None:
    """Does the preflight, again if it has been done: a fixture may have changed its answer."""
    if not flags.FLAGS.is_parsed():
        # Under pytest and unittest nothing parses them, and `create_tempdir` reads one.
        flags.FLAGS.mark_as_parsed()
    run.refusal = run.placement = None
    if not run.case.test.plain or run.orders.is_isolated or _preflight.program_kind():
        run.backend_name, run.simulated = None, False
        with _keeping_refusal(run):
            run.placement = _preflight.admit(run)
    run.is_refused_by_preflight = run.refusal is not None


def judge_again(run: CaseRun) -> None:
    """Repeats the preflight, unless it was a watcher or a backend's context that refused."""
    if run.refusal is None or run.is_refused_by_preflight:
        judge(run)


@contextlib.contextmanager
def _keeping_refusal(run: CaseRun) -> Iterator[None]:
    STATE.begin(run)
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except MisuseError as misuse:
        run.refusal, run.misused = misuse.error, True
    except BaseException as error:  # pytest's skips and failures are not Exceptions.
        run.refusal = error
    finally:
        STATE.end(run)


def enter(run: CaseRun) -> None:
    """Enters the watchers' and the backend's contexts. If one raises, that is the refusal."""
    if run.refusal is not None or run.entered:
        return
    run.entered = Entered()
    with _keeping_refusal(run), _preflight.skipping_unsupported():
        for watcher in run.watchers:
            run.entered.exits.enter_context(watcher.around_case(run))
        if run.placement is None:
            run.entered.exits.enter_context(_fixtures.around_case(run))


@contextlib.contextmanager
def advising(run: CaseRun) -> Iterator[None]:
    """Adds the backend's advice to an error of a set-up. A worker's gets it in the main process."""
    try:
        yield
    except Exception as error:
        if run.backend_name and not run.member and (advice := run.backend().advice(str(error))):
            error.args = (f"{error}\n{advice}",)
        raise


def conclude(run: CaseRun) -> None:
    try:
        for watcher in run.watchers if run.member is None else ():
            watcher.after(run, run.recorded_by_rank)
    except AssertionError as error:
        if run.exploration:
            error.args = (f"{error}\n\n{run.exploration.words}",)
        raise
    if run.exploration and (failure := run.exploration.failure):
        text = failure.trace or failure.summary
        raise AssertionError(f"{text}\n\n{run.exploration.words} It then passed on a second try.")


def leave(run: CaseRun) -> None:
    if run.entered:
        run.entered.exits.close()


def finish(run: CaseRun) -> None:
    run.refusal = None
    if run.entered:
        run.entered.built.clear()
    if run.shared_folder:
        _shared_folders.remove(run.shared_folder)
    STATE.on_run_end(run)
