"""A worker's life: it runs one program, and replies when that has ended.

The program of a case's worker joins its cluster and then calls `serve`, the worker's one loop.
"""

import atexit
import dataclasses
import faulthandler
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from typing import NoReturn

from combinations._adapters import _task
from combinations._run import _outcome
from combinations._run._outcome import Outcome
from combinations._run._state import STATE
from combinations._workers._processes import _context, _line_coverage, _listeners, _parent
from combinations._workers._processes._messages import Notice, Proceed, Reply, Request, Stop

# Ignored by default, and unlike SIGUSR1 no test has a use for it.
STACK_SIGNAL = "SIGURG"


def main(descriptors: str, refusal: str = "") -> NoReturn:
    """`descriptors` are those of its channel and of the file for its stacks, as in "5,6".

    With a `refusal`, it fails with that in place of running its program.
    """
    channel, stack_file = map(int, descriptors.split(","))
    os.set_inheritable(stack_file, False)
    faulthandler.register(getattr(signal, STACK_SIGNAL), stack_file)
    faulthandler.enable()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _parent.connect(channel)
    try:
        introduction = _receive()
        assert isinstance(introduction, Request)
        function, args = introduction.call.open()
        function(*args)
        if isinstance(program := _receive(), Request):
            reply(Reply((Outcome("error", refusal),)) if refusal else _answer(program))
    except BaseException:
        traceback.print_exc()
        leave(1)
    leave(0)


def begin(
    own: _task.Task,
    variables: Mapping[str, str],
    coverage: _line_coverage.Settings | None,
    closes_ports: bool,
) -> None:
    """Tells a worker who it is, before its program starts."""
    # Workers start in their server's folder. On another machine that is not the parent's.
    if own.is_launched:
        own = dataclasses.replace(own, folder=os.path.abspath(os.path.basename(own.folder)))
        os.makedirs(own.folder, exist_ok=True)
    _task.become(own)
    _context.begin(variables)
    if "numpy.random" in sys.modules:  # `random` reseeds itself after a fork; NumPy does not.
        sys.modules["numpy.random"].seed()
    if closes_ports:
        _parent.on_tick.append(_listeners.turn_on())
    if coverage:
        _line_coverage.start(coverage)


def serve() -> None:
    """Says that this worker is ready, and answers requests until the parent stops it."""
    reply(Reply())
    while not isinstance(message := _receive(), Stop):
        # A request that failed before its first step has nothing to do in the others.
        reply(_answer(message) if isinstance(message, Request) else Reply())


def _receive() -> object:
    if (message := _parent.receive()) is None:
        leave(0)
    return message


def _answer(request: Request) -> Reply:
    try:
        if context := request.context and request.context.with_workers_own():
            context.apply_before_imports()
        request.call.import_modules()
        if context:
            context.apply_after_imports()
        function, args = request.call.open()
        return function(*args) or Reply()
    except BaseException as error:
        return Reply((_outcome.of_exception(error),))


def notify(*outcomes: Outcome) -> None:
    """Tells the parent at once, ahead of the reply."""
    _parent.send(Notice(outcomes))


def reply(message: Reply) -> None:
    if not _parent.is_connected():  # A test forked, and its child has come back here.
        os._exit(0)
    outcomes = (*message.outcomes, *map(_outcome.of_exception, _listeners.take_errors()))
    notes = tuple(STATE.take_notes())
    _parent.send(Reply(outcomes, message.value, _line_coverage.measured(), notes))


def wait_to_proceed() -> Proceed:
    """Waits in the middle of a request, after a reply or a notice that says so."""
    if not isinstance(message := _receive(), Proceed):
        leave(1)
    return message


def leave(code: int) -> NoReturn:
    """Exits as a program would, but waits for no thread: one of them may never end."""
    atexit._run_exitfuncs()
    _parent.flush()
    os._exit(code)
