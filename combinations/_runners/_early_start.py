"""Has the workers' servers import their framework while the cases before them run."""

import contextlib
import itertools
from collections.abc import Iterable

from combinations._adapters import _launcher
from combinations._run import _preflight
from combinations._run._case import CaseRun
from combinations._workers._cases._cluster import Host
from combinations._workers._processes import _group

# A huge matrix must not wait for this.
_MAX_CASES = 200


def start_servers(runs: Iterable[CaseRun], host: Host) -> None:
    """Starts those of the first case that may need any."""
    # This only saves time. Whatever is wrong, a case will report it.
    with contextlib.suppress(Exception):
        for run in () if _launcher.current() else itertools.islice(runs, _MAX_CASES):
            if _preflight.may_need_workers(run) and run.backend_name:
                _group.start_servers(run.backend_name, host.preload, is_early=True)
                return
