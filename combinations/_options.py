"""The options, each with three spellings.

`COMBINATIONS_NAME` in the environment, `--combinations_name` under absltest and
`--combinations-name` under pytest. A flag beats the environment. Nothing here reads `sys.argv`.
"""

import dataclasses
import math
import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from absl import flags

from combinations._matrix import _select

T = TypeVar("T", covariant=True)

SWITCH_WORDS = {
    **dict.fromkeys(["1", "true", "yes", "on"], True),
    **dict.fromkeys(["0", "false", "no", "off"], False),
}
_BACKEND_ALIASES = {"np": "numpy", "tf": "tensorflow", "pytorch": "torch"}
_MAX_SCHEDULES = 1000
_REQUIREMENTS = ("gpu", "tpu", "backend")

# Texts by option name, from a runner other than absl.
overrides: dict[str, str] = {}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Option(Generic[T]):
    """One option. `parse` raises a ValueError that says what it accepts."""

    name: str
    default: T
    parse: Callable[[str], T]
    help: str

    @property
    def variable(self) -> str:
        return f"COMBINATIONS_{self.name.upper()}"

    @property
    def absl_flag(self) -> str:
        return f"combinations_{self.name}"

    @property
    def pytest_flag(self) -> str:
        return f"--combinations-{self.name.replace('_', '-')}"

    def text(self) -> str:
        """Returns the option as the user gave it, or "" if they did not."""
        given = overrides.get(self.name, _FLAGS[self.name].value)
        return os.environ.get(self.variable, "") if given is None else str(given)

    def value(self) -> T:
        text = self.text().strip()
        try:
            return self.parse(text) if text else self.default
        except ValueError as error:
            raise ValueError(
                f"The {self.name} option ({self.variable}, or its flag) is {text!r}. {error}"
            ) from None


def _backend(text: str) -> str | None:
    return _BACKEND_ALIASES.get(text.lower(), text.lower())


def _switch(text: str) -> bool:
    if text.lower() not in SWITCH_WORDS:
        raise ValueError("Give 1 or 0.")
    return SWITCH_WORDS[text.lower()]


def _requirements(text: str) -> frozenset[str]:
    words = frozenset(word.removesuffix("s") for word in text.lower().replace(",", " ").split())
    if not words <= set(_REQUIREMENTS):
        raise ValueError(f"Give a comma list of: {', '.join(_REQUIREMENTS)}.")
    return words


def _seconds(text: str) -> float:
    try:
        seconds = float(text.lower().removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError("Give a positive number of seconds.")
    return seconds


def _rank(text: str) -> int | None:
    digits = text.lower().removeprefix("rank").strip(" -=")
    if text.startswith("-") or not digits.isdecimal():
        raise ValueError("Give the rank of a worker, such as 0.")
    return int(digits)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_SCHEDULES:
        raise ValueError(f"Give a number of schedules, such as 2. The limit is {_MAX_SCHEDULES}.")
    return int(text)


def _modules(text: str) -> tuple[str, ...]:
    names = tuple(text.replace(",", " ").split())
    if not all(part.isidentifier() for name in names for part in name.split(".")):
        raise ValueError("Give a comma list of modules, as you would import them.")
    return names


def _report_path(text: str) -> str | None:
    if os.path.splitext(text)[1].lower() not in (".html", ".json"):
        raise ValueError("Give a path that ends in .html or .json.")
    return os.path.expanduser(text)


BACKEND: Option[str | None] = Option(
    "backend", None, _backend, "The backend to run on: numpy, tensorflow, jax or torch."
)
SIMULATE = Option(
    "simulate", False, _switch, "Run fixtures that lack their GPU or TPU on virtual CPU devices."
)
REQUIRE: Option[frozenset[str]] = Option(
    "require",
    frozenset(),
    _requirements,
    "A comma list of gpu, tpu, backend: a case that would skip for lack of it fails.",
)
SELECT: Option[_select.Selection | None] = Option(
    "select",
    None,
    _select.parse,
    "key=value,key=value: run only the cases that match. A repeated key means 'or'.",
)
TIMEOUT = Option("timeout", 300.0, _seconds, "The limit for one multi-process case, in seconds.")
REPORT: Option[str | None] = Option(
    "report", None, _report_path, "Write a report of every case to this .html or .json file."
)
DEBUG: Option[int | None] = Option(
    "debug", None, _rank, "Give the terminal to the worker of this rank, for breakpoint() and pdb."
)
FRESH = Option(
    "fresh", False, _switch, "Give each worker an interpreter of its own, with its own hash seed."
)
DIAGNOSE = Option(
    "diagnose", False, _switch, "Run more combinations of a failing test, to find its exact causes."
)
LAUNCHED = Option(
    "launched", False, _switch, "Have the processes that a launcher started host the workers."
)
EXPLORE = Option("explore", 0, _count, "Run each worker case under this many orders of its ranks.")
PRELOAD: Option[tuple[str, ...]] = Option(
    "preload", (), _modules, "A comma list of modules to import once, before workers are forked."
)
OPEN_PORTS = Option(
    "open_ports", False, _switch, "Let other hosts reach the servers that local workers start."
)

OPTIONS: tuple[Option[object], ...] = (
    BACKEND,
    SIMULATE,
    REQUIRE,
    SELECT,
    TIMEOUT,
    REPORT,
    DEBUG,
    FRESH,
    DIAGNOSE,
    LAUNCHED,
    EXPLORE,
    PRELOAD,
    OPEN_PORTS,
)


class _SwitchFlag(flags.Flag):  # type: ignore[type-arg]
    """A boolean flag that takes every word that its variable does."""

    class Parser(flags.BooleanParser):
        def parse(self, argument: Any) -> bool:
            word = str(argument).strip().lower()
            return SWITCH_WORDS[word] if word in SWITCH_WORDS else super().parse(argument)

    def __init__(self, name: str, help: str) -> None:
        super().__init__(self.Parser(), None, name, None, help, boolean=True)


def _define_flag(option: Option[object]) -> Any:
    if option.parse is _switch:
        flags.DEFINE_flag(_SwitchFlag(option.absl_flag, option.help))
    else:
        flags.DEFINE_string(option.absl_flag, None, option.help)
    # The Flag, not its holder: this one can be read before absl has parsed anything.
    return flags.FLAGS[option.absl_flag]


_FLAGS = {option.name: _define_flag(option) for option in OPTIONS}
