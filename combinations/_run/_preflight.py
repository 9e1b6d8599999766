"""Decides, before `setUp`, whether a case runs, skips or fails, and in which processes."""

import contextlib
import dataclasses
import functools
import os
import re
import sys
import unittest
from collections.abc import Iterable, Iterator, Sequence

from combinations import _options
from combinations._adapters import _choice, _frontend, _launcher, _registry, _task
from combinations._adapters._protocol import Backend, Clusters, Devices, UnsupportedError, part_of
from combinations._adapters._topology import ClusterShape, Topology
from combinations._matrix import _words
from combinations._matrix._signatures import parameters_of
from combinations._matrix._values import NamedBackend
from combinations._run import _default_hooks, _frontend_cases, _requirements, _reservation
from combinations._run._case import CaseRun
from combinations._run._distribution import NamedDistribution, cluster_of, distributions_in
from combinations._run._placement import Placement
from combinations._run._requirements import Hardware, Lack
from combinations._run._state import STATE, current_backend

__tracebackhide__ = True

_PROGRAM_KINDS = {"GPU": r"test_(xla_)?2?gpu$", "TPU": r"test_tpu$"}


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
        launch = _launcher.current()
        if launch:
            placement = _under_launcher(launch, run, placement)
        if placement is None and not _has_its_devices(run):
            placement = _one_worker(run)
        if run.orders.is_isolated:
            placement = (placement or _one_worker(run))._replace(is_isolated=True)
        if frontend_on := _frontend_cases.backend_for(run):
            placement = _with_frontend(placement, run, frontend_on)
        return placement and _check_system(placement)


def may_need_workers(run: CaseRun) -> bool:
    """Returns whether a case has several processes, even if it cannot run here. It never raises."""
    values = run.case.row.values
    with contextlib.suppress(Exception):
        fixtures = distributions_in(values).values()
        return bool(
            _requirements.cluster_of_keys(values, _names_taken(run))
            or any(cluster_of(each).is_multi_process for each in fixtures)
            or any(
                map(part_of(run.backend(), Clusters).cluster, _topologies(run)) if fixtures else ()
            )
        )
    return False


def _names_taken(run: CaseRun) -> set[str]:
    return {*run.case.test.body.names, *run.fixture_names}


def _topologies(run: CaseRun) -> list[Topology]:
    fixtures = distributions_in(run.case.row.values).values()
    return list(filter(None, map(_requirements.topology_of, fixtures)))


def _has_its_devices(run: CaseRun) -> bool:
    topologies = _topologies(run) if run.backend_name and os.name == "posix" else []
    if not topologies or _task.current():
        return True
    return part_of(run.backend(), Devices).has_exactly(topologies, run.simulated)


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
        frontend_on = _frontend_cases.backend_for(run) if run else None
        return _check_system(placement._replace(frontend_on=frontend_on))


@contextlib.contextmanager
def skipping_unsupported() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise refusal(Lack("backend", str(error))) from None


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
        placement = placement._replace(backend_name=name and _registry.load(name).name)
    name = placement.backend_name if placement else run.backend_name
    if name and run.owner and (placement or distributions_in(values)):
        _registry.load(name).check_class(run.owner)
    return placement


def _admit_distributions(run: CaseRun) -> Placement | None:
    values = run.case.row.values
    distributions = list(distributions_in(values).values())
    by_keys = _requirements.of_keys(values)
    cluster = _requirements.cluster_of_keys(values, _names_taken(run))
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
        hidden = ", ".join(key for key in keys if key not in _names_taken(run))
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
    return _alone(name, _topologies(run), run.simulated)


def _under_launcher(
    launch: _launcher.Launch, run: CaseRun, placement: Placement | None
) -> Placement | None:
    """Spreads a case over the launcher's ranks. One that cannot span machines stays on rank 0's."""
    if placement is None and not _topologies(run):
        return None  # Each rank runs it alone.
    can_span = bool(_topologies(run)) and part_of(run.backend(), Clusters).spans_machines
    misfit = _misfit(launch, placement.cluster if placement else ClusterShape())
    if can_span and misfit and not run.is_extra:
        raise unittest.SkipTest(misfit)
    if launch.rank and not run.is_extra:
        if STATE.follow:
            STATE.follow(run)
        raise unittest.SkipTest("Rank 0 runs this case, and reports it.")
    if launch.count == 1:
        return placement
    if placement and placement.topology and can_span and not misfit:
        return placement._replace(is_launched=True)
    # Even a reference with one rank leaves this process, whose framework the program may use.
    return (placement or _one_worker(run))._replace(launched_count=launch.count)


def _misfit(launch: _launcher.Launch, cluster: ClusterShape) -> str | None:
    """Says why the launcher's ranks cannot be a cluster, unless they can."""
    if (needed := sum(cluster.jobs.values())) != launch.count:
        started = f"{launch.launcher} {'describes' if launch.addresses else 'started'}"
        return f"Needs {_words.counted(needed, 'rank')}, and {started} {launch.count}."
    if (servers := launch.parameter_servers) not in (None, cluster.num_ps):
        return f"Needs {cluster.num_ps} ps tasks, and TF_CONFIG describes {servers}."
    return None


def _with_frontend(placement: Placement | None, run: CaseRun, frontend_on: str) -> Placement | None:
    """A frontend has one backend in a process, so a case that needs another runs in a worker."""
    if placement is None:
        if frontend_on == _frontend.current().backend_name():
            return None
        placement = _alone(frontend_on, _topologies(run), run.simulated)
    return placement._replace(frontend_on=frontend_on)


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
