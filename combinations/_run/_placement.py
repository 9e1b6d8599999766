"""The processes that a case runs in."""

from typing import NamedTuple

from combinations._adapters._topology import ClusterShape, Topology


class Placement(NamedTuple):
    """The workers of a case. Cases with equal placements can share them.

    Attributes:
        cluster: How many there are of each job.
        backend_name: The backend that they import, if any.
        topology: What they join. None if the test forms its own cluster.
        simulated: Whether its accelerators are virtual CPUs.
        chief_decides: Whether the other tasks run the test only to block in a server, as with a
            user's own parameter-server distribution.
        frontend_on: The backend that the `Frontend` is to have there, if the test uses it.
        is_launched: Whether each of a launcher's ranks hosts one.
        launched_count: If they are all on rank 0's machine, how many ranks the launcher started.
        is_isolated: Whether they are kept for the runs whose `Orders` ask for that.
    """

    cluster: ClusterShape
    backend_name: str | None
    topology: Topology | None
    simulated: bool
    chief_decides: bool = False
    frontend_on: str | None = None
    is_launched: bool = False
    launched_count: int = 0
    is_isolated: bool = False

    @property
    def takes_turns(self) -> bool:
        """Whether several ranks run the test, on one machine."""
        has_servers = self.topology is not None and self.topology.kind == "parameter_server"
        return self.cluster.worker_count > 1 and not (has_servers or self.is_launched)
