"""Which frames of a stack or a traceback a user is shown, and which are the user's own."""

import functools
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType, TracebackType
from typing import NamedTuple

# The name of a thread of this library, whose stack would tell the user nothing.
OWN_THREAD = "combinations"

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RUNNERS = ("unittest", "_pytest", "pluggy", "xdist", "execnet")
_HIDDEN_PACKAGES = (*_RUNNERS, "contextlib")
_HIDDEN_MODULES = (
    "absl.app",
    "absl.testing.absltest",
    "absl.testing.parameterized",
    "importlib._bootstrap",
)
_OWN_PACKAGES = ("combinations", "strategies")
_FRAMEWORKS = ("torch", "jax", "jaxlib", "tensorflow", "numpy", "absl", *_RUNNERS)
_TEST_FILE = re.compile(r"test_.*|.*_test\.py|conftest\.py")
_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<")


class Frame(NamedTuple):
    """A frame as plain data, which can leave its process."""

    file: str
    line: int
    function: str
    module: str
    is_hidden: bool

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


def walk(frame: FrameType | None) -> Iterator[FrameType]:
    """Yields a frame and then its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_hidden(frame: FrameType) -> bool:
    """Returns whether a frame only runs the test, and so says nothing of what went wrong."""
    names, module = frame.f_globals, module_of(frame)
    return (
        frame.f_code.co_filename.startswith(_OWN_FOLDER)
        or names.get("__tracebackhide__") is True
        or "__unittest" in names
        or module.partition(".")[0] in _HIDDEN_PACKAGES
        or module.startswith(_HIDDEN_MODULES)
    )


def describe(frame: FrameType) -> Frame:
    code, line = frame.f_code, frame.f_lineno or 0
    return Frame(code.co_filename, line, code.co_name, module_of(frame), _is_hidden(frame))


@functools.cache
def is_users(file: str, module: str) -> bool:
    package = module.partition(".")[0]
    is_installed = "site-packages" in file or "dist-packages" in file
    if is_installed or file.startswith(_STANDARD_LIBRARY):
        # A suite may be installed, as in `pytest --pyargs`.
        is_library = package in _FRAMEWORKS or package in sys.stdlib_module_names
        return not is_library and bool(_TEST_FILE.fullmatch(os.path.basename(file)))
    return package not in (*_OWN_PACKAGES, *_FRAMEWORKS)


def users_place(frame: FrameType | None) -> str:
    """Returns "file.py:line" for the innermost of the user's frames, or "" if none is theirs.

    Args:
        frame: The innermost frame of a stack.
    """
    while frame is not None:
        if is_users(frame.f_code.co_filename, frame.f_globals.get("__name__") or ""):
            return describe(frame).place
        frame = frame.f_back
    return ""


def format_stack(frames: Sequence[Frame]) -> str:
    """Shows frames, given innermost first, from the user's code on and without the runners'."""
    shown = list(reversed(frames))
    starts = (
        index
        for index, each in enumerate(shown)
        if is_users(each.file, each.module) and each.function != "<module>"
    )
    others = [
        each
        for each in shown[next(starts, 0) :]
        if not each.is_hidden and each.module.partition(".")[0] not in _OWN_PACKAGES
    ]
    rows = [(each.file, each.line, each.function, None) for each in others or shown]
    return "".join(traceback.format_list(rows))


def visible(trace: TracebackType | None) -> TracebackType | None:
    """Returns a traceback of the user's frames alone, or None if there are none."""
    kept = []
    while trace is not None:
        if not _is_hidden(trace.tb_frame):
            kept.append(trace)
        trace = trace.tb_next
    shown = None
    for each in reversed(kept):
        shown = TracebackType(shown, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return shown


def is_raised_by_us(error: BaseException) -> bool:
    """Returns whether this library raised an error, with no frame of the user's, and no cause."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_ours = bool(frames) and frames[-1].f_code.co_filename.startswith(_OWN_FOLDER)
    return is_ours and error.__cause__ is None and all(map(_is_hidden, frames))


def printable(error: BaseException) -> traceback.TracebackException:
    """Returns an exception ready for printing, with the user's frames alone."""
    try:
        return traceback.TracebackException(type(error), error, visible(error.__traceback__))
    except Exception:  # Its class raises for an attribute that `traceback` looks for.
        plain = Exception(f"{type(error).__name__}: {BaseException.__str__(error)}")
        return traceback.TracebackException(Exception, plain, visible(error.__traceback__))
