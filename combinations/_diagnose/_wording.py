"""The summary's lines about a diagnosis."""

from collections.abc import Callable, Iterator

from combinations._diagnose._evidence import Trial
from combinations._diagnose._search import ABSENT, Cause, Diagnosis, Labels
from combinations._matrix import _words

_MAX_CAUSES = 10
_MAX_TIES = 3


def lines(found: Diagnosis, command: Callable[[Labels], str]) -> Iterator[str]:
    """Yields the lines. The first follows the test's name, and each command is indented.

    Args:
        found: The diagnosis.
        command: Returns the shell command that runs a whole combination.
    """
    runs = _words.counted(found.extra_runs, "extra run")
    if flake := found.flake:
        yield f"it is flaky or depends on order, so no cause is stated ({runs})"
        yield f"{_as_text(flake.combination)}: {_ending(flake.first)}, then {_ending(flake.then)}"
        yield f"  {command(flake.combination)}"
        return
    if cause := found.passes_alone:
        yield f"it depends on order, so no cause is stated ({runs})"
        yield f"{_as_text(cause.example)}: failed with {cause.error}, and passes when run alone"
        yield f"  {command(cause.example)}"
        yield "Look for what one case leaves for the next, such as a cache that lacks a key."
        return
    if found.stopped:
        yield f"the diagnosis stopped after {runs}: {found.stopped}"
    else:
        yield f"{_words.counted(len(found.causes), 'cause')}, found in {runs}"
    causes = sorted(found.causes, key=lambda cause: not cause.is_confirmed)
    for cause in causes[:_MAX_CAUSES]:
        yield f"{_subject(cause)}: {cause.error}"
        yield f"  {command(cause.example)}"
    if rest := causes[_MAX_CAUSES:]:
        yield f"and {_words.counted(len(rest), 'more cause')}"
    if found.unexplained:
        yield f"Still open: {_words.counted(found.unexplained, 'failure')} with no known cause."
    if found.masked:
        yield f"Still open: {_words.counted(found.masked, 'set')} of values seen only in failures."


def _subject(cause: Cause) -> str:
    equals = [cause.values, *cause.ties]
    if not cause.is_confirmed:
        return f"suspected, not confirmed: {_as_text(cause.values)}"
    if len(equals) == 1:
        return _as_text(cause.values)
    if len(equals) <= _MAX_TIES:
        choices = " or ".join(f"({_as_text(each)})" for each in equals)
        return f"{choices}, which this matrix cannot tell apart"
    return f"one of {len(equals):,} sets of values that this matrix cannot tell apart"


def _as_text(values: Labels) -> str:
    words = (f"no {key}" if label == ABSENT else f"{key}={label}" for key, label in values.items())
    return ", ".join(words) or "any values"


def _ending(trial: Trial) -> str:
    return f"failed with {trial.error}" if trial.error else trial.status
