"""Names the kind of a failure: its exception's type, and the user's line that it came from.

The message is left out, since it often holds values, which differ from case to case.
"""

import os
import re
from collections.abc import Sequence

_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]|^<")
_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_LIBRARY_FOLDERS = (
    os.path.dirname(os.__file__) + os.sep,
    *(os.path.join(_ROOT, package, "") for package in ("combinations", "device", "strategies")),
)


def of(type_name: str, place: Sequence[tuple[str, int | None]]) -> str:
    """Returns a text such as "KeyError at model.py:12", given the file and line of each frame."""
    for file, line in reversed(place):
        if not _INSTALLED.search(file) and not file.startswith(_LIBRARY_FOLDERS):
            return f"{type_name} at {os.path.basename(file)}:{line}"
    return type_name


def is_about_reference(kind: str | None) -> bool:
    """Returns whether a case failed because of its reference run, and not of its own values."""
    return (kind or "").partition(" ")[0] == "BadReferenceError"
