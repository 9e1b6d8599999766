"""The JAX backend: a fixture is a mesh.

_devices      counts devices and reserves virtual CPUs, before JAX starts
_strategy     runs a function on each device of the mesh
_rows         the compiled operations that the strategy is made of
_switches     the global settings
_optimizers   the optax counterparts
_launched     leaves a cluster and interrupts collectives, under a launcher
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
    _internals,
    _launched,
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


class JaxBackend(_native.NativeBackend, backend.Launchers):
    name = "jax"
    shares_gpus = False

    # In a worker, the platform of its cluster's mesh.
    _joined_platform: str | None = None
    # In a worker, the number of CPUs that a test module sets. A worker may import that module
    # after JAX has started, when setting any other number than the present one is an error.
    _programs_cpus = -1
    _is_launched = False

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

    def cluster(self, topology: Topology) -> ClusterShape | None:
        cluster = super().cluster(topology)
        return cluster and dataclasses.replace(cluster, share_gpu=False)

    def preload(self) -> Sequence[str]:
        return ["numpy.random"]

    def capture_state(self) -> dict[str, Any]:
        return {**_settings.capture(_switches.table()), "cpus": _devices.programs_cpu_count()}

    def restore_state(self, state: dict[str, Any]) -> None:
        _settings.restore(_switches.table(), state)
        self._programs_cpus = state["cpus"]
        # Several workers, and the main process, may all open one card.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    def join_cluster(self, topology: Topology, simulated: bool, task: Task) -> None:
        devices = _native.placed(topology, simulated)
        self._joined_platform = devices[0][0]
        needs = [devices]
        for other in topology.alongside:  # Whether each of them is simulated is not known here.
            needs += [_native.placed(other, False), _native.placed(other, simulated)]
        if not topology.cluster.is_multi_process:
            self._joined_platform = None
            for each in needs:
                _devices.reserve(each)
            return
        if simulated or not any(x.gpus or x.tpus for x in (topology, *topology.alongside)):
            jax.config.update("jax_platforms", "cpu")
        if cpus := max(map(_devices.cpus_among, needs)):
            _devices.fix_cpus(max(cpus, self._programs_cpus))
        deadlocks.add_wait_reader(_waits.JaxWaitReader())
        _programs.start_comparing()
        if not self._is_launched:
            _launched.watching_gloo().start()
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

    def join_launched(
        self, topology: Topology, simulated: bool, task: Task, is_new: bool, seconds: float
    ) -> None:
        if not is_new:
            return
        self._is_launched = True
        _launched.leave()
        if topology.gpus and not simulated:
            _launched.use_own_cards(topology.gpus)
        self.join_cluster(topology, simulated, task)
        own = task.cluster_spec[task.task_type][task.task_id]
        with _launched.watching_gloo(hostname=own.rpartition(":")[0].strip("[]")):
            jax.devices()  # Every rank must start JAX, even one whose test will not.

    def end_step(self, left_early: bool) -> None:
        self.end_worker_case()

    def interrupt(self) -> None:
        _launched.interrupt()
        if self._joined_platform and not self._is_launched:
            _launched.refuse_connections()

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
            # Every process's devices are in `jax.devices()`, which is to be the fixture's mesh.
            if self._joined_platform is None:
                _devices.provide_cpus(count)
        elif (found := _devices.accelerator_count(device_type.lower())) < count:
            raise RuntimeError(
                f"JAX has {found} {device_type} devices, not {count}, and cannot split one. "
                "Ask for virtual CPUs, or use the simulate option."
            )


BACKEND = JaxBackend()
