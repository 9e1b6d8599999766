"""One thing that happened in a run of a case, as plain data that can leave a worker."""

import sys
import traceback
import unittest
from typing import Any, Literal, NamedTuple

from combinations._adapters import _task
from combinations._matrix import _words
from combinations._run import _stacks

# "expected" is unittest's expected failure, and "xfail" is pytest's.
Status = Literal["pass", "skip", "expected", "xfail", "failure", "error"]
WORST_FIRST: tuple[Status, ...] = ("error", "failure", "xfail", "expected", "skip", "pass")

# The attribute of an exception whose message has the workers' tracebacks, and that needs none.
FROM_WORKERS = "_combinations_from_workers"

__tracebackhide__ = True

_MAX_TEXT = 20_000
_PLACE = "_combinations_place"
_PYTEST_KINDS: dict[str, Status] = {"Skipped": "skip", "XFailed": "xfail", "Failed": "failure"}


class Shown:
    """Stands for a value that stayed in the worker."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


class SubTest(NamedTuple):
    """A subTest's message, and the repr of each of its parameters."""

    message: tuple[str, ...]
    params: tuple[tuple[str, str], ...]


class Outcome(NamedTuple):
    """An outcome.

    Attributes:
        kind: Which outcome.
        summary: The exception's type and message, or the reason for a skip.
        trace: Its traceback.
        types: The module and name of the exception's class and of each base.
        place: The file and line of each of the user's frames in that traceback.
        subtest: The subTest that it is about, if any.
        caused_by_peer: Whether it only says that another worker failed or went away.
        xfail: The reason and the strictness of pytest's xfail mark, if one applied.
        exit_code: What `pytest.exit` was given as its `returncode`.
        is_hang: Whether it stands for workers that did nothing worse than deadlock or time out.
    """

    kind: Status
    summary: str = ""
    trace: str = ""
    types: tuple[tuple[str, str], ...] = ()
    place: tuple[tuple[str, int | None], ...] = ()
    subtest: SubTest | None = None
    caused_by_peer: bool = False
    xfail: tuple[str, bool] | None = None
    exit_code: int | None = None
    is_hang: bool = False

    @property
    def is_problem(self) -> bool:
        return self.kind in ("failure", "error")

    @property
    def ends_test(self) -> bool:
        """Whether the test ended early, so that its peers may be waiting for it."""
        return self.kind != "pass" and self.subtest is None

    @property
    def is_taken_port(self) -> bool:
        return (_task.__name__, _task.PortTakenError.__name__) in self.types


def shorten(text: str) -> str:
    """Returns a text without its middle, if it is huge."""
    return _words.without_middle(text, _MAX_TEXT)


def kind_of(error: BaseException, failure_type: Any = AssertionError) -> Status:
    """Returns what raising `error` means, whether it is unittest's, pytest's or neither's."""
    if isinstance(error, unittest.SkipTest):
        return "skip"
    if any(base.__name__ == "OutcomeException" for base in type(error).__mro__):
        return _PYTEST_KINDS.get(type(error).__name__, "error")
    return "failure" if isinstance(error, failure_type) else "error"


def place_of(error: BaseException) -> tuple[tuple[str, int | None], ...]:
    """Returns the user's frames of an exception, or of the one that `deliver` made it from."""
    frames = traceback.walk_tb(_stacks.visible(error.__traceback__))
    own = tuple((frame.f_code.co_filename, line) for frame, line in frames)
    return own + vars(error).get(_PLACE, ())  # type: ignore[no-any-return]


def of_exception(
    error: BaseException, failure_type: type[BaseException] = AssertionError, **fields: Any
) -> Outcome:
    """Returns the outcome that an exception stands for. `fields` are more of the Outcome's."""
    kind = kind_of(error, failure_type)
    if kind in ("skip", "xfail"):
        return Outcome(kind, str(error), **fields)
    if type(error).__module__ == "_pytest.outcomes":
        fields["exit_code"] = getattr(error, "returncode", None)
    shown = _stacks.printable(error)
    return Outcome(
        kind,
        shorten("".join(shown.format_exception_only()).strip()),
        shorten("".join(shown.format())),
        tuple((base.__module__, base.__qualname__) for base in type(error).__mro__),
        place_of(error),
        **fields,
    )


def deliver(outcome: Outcome) -> None:
    """Raises what tells a runner of an outcome that workers had, unless that is a pass."""
    if outcome.kind == "skip":
        raise unittest.SkipTest(outcome.summary)
    if outcome.kind == "xfail" and not outcome.xfail:  # The test called `pytest.xfail`.
        import pytest

        pytest.xfail(outcome.summary)
    if outcome.kind != "pass":
        error = rebuild(outcome, outcome.trace)
        vars(error)[FROM_WORKERS] = True
        if outcome.exit_code is not None:
            vars(error)["returncode"] = outcome.exit_code
        raise error


def rebuild(outcome: Outcome, message: str) -> Exception:
    """Returns an exception that says `message`, as near to the original's type as can be made."""
    error = _of_nearest_type(outcome, message)
    vars(error)[_PLACE] = outcome.place
    return error


def _of_nearest_type(outcome: Outcome, message: str) -> Exception:
    for module_name, name in outcome.types:
        base = getattr(sys.modules.get(module_name.replace("__mp_main__", "__main__")), name, None)
        if isinstance(base, type) and issubclass(base, Exception):
            error = _imitate(base, message)
            if error is not None:
                return error
    return AssertionError(message) if outcome.kind == "failure" else RuntimeError(message)


def _imitate(base: type[Exception], message: str) -> Exception | None:
    """Returns an exception of that type, unless one that skipped `__init__` could not be shown."""
    if base is AssertionError or base.__module__ == "_pytest.outcomes":  # As `pytest.exit` raises.
        return base(message)
    if issubclass(base, SyntaxError):  # It prints its own fields, and not its `str`.
        return None
    members = {
        "__module__": base.__module__,
        "__str__": lambda _: message,
        "__repr__": lambda _: f"{base.__name__}({message!r})",
        # Some, such as HTTPError, look up missing attributes in state that `__init__` sets.
        "__getattr__": object.__getattribute__,
    }
    try:
        kind: Any = type(base.__name__, (base,), members)
        error: Exception = kind.__new__(kind, message)
        list(_stacks.printable(error).format())
        error.__traceback__ = error.__cause__ = None
        return error if error else None  # Runners take a false one for no error at all.
    except Exception:
        return None
