"""Scenarios of variables and optimizers."""

import functools

import numpy as np

from tests.test_strategies.test_runtime.scenarios import (
    CPUS,
    STRATEGIES,
    local,
    numbered,
    raises,
    scenario,
)

# Variables


@scenario()
def variable(rt):
    with rt.device("/cpu:1"):
        v = rt.Variable(lambda: [1.0, 2.0], name="v")
    rt.evaluate(v.initializer)
    seen = [v.name, v.device, v.trainable, list(v.shape), rt.evaluate(v)]
    for update in (v.assign, v.assign_add, v.assign_sub, v.assign_add):
        seen += [rt.evaluate(update(np.array([3.0, 5.0]))), rt.evaluate(v.read_value() * 2)]
    return [
        seen,
        raises(ValueError, lambda: v.assign(1.0)),
        raises((ValueError, rt.InvalidArgumentError), lambda: rt.evaluate(v.assign_add([1.0] * 3))),
        raises(TypeError, lambda: rt.Variable(1).assign(1.5)),
    ]


@scenario(["graph"])
def initialization(rt):
    v = rt.Variable(1)
    seen = [raises(rt.FailedPreconditionError, lambda: rt.evaluate(v))]
    for _ in range(2):
        with rt.Session() as session:
            seen.append(raises(rt.FailedPreconditionError, lambda: session.run(v + 1)))
            session.run(v.initializer)
            seen.append(session.run(v.assign_add(1)))
    return seen


def attempt(fn):
    try:
        return fn()
    except ValueError:
        return "ValueError"


@scenario(
    kind=["one", "mirrored2", "central"],
    when=["ON_WRITE", "ON_READ"],
    how=["NONE", "SUM", "MEAN", "ONLY_FIRST_REPLICA"],
)
def aggregation(rt, kind, when, how):
    strategy = STRATEGIES[kind](rt)
    with strategy.scope():
        v = rt.Variable(
            [1.0, 2.0],
            synchronization=rt.VariableSynchronization[when],
            aggregation=rt.VariableAggregation[how],
        )
    rt.evaluate(v.initializer)
    x = numbered(rt, strategy)
    seen = [v.trainable, [copy.device[-5:] for copy in strategy.experimental_local_results(v)]]

    def in_replicas(method):
        local(rt, strategy, strategy.run(getattr(v, method), (x,)))

    def between_replicas(method):
        with strategy.scope():
            rt.evaluate(getattr(v, method)(rt.constant([8.0, 6.0])))

    for where in (in_replicas, between_replicas):
        for method in ("assign_add", "assign", "assign_sub"):
            seen.append(attempt(functools.partial(where, method)))
            seen.append(local(rt, strategy, strategy.run(v.read_value)))
            seen.append(attempt(lambda: rt.evaluate(v.read_value())))
    return seen


@scenario()
def variable_made_by_replicas(rt):
    strategy = rt.MirroredStrategy(CPUS[:2])
    v = strategy.run(lambda x: rt.Variable(x), (numbered(rt, strategy),))
    with strategy.scope():
        mean = raises(ValueError, lambda: rt.Variable(0, aggregation=rt.VariableAggregation.MEAN))
    rt.evaluate(v.initializer)
    return local(rt, strategy, v), mean


# Optimizers

# Algorithm, family, and the settings of its fixtures.
OPTIMIZERS = [
    *((name, "v1", {}) for name in ("sgd", "adagrad", "adam", "ftrl", "rmsprop")),
    *((name, "keras", {}) for name in ("sgd", "adagrad", "adam", "ftrl", "rmsprop")),
    *((name, "keras", {}) for name in ("adadelta", "adamax", "nadam")),
    ("adam", "v1", {"epsilon": 1.0}),
    *((name, "keras", {"epsilon": 1.0}) for name in ("adam", "adamax", "nadam")),
    ("sgd", "keras", {"learning_rate": 0.2}),
]
START = np.array([0.01, -0.02, 0.0, 0.005], np.float32)


def trajectory(rt, algorithm, family, settings):
    """Returns where 25 steps lead, and the slots. The gradients span eight orders of magnitude."""
    optimizer = rt.Optimizer(algorithm, family, **{"learning_rate": 0.001, **settings})
    v = rt.Variable(START)
    random = np.random.default_rng(0)
    for _ in range(25):
        gradient = random.normal(0.5, 1, 4) * [100, 1, 1e-3, 1e-6]
        optimizer.apply_gradients([(rt.constant(gradient, np.float32), v)])
    slots = {name: optimizer.get_slot(v, name).numpy() for name in optimizer.get_slot_names()}
    return v.numpy(), slots
