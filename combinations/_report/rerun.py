"""Builds the shell command that runs one case again, from the folder where the run began."""

import glob
import os
import pathlib
import shlex
import sys
from collections.abc import Sequence

from absl import flags

from combinations import _options


def relative(path: str | os.PathLike[str], folder: str) -> str:
    """Returns `path` from `folder` if it lies inside, and otherwise whole."""
    whole = pathlib.Path(folder, path)
    text = str(whole.relative_to(folder) if whole.is_relative_to(folder) else whole)
    return f"./{text}" if text.startswith(("-", "@")) else text


def file_of(owner: type, folder: str) -> str:
    file = getattr(sys.modules.get(owner.__module__), "__file__", None)
    return relative(file, folder) if file else owner.__module__


def settings() -> list[str]:
    """Returns NAME=value for each given option that bears on a case's outcome."""
    return [
        f"{option.variable}={shlex.quote(option.text())}"
        for option in _options.OPTIONS
        if option not in (_options.SELECT, _options.REPORT) and option.text()
    ]


def python(arguments: Sequence[str], variables: Sequence[str]) -> str:
    return " ".join([*variables, shlex.join([sys.executable, *arguments])])


def of_method(owner: type, method: str, folder: str, variables: Sequence[str]) -> str:
    """Returns the command for a case that absltest or unittest ran."""
    module = sys.modules.get(owner.__module__)
    spec = getattr(module, "__spec__", None)
    name = f"{owner.__qualname__}.{method}"
    by_name = getattr(module, owner.__qualname__, None) is owner and "." not in method
    pattern = f"-k=*.{glob.escape(name)}"
    if owner.__module__ == "__main__":
        program = ["-m", spec.name] if spec else [file_of(owner, folder)]
        return python([*program, *_own_flags(), name if by_name else pattern], variables)
    if spec and spec.origin:
        # `unittest discover` puts the folder that it searches on the path.
        depth = spec.name.count(".") + bool(spec.submodule_search_locations)
        root = relative(pathlib.Path(spec.origin).parents[depth], folder)
        if root != ".":
            variables = [*variables, f"PYTHONPATH={shlex.quote(root)}${{PYTHONPATH:+:$PYTHONPATH}}"]
    target = [f"{owner.__module__}.{name}"] if by_name else [pattern, owner.__module__]
    return python(["-m", "unittest", *target], variables)


def _own_flags() -> list[str]:
    """Returns the absl flags that the program defines and was given."""
    given = {
        flag.name: flag
        for module, defined in flags.FLAGS.flags_by_module_dict().items()
        if module.partition(".")[0] not in ("absl", "combinations")
        for flag in defined
        if flag.present and (flag.boolean or flag.serializer)
    }
    return [line for flag in given.values() for line in flag.serialize().split("\n") if line]
