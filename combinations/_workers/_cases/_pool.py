"""Keeps clusters of workers warm between cases."""

import os
import sys
from collections.abc import Callable

from combinations._adapters import _registry
from combinations._adapters._protocol import Clusters, part_of
from combinations._run import _run_seeds
from combinations._workers._cases import _verdict
from combinations._workers._cases._cluster import Cluster, Host, Key
from combinations._workers._processes import _group, _servers
from combinations._workers._processes._supervisor import WorkerResult

__tracebackhide__ = True

# Cases are sorted by name, so they take turns among their fixtures.
MAX_CLUSTERS = 6


class Pool:
    """The idle clusters of this process.

    What goes wrong in one while no case has it is kept, and raised when a class or a module ends.
    The case that happens to come next is not to blame.

    Attributes:
        idle: The clusters, the least recently used first.
    """

    def __init__(self) -> None:
        self.idle: list[Cluster] = []
        self._unreported: list[WorkerResult] = []

    def take(self, key: Key) -> Cluster:
        """Returns a warm cluster, or starts one. The caller gives it back, or retires it."""
        cluster = next((each for each in self.idle if each.key == key), None)
        if cluster:
            self.idle.remove(cluster)
            self._unreported += cluster.losses()
            if cluster.is_sound and _is_reusable(key) and not cluster.group.is_outdated():
                return cluster
            self._keep_trouble(cluster.retire())
        size = sum(key.placement.cluster.jobs.values())
        while self.idle and (len(self.idle) >= MAX_CLUSTERS or not _group.has_room_for(size)):
            self._keep_trouble(self.idle.pop(0).retire())
        return Cluster(key, _run_seeds.choose(None).cluster)

    def give_back(self, cluster: Cluster) -> None:
        self.idle.append(cluster)

    def _keep_trouble(self, results: list[WorkerResult]) -> None:
        if not all(result.is_clean for result in results):
            self._unreported += results

    def leave_scopes(self, host: Host, depth: int) -> None:
        """Has a host's workers tear down all but their first `depth` scopes, as `visit` does."""
        is_over = host.has_session and depth == 0
        self.visit(host, lambda each: each.retire() if is_over else each.leave_scopes(depth))

    def visit(self, host: Host, tear_down: Callable[[Cluster], list[WorkerResult]]) -> None:
        """Calls `tear_down` with each of a host's clusters, and raises any trouble."""
        for cluster in [each for each in self.idle if each.key.host is host]:
            place = self.idle.index(cluster)
            del self.idle[place]
            self._keep_trouble(tear_down(cluster))
            if cluster.is_sound:
                self.idle.insert(place, cluster)
            elif cluster.workers:
                self._keep_trouble(cluster.retire())
        self._raise_unreported()

    def retire_all(self) -> None:
        while self.idle:
            self._keep_trouble(self.idle.pop().retire())
        self._raise_unreported()

    def _raise_unreported(self) -> None:
        results, self._unreported = self._unreported, []
        if results:
            _verdict.raise_problems(results)


def _is_reusable(key: Key) -> bool:
    name = key.placement.backend_name
    if key.placement.topology or key.host.is_own_harness or not name:
        return True
    return part_of(_registry.load(name), Clusters).reuses_own_clusters


_pool = Pool()
if os.name == "posix":  # A process that a test forks must leave its parent's workers alone.
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


def current() -> Pool:
    """Returns this process's pool."""
    return _pool


def _retire_at_exit() -> None:
    try:
        current().retire_all()
    except Exception as error:
        print(f"A worker failed after the last case:\n{error}", file=sys.stderr)


_servers.before_stopping.append(_retire_at_exit)
