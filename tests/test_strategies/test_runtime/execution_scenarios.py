"""Scenarios of values, functions and strategies."""

import numpy as np

from tests.test_strategies.test_runtime.scenarios import (
    CPUS,
    STRATEGIES,
    WITH_COLLECTIVES,
    local,
    numbered,
    raises,
    scenario,
)

# Execution


@scenario()
def constants(rt):
    values = [1, 1.5, True, "text", ["a", "bc"], [[1, 2]], [1, 2.5], 2**40, [], np.float64(2)]
    tensors = [rt.constant(value) for value in values]
    tensors += [rt.constant(1, np.float64), rt.constant(7, shape=[2, 1]), rt.identity(3.0)]
    tensors += [rt.constant("a") == "a"] if rt.executing_eagerly() else []
    return rt.evaluate(tensors), raises(TypeError, lambda: rt.constant(1.5, np.int32))


@scenario()
def arithmetic(rt):
    x = rt.constant([[1.0, 2.0], [3.0, 4.0]])
    results = [x + 1, 2 * x, x @ x, -(x**2), x > 2, x[0], x[:, rt.constant(1) :], x[x > 2]]
    return rt.evaluate(results), [list(result.shape) for result in results[:6]]


@scenario()
def device_scopes(rt):
    with rt.device("/job:localhost"), rt.device("/cpu:1"):
        outer = rt.identity(1.0)
        with rt.device("/device:CPU:2"):
            inner = rt.identity(outer)
        with rt.device(None):
            cleared = rt.identity(2.0)
    return outer.device, inner.device, cleared.device, rt.executing_eagerly()


@scenario(["graph"])
def deferred_values(rt):
    x = rt.constant(2.0)
    draw = rt.random_uniform([])
    first, second = rt.evaluate([draw, draw + 0])
    with rt.Session() as session:
        fed = session.run({"y": x * 3}, feed_dict={x: 5.0})
    closed = raises(RuntimeError, lambda: session.run(x))
    varies = bool(rt.evaluate(draw) != first)
    return raises(TypeError, lambda: bool(x)), bool(first == second), varies, fed, closed


@scenario(dtype=["float32", "int32"])
def random_numbers(rt, dtype):
    values = rt.evaluate(rt.random_uniform([2000], minval=1, maxval=4, dtype=np.dtype(dtype)))
    return str(values.dtype), values.shape, np.unique(np.floor(values).astype(float))


@scenario()
def tracing(rt):
    traces = []

    @rt.function
    def scale(x, by=2):
        traces.append(rt.executing_eagerly())
        return {"x": x * by, "by": by, "none": None}

    one, pair = rt.constant(1.0), rt.constant([1.0, 2.0])
    results = [scale(one), scale(one + 1), scale(x=one), scale(pair), scale(one, 3)]
    results += [scale(np.float32([4, 5])), scale(rt.constant(1)), scale(one, by=3)]
    return traces, [x.pop("none") for x in results], rt.evaluate(results)


@scenario()
def effects_in_functions(rt):
    v, step = rt.Variable(1.0), rt.constant(2.0)
    inner = rt.function(lambda: v.assign_add(step))

    @rt.function
    def outer():
        before = v.read_value()
        inner()
        v.assign(v * 10)
        return before, v

    rt.evaluate(v.initializer)
    return [rt.evaluate(outer()) for _ in range(2)]


@scenario(["eager"])
def variables_in_functions(rt):
    made = []

    @rt.function
    def count():
        if not made:
            made.append(rt.Variable(rt.constant(2) + 3))
        return made[0].assign_add(1)

    always = raises(ValueError, rt.function(lambda: rt.Variable(1.0) + 1))
    return rt.evaluate([count(), count()]), always


# Strategies


