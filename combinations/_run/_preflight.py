"""Decides, before `setUp`, whether a case runs, skips or fails, and in which processes."""

import contextlib
import dataclasses
import functools
import os
import re
import sys
import unittest
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from combinations import _options
from combinations._adapters import _choice, _keras, _launcher, _registry
from combinations._adapters._protocol import Backend, Clusters, Devices, UnsupportedError, part_of
from combinations._adapters._topology import ClusterShape, Topology
from combinations._matrix._signatures import parameters_of
from combinations._matrix._values import NamedBackend
from combinations._run import _default_hooks, _joining, _keras_cases, _requirements, _reservation
from combinations._run._case import CaseRun
from combinations._run._distribution import NamedDistribution, cluster_of, distributions_in
from combinations._run._requirements import Hardware, Lack
from combinations._run._state import STATE, current_backend

__tracebackhide__ = True

_PROGRAM_KINDS = {"GPU": r"test_(xla_)?2?gpu$", "TPU": r"test_tpu$"}


class Placement(NamedTuple):
    """The processes that a case runs in. Cases with equal placements can share them.

    Attributes:
        cluster: How many there are of each job.
        backend_name: The backend that they import, if any.
        topology: What they join. None if the test forms its own cluster.
        simulated: Whether its accelerators are virtual CPUs.
        chief_decides: Whether the other tasks run the test only to block in a server, as with a
            user's own parameter-server distribution.
        keras: The backend that Keras is to have there, if the test uses Keras.
        launched_count: For an extra run under a launcher, how many ranks that started.
        is_isolated: Whether they are kept for the runs whose `Orders` ask for that.
    """

    cluster: ClusterShape
    backend_name: str | None
    topology: Topology | None
    simulated: bool
    chief_decides: bool = False
    keras: str | None = None
    launched_count: int = 0
    is_isolated: bool = False

    def prepare_worker(self) -> None:
        """Runs once in each worker, before it joins the cluster."""
        STATE.launched_count = self.launched_count
        if self.keras:
            _keras.load_on(self.keras)


@functools.lru_cache(maxsize=8)
def _kind_of_program(program: str) -> str | None:
    return next((kind for kind, end in _PROGRAM_KINDS.items() if re.search(end, program)), None)


def program_kind() -> str | None:
    """Returns "GPU" or "TPU" if the program is named as a Bazel target for that hardware."""
    # rules_python puts the `.py` file in argv[0], and the target's name only in the variable.
    of_target = _kind_of_program(os.environ.get("TEST_TARGET", ""))
    return of_target or _kind_of_program(sys.argv[0] if sys.argv else "")


def refusal(lack: Lack) -> Exception:
    """Returns the skip for something missing, or the failure if it is required."""
    if lack.what in _options.REQUIRE.value():
        return AssertionError(
            f"{lack.reason} This is a failure, not a skip, because the require option lists "
            f"{lack.what}."
        )
    return unittest.SkipTest(lack.reason)


def admit(run: CaseRun) -> Placement | None:
    """Returns the workers that a case needs, or None if it runs in this process.

    Raises:
        unittest.SkipTest: If it cannot run here.
        AssertionError: Instead, if the `require` option asks for what is missing.
        ValueError: If the combination contradicts itself.
    """
    with skipping_unsupported():
        placement = _admit(run)
        if launch := _launcher.current():
            placement = _under_launcher(launch, run, placement)
        if run.orders.is_isolated:
            placement = (placement or _one_worker(run))._replace(is_isolated=True)
        if keras := _keras_cases.backend_for(run):
            placement = _with_keras(placement, run, keras)
        return placement and _check_system(placement)


def place_fixture(fixture: NamedDistribution) -> Placement:
    """Returns the workers in which a strategy fixture runs a function. Raises as `admit` does."""
    with skipping_unsupported():
        backend, run = current_backend(), STATE.running
        placement, simulated = _place(backend, fixture)
        if run is not None:
            run.simulated |= simulated
        topology = _requirements.topology_of(fixture)
        assert topology is not None
        placement = placement or _alone(backend.name, [topology], simulated)
        keras = _keras_cases.backend_for(run) if run else None
        return _check_system(placement._replace(keras=keras))


