"""Keeps clusters of workers warm between cases."""

import sys
from collections.abc import Hashable

from combinations._adapters import _registry
from combinations._adapters._protocol import Clusters, part_of
from combinations._run._state import STATE
from combinations._workers._cases import _seeds, _verdict
from combinations._workers._cases._cluster import Cluster, Key
from combinations._workers._processes import _group, _launch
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
        return Cluster(key, _seeds.choose(None).cluster)

    def give_back(self, cluster: Cluster) -> None:
        self.idle.append(cluster)

    def _keep_trouble(self, results: list[WorkerResult]) -> None:
        if not all(result.is_clean for result in results):
            self._unreported += results

    def leave_scopes(self, session: Hashable, depth: int) -> None:
        """Has workers tear down all but their first `depth` scopes, and raises any trouble.

        Args:
            session: Which workers, as in `Host`. Those that host a session end with it, at depth 0.
            depth: How many to keep.
        """
        is_over = session is not None and depth == 0
        for cluster in [each for each in self.idle if each.key.host.session is session]:
            place = self.idle.index(cluster)
            del self.idle[place]
            self._keep_trouble(cluster.leave_scopes(depth))
            if cluster.is_sound and not is_over:
                self.idle.insert(place, cluster)
            else:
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
    if key.placement.topology or not name:
        return True
    return part_of(_registry.load(name), Clusters).reuses_own_clusters


def current() -> Pool:
    """Returns this process's pool."""
    if STATE.pool is None:
        STATE.pool = Pool()
    pool: Pool = STATE.pool
    return pool


def _retire_at_exit() -> None:
    try:
        current().retire_all()
    except Exception as error:
        print(f"A worker failed after the last case:\n{error}", file=sys.stderr)


_launch.before_stopping.append(_retire_at_exit)
