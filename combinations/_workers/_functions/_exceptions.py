"""Carries an exception from a task to its parent, as itself wherever that can be done.

Pickle is not enough: it calls the class with `args`, which many exceptions do not expect, and it
fails on one that holds a socket or a lock.
"""

import contextlib
import pickle
import traceback
import unittest

from combinations._run import _outcome
from combinations._run._outcome import Outcome
from combinations._workers._processes import _payload


def pack(error: BaseException) -> _payload.Payload | None:
    """In a task: returns the error as a payload, or None if its outcome must do instead."""
    if not isinstance(error, Exception):  # A KeyboardInterrupt must not end the parent's run.
        return None
    with contextlib.suppress(Exception):
        packed = _payload.pack(error)
        copy = pickle.loads(packed.data)
        if type(copy) is type(error) and str(copy) == str(error):
            return packed
    with contextlib.suppress(Exception):
        return _payload.pack(_Parts(error))
    return None


class _Parts:
    """Unpickles as the error, without a call to its `__init__`."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        error = self._error
        args = tuple(each if _travels(each) else repr(each) for each in error.args)
        attributes = {name: v if _travels(v) else None for name, v in vars(error).items()}
        return _assemble, (type(error), args, attributes, str(error))


def _travels(value: object) -> bool:
    try:
        pickle.loads(_payload.pack(value).data)
    except Exception:
        return False
    return True


def _assemble(
    kind: type[Exception], args: tuple[object, ...], attributes: dict[str, object], text: str
) -> Exception:
    def build(kind: type[Exception]) -> Exception:
        error = kind.__new__(kind, *args)
        object.__setattr__(error, "args", args)
        vars(error).update(attributes)
        return error

    with contextlib.suppress(Exception):
        if str(error := build(kind)) == text:
            return error
    # Its text came from something that stayed behind.
    members = {"__module__": kind.__module__, "__str__": lambda _: text}
    return build(type(kind.__name__, (kind,), members))


def unpack(packed: _payload.Payload | None, outcome: Outcome) -> BaseException:
    """In the parent: returns what the task raised, or the nearest thing to it."""
    if packed:
        with contextlib.suppress(Exception):
            error: BaseException = packed.open()
            traceback.format_exception_only(error)  # As every runner is about to.
            return error
    if outcome.kind == "skip":
        return unittest.SkipTest(outcome.summary)
    return _outcome.rebuild(outcome, outcome.summary)
