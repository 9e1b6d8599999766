"""Sends a worker's warnings, log records and uncaught errors to the main process to be shown."""

import dataclasses
import logging
import sys
import threading
import traceback
import warnings
from typing import Any, NamedTuple

from combinations._matrix import _words
from combinations._run import _outcome
from combinations._workers._processes import _parent
from combinations._workers._processes._messages import Forwarded, Notice

_RECORD_FIELDS = ("name", "levelno", "levelname", "pathname", "filename", "module", "lineno")
_RECORD_FIELDS_TOO = ("funcName", "created", "msecs", "process", "thread", "threadName")

# Only while a case runs. What an import or a class's set-up says, the main process has said too.
is_on = False


class WarningEvent(NamedTuple):
    message: str
    types: tuple[tuple[str, str], ...]
    file: str
    line: int

    @classmethod
    def of(cls, message: Any, category: type, file: str, line: int) -> "WarningEvent":
        types = tuple((base.__module__, base.__name__) for base in category.__mro__)
        return cls(str(message), types, file, line)

    def show(self, label: str) -> None:
        loaded = (getattr(sys.modules.get(home), name, None) for home, name in self.types)
        category: Any = next(each for each in loaded if isinstance(each, type))
        # The worker has applied the filters. `__init__` may want other arguments.
        message = category.__new__(category, self.message)
        try:
            is_faithful = str(message) == self.message
        except Exception:
            is_faithful = False
        shown = message if is_faithful else Warning(self.message)
        warnings.showwarning(shown, category, self.file, self.line)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LogEvent:
    fields: dict[str, Any]
    text: str

    def show(self, label: str) -> None:
        record = logging.makeLogRecord({**self.fields, "msg": f"[{label}] {self.text}"})
        # Under pytest, a handler that a conftest adds has had the record in the worker.
        of_pytest = [h for h in logging.root.handlers if type(h).__module__ == "_pytest.logging"]
        for handler in of_pytest or logging.root.handlers or filter(None, [logging.lastResort]):
            if record.levelno >= handler.level and not _writes_users_file(handler):
                handler.handle(record)


def _writes_users_file(handler: logging.Handler) -> bool:
    """The worker has such a handler too, since it runs the same code."""
    return (
        isinstance(handler, logging.FileHandler) and type(handler).__module__ != "_pytest.logging"
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ErrorEvent:
    text: str

    def show(self, label: str) -> None:
        print(_words.label_lines(label, self.text), file=sys.stderr)


def send(event: Forwarded) -> None:
    if is_on:
        _parent.send(Notice(event=event))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fallback = logging.lastResort if logging.root.handlers == [self] else None
        if fallback and record.levelno >= fallback.level:
            fallback.handle(record)  # As if this handler were not here.
        try:
            fields = {name: getattr(record, name) for name in _RECORD_FIELDS + _RECORD_FIELDS_TOO}
            send(LogEvent(fields, _outcome.shorten(self.format(record))))
        except Exception:
            self.handleError(record)


_HANDLER = _Handler()


def turn_on() -> None:
    global is_on
    is_on = True
    if _HANDLER not in logging.root.handlers:
        # First, since absl's handler ends the process on a fatal record.
        logging.root.handlers.insert(0, _HANDLER)


def turn_off() -> None:
    global is_on
    is_on = False
    logging.root.removeHandler(_HANDLER)


def install() -> None:
    """Hooks what Python would print and move on from. pytest puts its own hooks over these."""
    show_warning, on_thread_error, on_unraisable = (
        warnings.showwarning,
        threading.excepthook,
        sys.unraisablehook,
    )

    def forward_warning(message: Any, category: Any, file: str, line: int, *rest: Any) -> None:
        show_warning(message, category, file, line, *rest)
        send(WarningEvent.of(message, category, file, line))

    def forward_thread_error(args: Any) -> None:
        on_thread_error(args)
        if args.exc_type is not SystemExit:
            _send_error(f"Exception in thread {getattr(args.thread, 'name', '')}:", args)

    def forward_unraisable(args: Any) -> None:
        on_unraisable(args)
        _send_error(f"{args.err_msg or 'Exception ignored in a finalizer'}:", args)

    warnings.showwarning = forward_warning  # type: ignore[assignment]
    threading.excepthook, sys.unraisablehook = forward_thread_error, forward_unraisable


def _send_error(heading: str, args: Any) -> None:
    lines = traceback.format_exception(args.exc_type, args.exc_value, args.exc_traceback)
    send(ErrorEvent(_outcome.shorten("".join([heading, "\n", *lines]))))
