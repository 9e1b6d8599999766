"""Builds the shell command that runs one case again, from the folder where the run began."""

import functools
import glob
import os
import pathlib
import re
import shlex
import sys
from collections.abc import Mapping

from absl import flags

from combinations import _options

# What stood between `python` and the test file, if another program started that file.
launcher: list[str] = []

# Set for a command that diagnosis runs, to the path of the only report that it is to write.
ALONE = "_COMBINATIONS_ALONE"

_NOT_CARRIED = (_options.LAUNCHED, _options.SELECT, _options.REPORT, _options.DIAGNOSE)


def relative(path: str | os.PathLike[str], folder: str) -> str:
    """Returns `path` from `folder` if it lies inside, and otherwise whole."""
    whole = pathlib.Path(folder, path)
    text = str(whole.relative_to(folder) if whole.is_relative_to(folder) else whole)
    return f"./{text}" if text.startswith(("-", "@")) else text


def file_of(owner: type, folder: str) -> str:
    file = getattr(sys.modules.get(owner.__module__), "__file__", None)
    return relative(file, folder) if file else owner.__module__


class Commands:
    """Made when a run starts, before a test can change the environment.

    Attributes:
        folder: Where the commands are to run.
        environment: The environment when the run started.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._options = {
            option.variable: option.text()
            for option in _options.OPTIONS
            if option not in _NOT_CARRIED and option.text()
        }
        self.environment = dict(os.environ)

    def python(
        self, *arguments: str, root: str = "", variables: Mapping[str, str] | None = None
    ) -> str:
        """Returns the command that runs Python with this run's options.

        Args:
            *arguments: Python's arguments.
            root: A folder to put on its path.
            variables: More environment variables, for this command alone.
        """
        path = os.pathsep.join(filter(None, [root, self.environment.get("PYTHONPATH")]))
        variables = {**self._options, **(variables or {}), "PYTHONPATH": path}
        settings = [f"{name}={shlex.quote(text)}" for name, text in variables.items() if text]
        return " ".join([*settings, shlex.join([self._program, *arguments])])

    def of_method(
        self, owner: type, method: str, variables: Mapping[str, str] | None = None
    ) -> str:
        """Returns the command for one case that absltest or unittest ran."""
        return self._of_methods(owner, method, "", variables)

    def of_test(self, owner: type, test_name: str, variables: Mapping[str, str]) -> str:
        """Returns the command for all the cases of a test that absltest or unittest ran."""
        return self._of_methods(owner, test_name, "_*", variables)

    def _of_methods(
        self, owner: type, method: str, glob_suffix: str, variables: Mapping[str, str] | None
    ) -> str:
        module = sys.modules.get(owner.__module__)
        spec = getattr(module, "__spec__", None)
        name = f"{owner.__qualname__}.{method}"
        is_top_level = getattr(module, owner.__qualname__, None) is owner
        by_name = is_top_level and "." not in method
        pattern = f"*.{glob.escape(name)}{glob_suffix}"
        if target := self.environment.get("TEST_TARGET"):  # Bazel's sandbox will be gone.
            variables = {**self._options, **(variables or {})}
            settings = [f"--test_env={name}={text}" for name, text in variables.items() if text]
            settings += [f"--test_arg={flag}" for flag in _own_flags()]
            # absl splits the filter as a shell does.
            only = "--test_filter=" + re.sub(r"""[\s'"\\]""", r"\\\g<0>", pattern)
            return shlex.join(["bazel", "test", target, only, *settings])
        if owner.__module__ == "__main__":
            program = ["-m", spec.name] if spec else [*launcher, file_of(owner, self.folder)]
            past_absl = ["--"] if "helpfull" in flags.FLAGS else []  # Only `app.run` defines it.
            only_this = [name] if by_name else [*past_absl, "-k", pattern]
            return self.python(*program, *_own_flags(), *only_this, variables=variables)
        root = "."
        if spec and spec.origin:  # `unittest discover` puts the folder it searches on the path.
            depth = spec.name.count(".") + bool(spec.submodule_search_locations)
            root = relative(pathlib.Path(spec.origin).parents[depth], self.folder)
        only_this = [f"{owner.__module__}.{name}"] if by_name else ["-k", pattern, owner.__module__]
        root = "" if root == "." else root
        return self.python("-m", "unittest", *only_this, root=root, variables=variables)

    @functools.cached_property
    def _program(self) -> str:
        import shutil  # Slow to import, and seldom needed.

        on_path = shutil.which("python", path=self.environment.get("PATH", ""))
        return "python" if on_path == sys.executable else sys.executable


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
