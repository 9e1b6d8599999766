"""Checks that a library still has the private names that are used of it."""

import functools
import inspect
import pkgutil
import re


def _exists(name: str) -> bool:
    path, _, word = name.removesuffix(")").partition("(")
    try:
        found = pkgutil.resolve_name(path)
        if not word:
            return True
        code = inspect.unwrap(found).__code__
    except (ImportError, AttributeError):
        return False
    return word in (*code.co_varnames, *code.co_cellvars, *code.co_names, *code.co_consts)


def _expanded(pattern: str) -> list[str]:
    if found := re.search(r"\{(.*?)\}", pattern):
        options = (pattern.replace(found[0], each, 1) for each in found[1].split(","))
        return [name for each in options for name in _expanded(each)]
    return [pattern]


@functools.cache
def require_names(release: str, purpose: str, names: str) -> None:
    """Raises RuntimeError, with each name that a library's release lacks.

        require_names("Mine 2.1", "workers", "mine._core:{connect,Group.__init__(_peers)}")

    Args:
        release: The library and its version.
        purpose: What needs the names.
        names: Separated by spaces, each as "module:attribute". Braces stand for each of their
            items. "function(word)" is a variable, attribute or key that a function's code names.
    """
    wanted = [name for pattern in names.split() for name in _expanded(pattern)]
    if missing := [name for name in wanted if not _exists(name)]:
        raise RuntimeError(
            f"{release} lacks private names that strategy-combinations needs for {purpose}: "
            f"{', '.join(missing)}. Upgrade strategy-combinations, or install a release that "
            "its manual lists under Versions."
        )