@contextlib.contextmanager
def skipping_unsupported() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise refusal_of(error) from None


def refusal_of(error: UnsupportedError) -> Exception:
    return refusal(Lack("backend", str(error)))


def _admit(run: CaseRun) -> Placement | None:
    test, values = run.case.test, run.case.row.values
    hooks = _default_hooks.applying(test.hooks, values)
    for hook in hooks:
        if isinstance(hook, _default_hooks.DefaultHook):
            hook.check(values)
    placement = None
    if _default_hooks.DISTRIBUTION in hooks:
        placement = _admit_distributions(run)
    elif _default_hooks.DISTRIBUTION in test.hooks:
        _check_program(Hardware())
    if _default_hooks.MODE in hooks or NamedBackend in map(type, values.values()):
        run.backend()
    if placement and not placement.backend_name:
        name = run.backend_name or _choice.if_evident(values, *run.home())
        return placement._replace(backend_name=name and _registry.load(name).name)
    return placement


def _admit_distributions(run: CaseRun) -> Placement | None:
    values = run.case.row.values
    distributions = list(distributions_in(values).values())
    by_keys = _requirements.of_keys(values)
    cluster = _requirements.cluster_of_keys(values, run.case.test.body.names)
    needs = functools.reduce(
        Hardware.__or__, map(_requirements.of_distribution, distributions), by_keys
    )
    _check_program(needs)
    if by_keys != Hardware():
        run.simulated |= _must_simulate(run.backend(), by_keys, is_fixture=False)
    placements = set()
    for distribution in distributions:
        placement, simulated = _place(run.backend(), distribution)
        _reservation.reserve_all(run.backend(), distribution)
        run.simulated |= simulated
        if placement:
            placements.add(placement)
    if len(placements) > 1:
        raise ValueError(
            f"{' and '.join(map(repr, distributions))} need different clusters, and a case runs "
            "in one. Give the test one multi-process NamedDistribution at a time."
        )
    if placements:
        return _with_room_for(placements.pop(), distributions, run.simulated)
    if cluster is None:
        return None
    _note_hidden_keys(run)
    return Placement(cluster, None, None, run.simulated)


def _note_hidden_keys(run: CaseRun) -> None:
    """A test with `**kwargs` may mean `num_workers` as a value of its own, as for a DataLoader."""
    body = run.case.test.body
    parameters = parameters_of(body.function)
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        keys = [k for k in _requirements.CLUSTER_KEYS if k in run.case.row.values]
        hidden = ", ".join(key for key in keys if key not in body.names)
        STATE.note(
            f"{body.name} takes **kwargs but is not given {hidden}, which starts a cluster of "
            "workers. To get it as an ordinary value, name it in the signature."
        )


def _without_mesh(topology: Topology) -> Topology:
    """Warm workers serve any mesh of their size."""
    if not topology.mesh:
        return topology
    return dataclasses.replace(topology, mesh=(), explicit_axes=())


def _with_room_for(
    placement: Placement, distributions: Iterable[NamedDistribution], simulated: bool
) -> Placement:
    """Returns the placement, with the devices of the one-process fixtures among these too."""
    topology = placement.topology
    if topology is not None:
        others = map(_without_mesh, filter(None, map(_requirements.topology_of, distributions)))
        if alongside := tuple(dict.fromkeys(each for each in others if each != topology)):
            topology = dataclasses.replace(topology, alongside=alongside)
    return placement._replace(topology=topology, simulated=simulated)


def _alone(backend_name: str, topologies: Sequence[Topology], simulated: bool) -> Placement:
    """Returns one worker that has the devices of some one-process topologies."""
    alongside = tuple(dict.fromkeys(map(_without_mesh, topologies)))
    cluster = ClusterShape(has_chief=True, num_workers=0)
    return Placement(cluster, backend_name, Topology("default", alongside=alongside), simulated)


