"""Multi-worker and parameter-server strategies."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from combinations import backend
from combinations.backend import Task, Topology, UnsupportedError, deadlocks, servers
from strategies._backends._tensorflow import _devices, _internals, _waits

_PROTOCOL = "grpc"
# A random generator's state has up to 24 bytes, and breaks if it is split.
_MIN_SHARD_BYTES = 25
# A server's ops wait for each other, so it needs a thread for each worker and one more.
_MIN_SERVER_THREADS = 4
_PEER_ERRORS = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)

_servers: list[Any] = []
_parameter_server_strategies: list[Any] = []
_session_numbers = itertools.count()


def join(topology: Topology, simulated: bool, own: Task) -> None:
    """Starts this task's server, so that all that the test makes belongs to the cluster."""
    _devices.set_at_least("CPU", _devices.cpus_for(_devices.of_topology(topology, simulated)))
    if topology.gpus and not simulated:
        _devices.set_at_least("GPU", topology.gpus)
    for other in topology.alongside:  # Whether each of them is simulated is not known here.
        _devices.reserve_cpus(_devices.of_topology(other, False))
        _devices.reserve_cpus(_devices.of_topology(other, simulated))
    if not topology.cluster.is_multi_process:
        return
    if topology.kind == "multi_worker":
        deadlocks.add_wait_reader(_waits.TensorFlowWaitReader())
        multi_worker_strategy(topology, simulated)
        return
    # The strategy puts a replica on each GPU that a worker has.
    _devices.keep_gpus(0 if simulated else topology.gpus)
    if own.task_type != "chief":
        _serve(own)
    # gRPC backs off for a second if it finds a server missing.
    servers.wait_for_peers(sum(map(len, own.cluster_spec.values())))
    if own.task_type == "chief":
        with _internals.eager_mode():
            parameter_server_strategy(topology, simulated)


@contextlib.contextmanager
def _binding_port() -> Iterator[None]:
    try:
        with servers.on_loopback():
            yield
    except tf.errors.OpError as error:
        if "Could not start gRPC server" in error.message:
            raise servers.PortTakenError(error.message) from None
        raise


def _serve(own: Task) -> None:
    config = _internals.session_config()
    config.inter_op_parallelism_threads = max(
        config.inter_op_parallelism_threads, own.worker_count, _MIN_SERVER_THREADS
    )
    with _binding_port():
        cluster = dict(own.cluster_spec)
        _servers.append(
            tf.distribute.Server(cluster, own.task_type, own.task_id, _PROTOCOL, config)
        )


def _own_task() -> Task:
    own = backend.current_task()
    if own is None:
        raise RuntimeError(
            "This strategy needs a cluster, and the main process is in none. "
            "Put the fixture in combine(), and take the strategy as the test's argument."
        )
    return own


def _resolver(own: Task, gpus: int) -> Any:
    return tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(dict(own.cluster_spec)),
        master=own.cluster_spec[own.task_type][own.task_id],
        task_type=own.task_type,
        task_id=own.task_id,
        num_accelerators={"GPU": gpus},
        rpc_layer=_PROTOCOL,
    )


def multi_worker_strategy(topology: Topology, simulated: bool) -> Any:
    own = _own_task()
    _internals.stop_watching_peers()
    resolver = _resolver(own, 0 if simulated else topology.gpus)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_binding_port())
        stack.enter_context(_internals.eager_mode())  # In graph mode it would start no server.
        if simulated or (not topology.gpus and len(topology.devices) > 1):
            devices = _devices.of_topology(topology, simulated)
            stack.enter_context(_internals.replicas_on_cpus(devices))
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
    if not topology.merge_call:
        _internals.avoid_merge_call(strategy)
    # Each new strategy resets its server's collectives, and would drop an early call from a peer.
    servers.wait_for_peers(own.worker_count)
    return strategy


def parameter_server_strategy(topology: Topology, simulated: bool) -> Any:
    if not tf.executing_eagerly():
        raise UnsupportedError("TensorFlow's ParameterServerStrategy has no graph mode.")
    partitioner = topology.variable_partitioner
    if partitioner is ...:
        partitioners = tf.distribute.experimental.partitioners
        partitioner = partitioners.MinSizePartitioner(_MIN_SHARD_BYTES, max_shards=2)
    resolver = _resolver(_own_task(), 0 if simulated else topology.gpus)
    with _binding_port():
        strategy = tf.distribute.experimental.ParameterServerStrategy(resolver, partitioner)
    if simulated and topology.gpus > 1:
        _internals.put_replicas_on_cpus(strategy, _devices.of_topology(topology, simulated))
    _parameter_server_strategies.append(strategy)
    return strategy


def stop_coordinators() -> None:
    """Keeps what a past case scheduled from running in the next."""
    while _parameter_server_strategies:
        _internals.stop_coordinator(_parameter_server_strategies.pop())


@contextlib.contextmanager
def session_for(strategy: Any) -> Iterator[None]:
    """In graph mode, makes the default session one that reaches the other workers."""
    is_multi_worker = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if tf.executing_eagerly() or not is_multi_worker or backend.current_task() is None:
        yield
        return
    own = _own_task()
    session = tf.compat.v1.Session(
        f"{_PROTOCOL}://{own.cluster_spec[own.task_type][own.task_id]}",
        config=strategy.update_config_proto(_internals.session_config()),
    )
    # The server outlives the case, and would hand its variables to a later one's of the same name.
    container = tf.compat.v1.container(f"case{next(_session_numbers)}")
    with contextlib.closing(session), session.as_default(), container:
        yield


def is_caused_by_peer(error: BaseException) -> bool:
    return isinstance(error, _PEER_ERRORS)
