"""Scenarios of datasets."""

import functools
import warnings

import numpy as np

from tests.test_strategies.test_runtime.scenarios import (
    CPUS,
    STRATEGIES,
    local,
    raises,
    read_all,
    scenario,
)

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


@scenario()
def dataset_from_a_function(rt):
    make = rt.function(lambda n: rt.Dataset.range(n).map(lambda x: x * n))
    return [read_all(rt, make(rt.constant(n, np.int64))) for n in (2, 3)]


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
