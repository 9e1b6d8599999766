"""The JAX backend: a fixture is a mesh.

_devices      counts devices and reserves virtual CPUs, before JAX starts
_strategy     runs a function on each device of the mesh
_rows         the compiled operations that the strategy is made of
_switches     the global settings
_optimizers   the optax counterparts
_gloo         interrupts collectives
_programs     compares the programs that processes run, and lists the collectives in their `_hlo`
_waits        tells deadlock detection of a pending collective
_internals    every private name of JAX that these use
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import jax

from combinations import backend
from combinations.backend import (
    ClusterShape,
    OptimizerSpec,
    Task,
    Topology,
    UnsupportedError,
    deadlocks,
)
from strategies._backends import _native, _settings, _versions

_versions.require("JAX", jax.__version__, "0.6.2")

# ruff: noqa: E402
from strategies._backends._jax import (
    _devices,
    _gloo,
    _internals,
    _optimizers,
    _programs,
    _strategy,
    _switches,
    _waits,
)
from strategies._shared_types import ClusterResolver

_PEER_LEFT = re.compile(r"Connection (closed|reset) by peer|Broken pipe|Connection refused")
# What follows from `refuse_connections`.
_REFUSED = re.compile(r"Gloo context initialization failed: (ALREADY_EXISTS|.*address\.cc.* vs 0)")


class JaxBackend(_native.NativeBackend):
    name = "jax"
    shares_gpus = False
    spans_machines = True

    # In a worker, the platform of its cluster's mesh.
    _joined_platform: str | None = None
    _has_fixed_devices = False

    def gpu_count(self, physical: bool) -> int:
        return _devices.accelerator_count("gpu")

    def has_tpu(self, cloud: bool) -> bool:
        return not cloud and _devices.accelerator_count("tpu") > 0

    def check_supported(self, topology: Topology, simulated: bool) -> None:
        if topology.cluster.is_multi_process:
            _internals.check("workers")
        if len({platform for platform, _ in _native.placed(topology, simulated)}) > 1:
            raise UnsupportedError("A JAX mesh cannot hold both a GPU and a CPU.")
        if topology.tpus and topology.cluster.is_multi_process and not simulated:
            raise UnsupportedError("Two JAX processes on one machine cannot share its TPU.")
        on_tpus = topology.tpus and not simulated
        if on_tpus and (found := _devices.accelerator_count("tpu")) < topology.tpus:
            raise UnsupportedError(f"Needs {topology.tpus} TPU cores, and JAX has {found}.")

    def reserve(self, topology: Topology, simulated: bool) -> None:
        if topology.kind in self.missing_kinds:
            return
        if not topology.cluster.is_multi_process:
            _devices.reserve(_native.placed(topology, simulated))
        elif topology.gpus and not simulated:  # Or this process would leave its workers no memory.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def has_exactly(self, topologies: Sequence[Topology], simulated: bool) -> bool:
        return _devices.are_all([x for each in topologies for x in _native.placed(each, simulated)])

    def cluster(self, topology: Topology) -> ClusterShape | None:
        cluster = super().cluster(topology)
        return cluster and dataclasses.replace(cluster, share_gpu=False)

    def preload(self) -> Sequence[str]:
        return ["numpy.random"]

    def capture_state(self) -> dict[str, Any]:
        return _settings.capture(_switches.table())

    def restore_state(self, state: dict[str, Any]) -> None:
        _settings.restore(_switches.table(), state)
        # Several workers, and the main process, may all open one card.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    def has_started(self) -> bool:
        return _devices.has_started()

    def join_cluster(self, topology: Topology, simulated: bool, task: Task) -> None:
        devices = _native.placed(topology, simulated)
        others = [x for each in topology.alongside for x in _native.placed(each, simulated)]
        self._has_fixed_devices = bool(others) or topology.cluster.is_multi_process
        if not topology.cluster.is_multi_process:
            if others:
                _devices.fix(others)
            return
        self._joined_platform = devices[0][0]
        _devices.fix([*devices, *others])
        deadlocks.add_wait_reader(_waits.JaxWaitReader())
        _programs.start_comparing()
        _gloo.watching_gloo(hostname=task.host).start()
        address = _native.leader_address(task).replace("localhost", "127.0.0.1")
        # gRPC would send even this address to a proxy that the environment names.
        direct = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        with mock.patch.dict(os.environ, direct, clear=True):
            # By default JAX asks cloud services which cluster this is, and binds every interface.
            jax.distributed.initialize(
                address,
                task.worker_count,
                task.rank,
                cluster_detection_method="deactivate",
                coordinator_bind_address=address,
            )

    def end_worker_case(self) -> None:
        _programs.end_case()
        # JAX returns before it has computed, and a collective that no peer answered must not
        # meet one of the next case. A device works in order, so this waits for all before it.
        if self._joined_platform and _devices.has_started():
            for device in jax.local_devices(backend=self._joined_platform):
                with jax.transfer_guard("allow"), jax.no_tracing(False):
                    (jax.device_put(0, device) + 1).block_until_ready()

    def interrupt(self) -> None:
        _gloo.interrupt()
        if self._joined_platform:
            _gloo.refuse_connections()

    def is_caused_by_peer(self, error: BaseException) -> bool:
        text = str(error)
        if "JAX distributed service detected fatal errors" in text:  # JAX then aborts the process.
            return True
        return "gloo" in text.lower() and bool(_PEER_LEFT.search(text) or _REFUSED.search(text))

    @contextlib.contextmanager
    def around_case(self, topology: Topology, simulated: bool) -> Iterator[None]:
        with _settings.kept(_switches.table()), _switches.keeping_mesh():
            yield

    def strategy(self, topology: Topology, simulated: bool) -> _strategy.Strategy:
        if not topology.cluster.is_multi_process:
            return _strategy.Strategy(topology, _devices.local(_native.placed(topology, simulated)))
        task = backend.current_task()
        if task is None or self._joined_platform is None:
            raise RuntimeError(
                "A multi-worker JAX strategy exists only in its workers. "
                "Give the fixture to the test through generate(combine(...))."
            )
        return _strategy.Strategy(
            topology,
            _devices.of_every_process(self._joined_platform, len(topology.devices)),
            ClusterResolver(task.task_type, task.task_id, task.cluster_spec),
        )

    def optimizer(self, spec: OptimizerSpec, *args: Any, **kwargs: Any) -> Any:
        return _optimizers.build(spec, *args, **kwargs)

    def function(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        compiled: Callable[..., Any] = jax.jit(*args, **kwargs)
        return compiled

    watch_collectives = staticmethod(_programs.watch_collectives)

    def evaluate(self, value: Any) -> Any:
        return _strategy.evaluate(value)

    def stack_replicas(self, strategy: Any, value: Any) -> Any:
        return strategy._stack(value)

    def set_logical_devices(self, device_type: str, count: int) -> None:
        if device_type == "CPU":
            if not self._has_fixed_devices:  # `jax.devices()` is to be the fixture's mesh.
                _devices.provide_cpus(count)
        elif (found := _devices.accelerator_count(device_type.lower())) < count:
            raise RuntimeError(
                f"JAX has {found} {device_type} devices, not {count}, and cannot split one. "
                "Ask for virtual CPUs, or use the simulate option."
            )


BACKEND = JaxBackend()
