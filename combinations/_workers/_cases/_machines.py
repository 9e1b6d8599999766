"""Where a cluster's workers start, and what each is told of its place."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from combinations._adapters._task import Task
from combinations._run._placement import Placement
from combinations._workers._cases import _nodes
from combinations._workers._launched import _job
from combinations._workers._processes import _group, _servers
from combinations._workers._processes._servers import Kind, Source


def _tasks(placement: Placement, spec: Mapping[str, Sequence[str]], folder: str) -> Iterator[Task]:
    """Yields the chief, then the workers, then the parameter servers."""
    chief_alone = bool(placement.topology and placement.topology.kind == "parameter_server")
    names = [(job, index) for job, addresses in spec.items() for index in range(len(addresses))]
    for place, (job, index) in enumerate(names):
        parties = 1 if chief_alone else len(names)
        yield Task(job, index, spec, folder, parties, only_serves=chief_alone and place > 0)


class ThisMachine:
    def source(self, place: int, kind: Kind) -> Source:
        return _servers.server_for(kind)

    def tasks(self, placement: Placement, folder: str) -> Iterator[tuple[Task, dict[str, str]]]:
        """Yields each task, with the environment variables that are its own."""
        for task in _tasks(placement, _group.loopback_spec(placement.cluster.jobs), folder):
            shares = placement.cluster.share_gpu
            variables = {} if shares else _group.own_gpus(task, placement.backend_name)
            if placement.topology and placement.topology.nodes > 1:
                node = _nodes.place(task.rank, task.worker_count, placement.topology.nodes)
                task = dataclasses.replace(task, node=node)
                variables.update(_nodes.variables(task, node))
            yield task, variables


class LaunchersMachines(ThisMachine):
    """Each of a launcher's ranks hosts the worker of its own number."""

    def source(self, place: int, kind: Kind) -> Source:
        return _job.leader().source(place, kind) if place else super().source(place, kind)

    def tasks(self, placement: Placement, folder: str) -> Iterator[tuple[Task, dict[str, str]]]:
        job = _job.leader()
        addresses = iter(job.new_addresses())
        jobs = placement.cluster.jobs.items()
        spec = {name: [next(addresses) for _ in range(size)] for name, size in jobs}
        for task, seat in zip(_tasks(placement, spec, folder), job.seats, strict=True):
            task = dataclasses.replace(task, is_launched=True, node=seat.node, cards=seat.cards)
            has_share = seat.own_cards and not placement.cluster.share_gpu
            yield task, {"CUDA_VISIBLE_DEVICES": ",".join(seat.own_cards)} if has_share else {}


def of(placement: Placement) -> ThisMachine:
    return LaunchersMachines() if placement.is_launched else ThisMachine()
