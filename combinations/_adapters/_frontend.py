"""What the core asks of a library that runs on any backend, and chooses one when it is imported."""

import contextlib
import functools
import pkgutil
from collections.abc import Collection, Mapping

from combinations._adapters import _registry
from combinations._adapters._topology import OptimizerSpec


class Frontend:
    """Such a library, as Keras 3 is. A case that needs it on another backend runs in a worker.

    Attributes:
        package: The name that it is imported by.
    """

    package = ""

    def backend_name(self) -> str | None:
        """Returns the backend that it has in this process, or None if it is not loaded."""
        return None

    def is_alias(self, module_name: str | None, kind: type) -> bool:
        """Returns whether a global of this `kind`, from `module_name`, is it under another name."""
        return False

    def check_runs_on(self, name: str) -> None:
        """Raises UnsupportedError if it cannot run on the backend called `name`."""

    def load_on(self, name: str) -> None:
        """Imports it on the backend called `name`, in a worker that has yet to import any test."""

    def optimizer(
        self,
        spec: OptimizerSpec,
        packages: Collection[str],
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
    ) -> object:
        """Builds its own optimizer for `spec`, or returns None to leave that to the backend.

        Args:
            spec: The optimizer.
            packages: Those that the test imports.
            args: Of the call.
            kwargs: Of the call.
        """

    def capture_state(self) -> Mapping[str, object]:
        """Returns, as plain data, its settings that workers are to share."""
        return {}

    def restore_state(self, state: Mapping[str, object]) -> None:
        """Takes on the `state` that the parent's `capture_state` gave. Runs before each case."""

    def around_case(self) -> contextlib.AbstractContextManager[object]:
        """Returns a context that undoes what a case with a strategy does to its settings."""
        return contextlib.nullcontext()

    def seeded(self, seed: int) -> contextlib.AbstractContextManager[object]:
        """Returns a context that gives `seed` to its global generator, then restores that."""
        return contextlib.nullcontext()


_load = functools.cache(pkgutil.resolve_name)


def current() -> Frontend:
    """Returns the one that is registered, or one that no test imports."""
    return _load(_registry.frontend_location) if _registry.frontend_location else Frontend()
