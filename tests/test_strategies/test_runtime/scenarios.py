"""Small programs that run unchanged on the embedded runtime and on TensorFlow.

Each takes `rt`, a namespace with the runtime's names, and returns what it saw. `outcome` turns
that into plain data, so that the two can be compared.
"""

import functools
import itertools
import warnings

import numpy as np

SCENARIOS = {}
BOTH = ("eager", "graph")
CPUS = ["/cpu:0", "/cpu:1", "/cpu:2"]
STRATEGIES = {
    "default": lambda rt: rt.get_strategy(),
    "one": lambda rt: rt.OneDeviceStrategy("/cpu:1"),
    "mirrored1": lambda rt: rt.MirroredStrategy(CPUS[:1]),
    "mirrored2": lambda rt: rt.MirroredStrategy(CPUS[:2]),
    "mirrored3": lambda rt: rt.MirroredStrategy(CPUS),
    "central": lambda rt: rt.CentralStorageStrategy(CPUS[1:]),
}
# One TensorFlow process cannot have collective groups of two sizes.
WITH_COLLECTIVES = ["default", "one", "mirrored2", "central"]


def scenario(modes=BOTH, **choices):
    """Registers a function once for each mode and each combination of its arguments."""

    def register(fn):
        for mode, *values in itertools.product(modes, *choices.values()):
            name = "_".join([fn.__name__, mode, *map(str, values)])
            SCENARIOS[name] = mode, functools.partial(fn, **dict(zip(choices, values, strict=True)))
        return fn

    return register


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, (np.ndarray, np.generic)):
        rounded = value.astype(float).round(5) if value.dtype.kind == "f" else value
        return str(value.dtype), value.shape, rounded.tolist()
    return value


def outcome(rt, name):
    mode, fn = SCENARIOS[name]
    with rt.graph_mode() if mode == "graph" else rt.eager_mode():
        return plain(fn(rt))


def raises(kind, fn):
    """Checks that `fn` raises `kind`, on either side."""
    try:
        fn()
    except kind:
        return "raised"
    raise AssertionError(f"{kind} was not raised")


def local(rt, strategy, value):
    return rt.evaluate(strategy.experimental_local_results(value))


def numbered(rt, strategy, make=lambda n: [n + 1.0, 2.0 * n]):
    return strategy.experimental_distribute_values_from_function(
        lambda context: rt.constant(make(context.replica_id_in_sync_group))
    )


def read_all(rt, dataset, convert=lambda element: element):
    if rt.executing_eagerly():
        return [rt.evaluate(convert(element)) for element in dataset]
    iterator = rt.make_initializable_iterator(dataset)
    rt.evaluate(iterator.initializer)
    element, elements = convert(iterator.get_next()), []
    while True:
        try:
            elements.append(rt.evaluate(element))
        except rt.OutOfRangeError:
            return elements


# Execution


@scenario()
def constants(rt):
    values = [1, 1.5, True, "text", ["a", "bc"], [[1, 2]], [1, 2.5], 2**40, [], np.float64(2)]
    tensors = [rt.constant(value) for value in values]
    tensors += [rt.constant(1, np.float64), rt.constant(7, shape=[2, 1]), rt.identity(3.0)]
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


@scenario(kind=STRATEGIES)
def contexts(rt, kind):
    strategy = STRATEGIES[kind](rt)
    devices = []
    with strategy.scope():
        seen = [rt.get_strategy() is strategy, rt.get_replica_context() is None]
    strategy.run(lambda: devices.append(rt.identity(1.0).device[-5:]))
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


# Datasets

PIPELINES = {
    "range": lambda D: D.range(10, 1, -4),
    "tensors": lambda D: D.from_tensors(([1, 2], {"a": 1.5, "b": "text"})),
    "slices": lambda D: D.from_tensor_slices({"x": np.eye(2), "y": ([1, 2], ["a", "bc"])}),
    "map": lambda D: D.range(3).map(lambda x: [x, x * x]).map(lambda x, y: {"s": x + y, "c": 1}),
    "flat_map": lambda D: D.range(4).flat_map(lambda n: D.from_tensors(n).repeat(n)),
    "ranges": lambda D: D.range(4).flat_map(lambda n: D.range(n).map(lambda m: m + 10 * n)),
    "batch": lambda D: D.from_tensor_slices(([1, 2, 3], ["a", "b", "cd"])).batch(2),
    "drop": lambda D: D.range(5).batch(2, drop_remainder=True),
    "shard": lambda D: D.range(10).shard(num_shards=3, index=1),
    "endless": lambda D: D.range(2).repeat().take(5),
    "empty": lambda D: D.range(0).repeat(),
    "take_all": lambda D: D.range(3).repeat(2).take(-1),
    "wrapped": lambda D: D.from_tensors(D.range(3)).flat_map(lambda x: x),
    "listed": lambda D: D.from_tensor_slices([D.range(3), D.range(2)]).flat_map(lambda x: x),
    "paired": lambda D: D.from_tensors((D.range(3), 2)).flat_map(
        lambda d, n: d.map(lambda x: (x, n))
    ),
    "bound_early": lambda D: [D.range(2).map(lambda x: x + n) for n in (1, 3, 5)][1],  # noqa: B023
}


