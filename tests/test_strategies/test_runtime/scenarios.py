"""What the scenarios share. They are small programs that run on the runtime and on TensorFlow.

Each takes `rt`, a namespace with the runtime's names, and returns what it saw. `outcome` turns
that into plain data, so that the two can be compared.
"""

import functools
import importlib
import itertools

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


def load():
    """Returns the names of all the scenarios that run in one process."""
    for topic in ("execution", "variable", "dataset"):
        importlib.import_module(f"{__package__}.{topic}_scenarios")
    return list(SCENARIOS)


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
