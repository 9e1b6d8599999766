"""Runs the function of a MultiProcessRunner inside a worker."""

import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from combinations._adapters import _registry
from combinations._run import _outcome
from combinations._run._state import STATE
from combinations._workers._functions import _exceptions
from combinations._workers._processes import _payload, _worker
from combinations._workers._processes._messages import Reply


def run(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    backend_name: str | None,
    mode: str | None,
) -> Reply:
    """Calls `function`, on the backend and in the mode of the test that asked for it."""
    STATE.inherited_backend = backend_name
    _worker.notify()
    try:
        with contextlib.ExitStack() as stack:
            if backend_name and mode:
                stack.enter_context(_registry.load(backend_name).mode(mode))
            STATE.function_exits = stack
            value = function(*args, **kwargs)
        return Reply(value=_payload.pack(value))
    except SystemExit as request:
        if not isinstance(request.code, int | None):
            print(request.code, file=sys.stderr)
            _worker.leave(1)
        _worker.leave(request.code or 0)
    except BaseException as error:
        return Reply((_outcome.of_exception(error),), _exceptions.pack(error))