def _one_worker(run: CaseRun) -> Placement:
    """Returns a worker for a run that would otherwise stay in this process."""
    values = run.case.row.values
    name = run.backend_name or _choice.if_evident(values, *run.home())
    if name is None:
        return Placement(ClusterShape(), None, None, run.simulated)
    topologies = filter(None, map(_requirements.topology_of, distributions_in(values).values()))
    return _alone(name, list(topologies), run.simulated)


def _under_launcher(
    launch: _launcher.Launch, run: CaseRun, placement: Placement | None
) -> Placement | None:
    """Sets `run.joins` if the launcher's ranks are to be the case's workers. Returns any others."""
    fixtures = distributions_in(run.case.row.values).values()
    topologies = list(filter(None, map(_requirements.topology_of, fixtures)))
    if not (placement or topologies) or not _joining.applies(launch, run, topologies):
        return placement
    if run.is_extra and launch.count > 1:  # In this process the framework belongs to the cluster.
        placement = placement or _alone(run.backend().name, topologies, run.simulated)
        return placement._replace(launched_count=launch.count)
    if run.is_extra:
        return placement
    cluster = placement.cluster if placement else ClusterShape()
    _joining.check_fit(launch, run, cluster, bool(placement and placement.topology))
    run.joins = placement
    return None


def _with_keras(placement: Placement | None, run: CaseRun, keras: str) -> Placement | None:
    """Keras has one backend in a process, so a case that needs another runs in a worker."""
    if placement is None:
        if keras == _keras.backend_name():
            return None
        if _launcher.current():
            raise UnsupportedError(f"Under a launcher, this case needs KERAS_BACKEND={keras}.")
        # Room for every fixture, so that one worker serves all such cases.
        placement = _alone(keras, _reservation.local_topologies(), run.simulated)
    return placement._replace(keras=keras)


def _check_system(placement: Placement) -> Placement:
    if os.name != "posix":
        raise UnsupportedError("Multi-process tests need Linux or macOS. On Windows, use WSL.")
    return placement


def _check_program(needs: Hardware) -> None:
    kind = program_kind()
    if kind and not (needs.any_gpu if kind == "GPU" else needs.tpu):
        raise unittest.SkipTest(
            f"Needs no {kind}, and this program's name makes it a {kind} target."
        )


def _must_simulate(backend: Backend, needs: Hardware, is_fixture: bool, why: str = "") -> bool:
    """Returns whether hardware is missing and will be simulated. Raises if it is just missing."""
    lack = needs.lacking(backend)
    if lack is None:
        return False
    can_simulate = is_fixture or part_of(backend, Devices).has_only_virtual_devices
    if can_simulate and _options.SIMULATE.value():
        return True
    hint = f" Set {_options.SIMULATE.variable}=1 to run it on virtual devices."
    raise refusal(Lack(lack.what, lack.reason + why + (hint if can_simulate else "")))


def _place(backend: Backend, distribution: NamedDistribution) -> tuple[Placement | None, bool]:
    """Returns the workers that a distribution needs, if any, and whether it is simulated."""
    devices, clusters = part_of(backend, Devices), part_of(backend, Clusters)
    topology = _requirements.topology_of(distribution)
    needs = _requirements.of_distribution(distribution)
    if distribution.no_xla and devices.xla_enabled():
        raise unittest.SkipTest(f"{distribution!r} does not run in XLA tests.")
    why = ""
    if topology is not None:
        _requirements.check_counterpart(backend, topology)
        if topology.gpus and topology.cluster.is_multi_process and not clusters.shares_gpus:
            needs |= Hardware(physical_gpus=_requirements.cards_here(topology))
            why = f" Two {backend.name} processes cannot share a card."
    simulated = _must_simulate(backend, needs, topology is not None, why)
    cluster: ClusterShape | None
    if topology is None:
        cluster = cluster_of(distribution) if cluster_of(distribution).is_multi_process else None
    else:
        devices.check_supported(topology, simulated)
        cluster = clusters.cluster(topology)
        topology = _without_mesh(topology)
    chief_decides = topology is None and distribution.has_chief and distribution.num_ps > 0
    if cluster is None:
        return None, simulated
    return Placement(cluster, backend.name, topology, simulated, chief_decides), simulated