@scenario(name=PIPELINES)
def pipeline(rt, name):
    dataset = PIPELINES[name](rt.Dataset)
    return read_all(rt, dataset), [list(spec.shape) for spec in rt.flatten(dataset.element_spec)]


@scenario()
def bad_pipelines(rt):
    D = rt.Dataset
    ragged = D.range(1, 3).flat_map(lambda n: D.range(n).batch(2))
    makers = [
        lambda: D.range(3).batch(0),
        lambda: D.range(3).shard(2, 2),
        lambda: D.range(0, 3, 0),
        lambda: ragged.batch(2),
    ]
    return [
        [raises(rt.InvalidArgumentError, lambda m=m: read_all(rt, m())) for m in makers],
        raises(ValueError, lambda: D.from_tensor_slices(1)),
        raises(ValueError, lambda: D.from_tensor_slices(([1, 2], [1]))),
    ]


@scenario(["graph"])
def initializable_iterator(rt):
    iterator = rt.make_initializable_iterator(rt.Dataset.range(3))
    element = iterator.get_next()
    seen = [raises(rt.FailedPreconditionError, lambda: rt.evaluate(element))]
    for _ in range(2):
        rt.evaluate(iterator.initializer)
        seen += [rt.evaluate(element), rt.evaluate([element, element + 1])]
    return seen


@scenario(["eager"])
def iterator_in_function(rt):
    strategy = rt.MirroredStrategy(CPUS[:2])
    iterator = iter(strategy.experimental_distribute_dataset(rt.Dataset.range(7).batch(4)))
    step = rt.function(lambda it: strategy.run(lambda x: x * 2, (next(it),)))
    seen = [local(rt, strategy, step(iterator)) for _ in range(2)]
    return seen, raises(rt.OutOfRangeError, lambda: step(iterator))


@scenario(["eager"], kind=STRATEGIES, rows=[6, 9, 11], batch=[1, 4, 8])
def split_batches(rt, kind, rows, batch):
    strategy = STRATEGIES[kind](rt)
    dataset = rt.Dataset.range(rows).map(lambda x: {"x": x, "y": (x * 2,)}).batch(batch)
    distributed = strategy.experimental_distribute_dataset(dataset)
    return read_all(rt, distributed, strategy.experimental_local_results)


@scenario(["eager"], kind=STRATEGIES, drop=[False, True])
def dealt_batches(rt, kind, drop):
    strategy = STRATEGIES[kind](rt)

    def make(context):
        dataset = rt.Dataset.from_tensor_slices(np.arange(42).reshape(21, 2))
        dataset = dataset.shard(context.num_input_pipelines, context.input_pipeline_id)
        return dataset.batch(context.get_per_replica_batch_size(6), drop)

    distributed = strategy.distribute_datasets_from_function(make)
    return read_all(rt, distributed, strategy.experimental_local_results)


@scenario()
def replicated_counter(rt):
    with rt.device(CPUS[0]):
        counter = rt.Variable(0)
        dataset = rt.Dataset.range(5).map(lambda _: counter.assign_add(1))
    copies = rt.replicate(dataset, CPUS[1:])
    rt.evaluate(counter.initializer)
    seen = []
    for device, copy in [*copies.items(), (CPUS[0], dataset)]:
        with rt.device(device):
            seen.append((device, read_all(rt, copy), rt.evaluate(counter)))
    return seen


@scenario(policy=["IGNORE", "WARN", "FAIL"])
def external_state(rt, policy):
    options = rt.Options()
    options.experimental_external_state_policy = rt.ExternalStatePolicy[policy]
    draw = functools.partial(rt.random_uniform, [], minval=1, maxval=10, dtype=np.float32)
    dataset = rt.Dataset.range(5).map(lambda _: draw()).with_options(options)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            copy = rt.replicate(dataset, [CPUS[1]])[CPUS[1]]
        with rt.device(CPUS[1]):
            return [bool(1 <= x < 10) for x in read_all(rt, copy)]
    except rt.FailedPreconditionError:
        return "refused"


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
