"""State that the main process shares with its workers."""

from typing import Any

from combinations._adapters import _task


def in_main_process() -> bool:
    """Returns whether this is the test runner's process, and not one of its workers."""
    return _task.current() is None


class TestEnvironment:
    """Attributes that the main process sets, and that workers read afresh for each case."""

    __test__ = False

    def __init__(self) -> None:
        # TensorFlow's two attributes, in its spelling.
        vars(self).update(tf_data_service_dispatcher=None, total_phsyical_gpus=None)

    def __setattr__(self, name: str, value: object) -> None:
        self._check_writable()
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._check_writable()
        super().__delattr__(name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"combinations.env() has no {name!r}. Set it in the main process.")

    def _check_writable(self) -> None:
        if not in_main_process():
            raise ValueError(
                "combinations.env() should only be modified in the main process, since a worker's "
                "change would reach no one. Put this line under `if in_main_process():`."
            )


_ENVIRONMENT = TestEnvironment()


def env() -> TestEnvironment:
    """Returns the object whose attributes travel to the workers with each case.

    Only the main process may set them:

        if in_main_process():
            env().data_folder = make_data()
    """
    return _ENVIRONMENT
