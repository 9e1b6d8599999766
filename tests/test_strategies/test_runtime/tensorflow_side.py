"""Runs the scenarios on TensorFlow, and pickles their outcomes to the path that it is given.

It is a program of its own because virtual CPUs can be set only before TensorFlow starts.
"""

import contextlib
import functools
import pathlib
import pickle
import sys
import traceback
import types

import tensorflow as tf
import tf_keras
from tensorflow.python.data.experimental.ops.distribute import replicate

from combinations import multi_process_runner
from tests.test_strategies.test_runtime import scenarios, variable_scenarios

_V1, _KERAS = tf.compat.v1.train, tf_keras.optimizers.legacy
_OPTIMIZERS = {
    "v1": {
        "sgd": _V1.GradientDescentOptimizer,
        "adagrad": _V1.AdagradOptimizer,
        "adam": _V1.AdamOptimizer,
        "ftrl": _V1.FtrlOptimizer,
        "rmsprop": _V1.RMSPropOptimizer,
    },
    "keras": {
        name.lower(): getattr(_KERAS, name)
        for name in ("SGD", "Adagrad", "Adam", "Ftrl", "RMSprop", "Adadelta", "Adamax", "Nadam")
    },
}
_CONFIG = tf.compat.v1.ConfigProto(device_count={"CPU": 3}, allow_soft_placement=True)


@contextlib.contextmanager
def graph_mode():
    with tf.Graph().as_default(), tf.compat.v1.Session(config=_CONFIG):
        yield


def evaluate(value):
    if tf.executing_eagerly():
        return tf.nest.map_structure(lambda x: x.numpy() if hasattr(x, "numpy") else x, value)
    return tf.compat.v1.get_default_session().run(value)


# In eager mode, the collectives of two strategies on the same devices clash.
_shared_mirrored = functools.cache(tf.distribute.MirroredStrategy)


def mirrored(devices):
    make = _shared_mirrored if tf.executing_eagerly() else tf.distribute.MirroredStrategy
    return make(tuple(devices))


def parameter_server_strategy():
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver(rpc_layer="grpc")
    if resolver.task_type != "chief":
        tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id).join()
    return tf.distribute.ParameterServerStrategy(resolver)


# TensorFlow cannot stop a server, so none may be collected.
_servers = []


def _serve(jobs, tasks):
    _servers.extend(tf.distribute.Server(jobs, "worker", index) for index in tasks)
    return _servers[-len(tasks) :]


def create_local_cluster(num_workers, num_ps):
    jobs = multi_process_runner.create_cluster_spec(num_workers=num_workers, num_ps=num_ps)
    return _serve(jobs, range(num_workers)), []


def join_new_workers(count):
    jobs = multi_process_runner.create_cluster_spec(num_workers=count + 1)
    _serve(jobs, range(1, count + 1))
    cluster = tf.train.ClusterSpec(jobs)
    tf.config.experimental_connect_to_cluster(cluster, "worker", make_master_device_default=False)


def _names(module, names):
    return {name: getattr(module, name) for name in names.split()}


rt = types.SimpleNamespace(
    **_names(tf, "constant identity executing_eagerly device Variable"),
    **_names(tf, "VariableAggregation VariableSynchronization"),
    **_names(tf.errors, "FailedPreconditionError InvalidArgumentError OpError OutOfRangeError"),
    **_names(tf.distribute, "OneDeviceStrategy ReduceOp"),
    **_names(tf.distribute, "get_strategy get_replica_context"),
    **_names(tf.data, "Dataset Options"),
    CentralStorageStrategy=tf.distribute.experimental.CentralStorageStrategy,
    ExternalStatePolicy=tf.data.experimental.ExternalStatePolicy,
    MirroredStrategy=mirrored,
    Optimizer=lambda algorithm, family, **settings: _OPTIMIZERS[family][algorithm](**settings),
    ClusterCoordinator=tf.distribute.coordinator.ClusterCoordinator,
    MultiWorkerMirroredStrategy=tf.distribute.MultiWorkerMirroredStrategy,
    ParameterServerStrategyV2=parameter_server_strategy,
    Session=lambda target="": tf.compat.v1.Session(target, config=None if target else _CONFIG),
    create_local_cluster=create_local_cluster,
    join_new_workers=join_new_workers,
    eager_mode=contextlib.nullcontext,
    evaluate=evaluate,
    flatten=tf.nest.flatten,
    function=lambda fn: tf.function(fn, autograph=False),
    graph_mode=graph_mode,
    make_initializable_iterator=tf.compat.v1.data.make_initializable_iterator,
    random_uniform=tf.random.uniform,
    replicate=replicate,
)


def main(path):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    outcomes = {
        "optimizers": [
            variable_scenarios.trajectory(rt, *each) for each in variable_scenarios.OPTIMIZERS
        ]
    }
    for name in scenarios.load():
        try:
            outcomes[name] = scenarios.outcome(rt, name)
        except Exception:
            outcomes[name] = traceback.format_exc()
    pathlib.Path(path).write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1])
