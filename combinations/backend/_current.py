"""What an adapter may ask about the run that it is in."""

from collections.abc import Callable

from combinations._adapters import _task
from combinations._adapters._protocol import Backend
from combinations._run import _state
from combinations._run._state import STATE


def current() -> Backend:
    """Returns the running case's backend. Outside a case, the calling module's imports decide."""
    return _state.current_backend()


def current_case() -> str | None:
    """Returns the running case's name, with its class's. It is None outside a case."""
    run = STATE.running
    if run is None:
        return None
    owner = "" if run.instance is None else f"{type(run.instance).__name__}."
    return f"{owner}{run.case.test.name}{run.case.row.suffix}"


def check_at_end(check: Callable[[], object]) -> bool:
    """Calls `check` after the running case's teardown, or when a worker's function has returned.

    Args:
        check: It may raise, to fail that case or function.

    Returns:
        False if neither is running, so that `check` will not be called.
    """
    run = STATE.running
    exits = STATE.function_exits
    if run:
        exits = run.entered.exits if run.entered else None
    if exits is not None:
        exits.callback(check)
    return exits is not None


def current_task() -> _task.Task | None:
    """Returns this worker's place in its cluster, or None in the main process."""
    return _task.current()