@scenario(kind=WITH_COLLECTIVES, traced=[False, True])
def collectives(rt, kind, traced):
    strategy = STRATEGIES[kind](rt)

    def step(x, scale):
        context = rt.get_replica_context()
        return {
            "id": rt.identity(context.replica_id_in_sync_group),
            "sum": context.all_reduce("SUM", {"a": x * scale, "b": (x, x + 1)}),
            "mean": context.all_reduce(rt.ReduceOp.MEAN, x),
            "merged": context.merge_call(lambda s, y: s.reduce("SUM", y, None) + 1, args=(x,)),
        }

    def run(x):
        return strategy.run(step, args=(x,), kwargs={"scale": 2.0})

    result = (rt.function(run) if traced else run)(numbered(rt, strategy))
    return strategy.num_replicas_in_sync, local(rt, strategy, result)


@scenario(kind=STRATEGIES, op=["SUM", "mean"])
def reduce(rt, kind, op):
    strategy = STRATEGIES[kind](rt)
    values = numbered(rt, strategy), numbered(rt, strategy, lambda n: [n, 4])
    ragged = numbered(rt, strategy, lambda n: [[1.0, n]] * (n + 1))
    results = [strategy.reduce(op, values[0], axis) for axis in (None, 0)]
    results += [strategy.reduce("SUM", values[1], None), strategy.reduce(op, ragged, 0)]
    return rt.evaluate(results)


@scenario(kind=WITH_COLLECTIVES)
def gather(rt, kind):
    strategy = STRATEGIES[kind](rt)
    rows = numbered(rt, strategy, lambda n: [[1.0, n]] * (n + 1))
    columns = numbered(rt, strategy, lambda n: [[n], [5]])
    return rt.evaluate([strategy.gather(rows, 0), strategy.gather(columns, axis=1)])


@scenario(["eager"], kind=["default", "one", "mirrored2"])
def all_gather(rt, kind):
    strategy = STRATEGIES[kind](rt)
    run = rt.function(
        lambda x: strategy.run(lambda y: rt.get_replica_context().all_gather(y, 0), (x,))
    )
    return local(rt, strategy, run(numbered(rt, strategy)))


@scenario(kind=["one", "mirrored2"])
def nested_values_from_function(rt, kind):
    strategy = STRATEGIES[kind](rt)
    values = strategy.experimental_distribute_values_from_function(
        lambda c: {
            "a": (rt.constant(c.replica_id_in_sync_group), rt.constant(c.num_replicas_in_sync))
        }
    )
    return local(rt, strategy, values["a"][0]), rt.evaluate(strategy.reduce("SUM", values, None))


@scenario(kind=STRATEGIES)
def contexts(rt, kind):
    strategy = STRATEGIES[kind](rt)
    devices = []
    with strategy.scope():
        seen = [rt.get_strategy() is strategy, rt.get_replica_context() is None]
    strategy.run(lambda: devices.append(rt.identity(1.0).device[-5:]))
    strategy.run(
        lambda: rt.get_replica_context().merge_call(
            lambda _: seen.append(rt.get_replica_context() is None)
        )
    )
    extended = strategy.extended
    groups = [] if kind == "default" else [extended.worker_devices, extended.parameter_devices]
    places = [[device[-5:] for device in group] for group in groups]
    return seen, sorted(devices), places, rt.get_replica_context().num_replicas_in_sync


@scenario()
def misuse(rt):
    strategy, other = rt.MirroredStrategy(CPUS[:2]), rt.OneDeviceStrategy("/cpu:0")
    x = numbered(rt, strategy)
    with other.scope():
        mixed = raises(RuntimeError, lambda: strategy.run(lambda: None))
    return [
        mixed,
        raises(ValueError, lambda: strategy.reduce("SUM", 1.0, None)),
        raises(ValueError, lambda: strategy.reduce("MAX", x, None)),
        raises(ValueError, lambda: strategy.run(rt.identity, args=x)),
        raises(RuntimeError, lambda: strategy.run(lambda y: strategy.reduce("SUM", y, None), (x,))),
    ]
