"""Tries a fixture's teardown on several values, though it can run only once.

Statements that only compute are tried here, on copies. Any other teardown is tried in a fork, which
can change nothing outside itself, but where JAX and TensorFlow may not work. The tries only choose
the value that the real teardown gets, so a verdict never rests on one.
"""

import ast
import contextlib
import copy
import os
import shutil
import signal
import stat
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import pytest

from combinations._runners import _plain_data
from combinations._runners._fixtures import _checks, _outside, _source

_PASSED, _FAILED, _UNKNOWN = range(3)
# It may wait for a thread, and a fork has none.
_MAX_SECONDS = 3


def passes_here(generator: Any, given: Any, value: Any) -> bool | None:
    """Returns whether a paused fixture would pass with `value` for `given`, if that can be told."""
    frame = generator.gi_frame
    code = _source.of_frame(frame)
    statements = vars(code.tree)["body"] if code else []
    is_yield = [vars(each).get("value") in code.yields for each in statements if code]
    if code is None or True not in is_yield:
        return None
    data = {name: each for name, each in frame.f_locals.items() if _plain_data.is_plain(each)}
    try:
        (copies, given), value = copy.deepcopy((data, given)), copy.deepcopy(value)
    except Exception:  # As a tensor with a gradient cannot be.
        return None
    _plain_data.overwritten(given, value)
    names = {**frame.f_globals, **copies}
    for statement in statements[is_yield.index(True) + 1 :]:
        if not _checks.only_computes(code, statement, frame.f_locals.keys() - data.keys()):
            return None
        try:
            exec(compile(ast.Module([statement], []), code.code.co_filename, "exec"), names)
        except (Exception, pytest.fail.Exception):
            return False
    return True


def passes_in_fork(teardown: Callable[[], None]) -> bool | None:
    """Returns whether a teardown would pass, or None if that cannot be told."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of forking a process that has threads.
        pid = os.fork()
    if pid == 0:
        _rehearse(teardown)
    return {_PASSED: True, _FAILED: False}.get(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _rehearse(teardown: Callable[[], None]) -> NoReturn:
    code = _UNKNOWN
    try:
        _isolate()
        code = _FAILED
        teardown()
        code = _PASSED
    except OSError:  # Its files and connections are gone.
        code = _UNKNOWN
    finally:
        os._exit(code)


def _isolate() -> None:
    import resource  # Windows has none, and no workers.

    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_MAX_SECONDS)
    # Compiled code raises no audit event, so the kernel stops it at the first byte that it writes.
    sys.dont_write_bytecode = True
    signal.signal(signal.SIGXFSZ, lambda *_: os._exit(_UNKNOWN))
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    nowhere = os.open(os.devnull, os.O_RDWR)
    for name in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):  # It was the listing's own.
            if stat.S_IFMT(os.fstat(int(name)).st_mode):  # An event loop's has no type, and stays.
                os.dup2(nowhere, int(name))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Its pool of threads is gone.
    # So that a check after the usual cleaning up is still reached.
    vars(os).update(dict.fromkeys(["remove", "unlink", "rmdir", "kill", "killpg"], _do_nothing))
    vars(shutil)["rmtree"] = _do_nothing
    sys.addaudithook(_stop_before_acting)


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _stop_before_acting(event: str, args: tuple[Any, ...]) -> None:
    if _outside.action_of(event, args):
        os._exit(_UNKNOWN)
