"""Under a launcher, decides whether a case joins the processes that it started."""

import unittest
from collections.abc import Sequence

from combinations import _options
from combinations._adapters._launcher import Launch
from combinations._adapters._protocol import Launchers, UnsupportedError
from combinations._adapters._topology import ClusterShape, Topology
from combinations._matrix import _words
from combinations._run._case import CaseRun

__tracebackhide__ = True


def applies(launch: Launch, run: CaseRun, topologies: Sequence[Topology]) -> bool:
    """Returns whether the launcher decides where a case runs, which may be nowhere."""
    if _options.LAUNCHED.value():
        return True
    return launch.is_torchrun and bool(topologies) and run.backend_name == "torch"


def check_fit(launch: Launch, run: CaseRun, cluster: ClusterShape, is_fixtures: bool) -> None:
    """Raises unless the launcher's processes can be a case's `cluster`.

    Args:
        launch: The launch.
        run: The case.
        cluster: The processes that it needs.
        is_fixtures: Whether a strategy fixture forms the cluster, and not the test.
    """
    needed = sum(cluster.jobs.values())
    if needed != launch.count:
        started = "describes" if launch.addresses else "started"
        ranks = _words.counted(needed, "rank")
        raise unittest.SkipTest(f"Needs {ranks}, and {launch.launcher} {started} {launch.count}.")
    if launch.parameter_servers not in (None, cluster.num_ps):
        raise unittest.SkipTest(
            f"Needs {cluster.num_ps} ps tasks, and TF_CONFIG describes {launch.parameter_servers}."
        )
    if needed == 1:
        return
    if not is_fixtures:
        raise unittest.SkipTest(
            "Forms a cluster of its own, and only a strategy fixture joins a launcher's processes."
        )
    if not isinstance(run.backend(), Launchers):
        raise UnsupportedError(
            f"The {run.backend_name} backend cannot join a launcher's processes."
        )
