"""For the plugins that keep state in the main process, where a worker case seems to do nothing.

Most need only their own support for xdist, whose workers ours resemble.
"""

import contextlib
import sys
from collections.abc import Generator, Iterator

import pytest

from combinations._run._state import STATE

# A worker runs a part of a file's tests, and is no judge of what the others use.
OPTIONS_IN_WORKERS: dict[str, object] = {
    "disable_unused_snapshots": True,
    "no-testmon": True,
    "benchmark_only": False,
}

_IN_WORKERS = pytest.StashKey[bool]()


def on_worker_case(item: pytest.Function) -> None:
    item.stash[_IN_WORKERS] = True
    if "benchmark" in item.fixturenames and not item.config.getoption("benchmark_disable", True):
        STATE.note(
            "pytest-benchmark called its function once in each rank, and timed nothing, as under "
            "xdist: ranks that chose their own number of rounds would not meet."
        )


class Bystanders:
    """The plugin that keeps others from drawing conclusions about a case that they did not see."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if _IN_WORKERS in item.stash:
            vars(report)["combination_in_workers"] = True  # xdist carries this to its controller.
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if not hasattr(report, "combination_in_workers"):
            return (yield)
        yield
        # syrupy deletes the snapshots that a test did not use here, unless the test was skipped.
        if syrupy := getattr(self._config, "_syrupy", None):
            syrupy.ran_item(report.nodeid, "skipped")


@contextlib.contextmanager
def real_files() -> Iterator[None]:
    """Pauses pyfakefs, which a wide fixture or `setUpClass` may have started in this process."""
    module = sys.modules.get("pyfakefs.fake_filesystem_unittest")
    patcher = module and module.Patcher.PATCHER
    with (
        module.Pause(patcher)
        if module and patcher and patcher._patching
        else contextlib.nullcontext()
    ):
        yield
