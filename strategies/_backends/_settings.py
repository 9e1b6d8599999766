"""The global settings of NumPy and a framework, which workers take on and cases put back."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np


class Setting(NamedTuple):
    """How to read and write one. `travels` is false for one that is each process's own."""

    get: Callable[[], object]
    set: Callable[[Any], object]
    travels: bool = True


# A setting that overwrites others comes before them.
Table = Mapping[str, Setting]
Values = dict[str, object]


def _print_options(are_functions: bool) -> Values:
    options = np.get_printoptions().items()
    return {k: v for k, v in options if (k in ("formatter", "override_repr")) == are_functions}


def _set_print_options(options: Mapping[str, Any]) -> None:
    np.set_printoptions(**{**np.get_printoptions(), **options})


# To send a function would import the test's module before its worker has joined the cluster.
NUMPY: Table = {
    "numpy errors": Setting(np.geterr, lambda modes: np.seterr(**modes)),
    "numpy error call": Setting(np.geterrcall, np.seterrcall, travels=False),
    "numpy buffer size": Setting(np.getbufsize, np.setbufsize),
    "numpy printing": Setting(lambda: _print_options(False), _set_print_options),
    "numpy formatters": Setting(lambda: _print_options(True), _set_print_options, travels=False),
}


def capture(table: Table) -> Values:
    return {name: setting.get() for name, setting in table.items() if setting.travels}


def restore(table: Table, values: Mapping[str, object]) -> None:
    """Writes only what differs, since some writes warn, import a module or empty a cache."""
    for name, setting in table.items():
        if name in values and setting.get() != values[name]:
            setting.set(values[name])


@contextlib.contextmanager
def kept(table: Table) -> Iterator[None]:
    before = {name: setting.get() for name, setting in table.items()}
    try:
        yield
    finally:
        restore(table, before)
