"""The environment and the working folder, as one mapping that a fixture may change."""

import contextlib
import os
from collections.abc import Mapping

# Stands for the working folder among the variables, none of which can have this name.
_FOLDER = "="

# None is for a variable that is not set.
Values = Mapping[str, str | None]


def read() -> dict[str, str]:
    """Options are left out, since the main process alone acts on them."""
    found = {k: v for k, v in os.environ.items() if not k.startswith("COMBINATIONS_")}
    with contextlib.suppress(FileNotFoundError):  # A test may have removed it.
        found[_FOLDER] = os.getcwd()
    return found


def apply(values: Values) -> None:
    for name, value in values.items():
        if name == _FOLDER:
            os.chdir(value if value and os.path.isdir(value) else os.curdir)
        elif value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
