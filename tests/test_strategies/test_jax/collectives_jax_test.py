"""`test_util.collectives()` on JAX, where the compiler adds most of the calls."""

import itertools

import numpy as np
from absl.testing import absltest

from combinations import combine, generate
from strategies import test_util
from strategies.strategy_combinations import topology
from tests import deadlocks, frameworks

jax = frameworks.need("jax")
P = jax.sharding.PartitionSpec

AXES = {"data": 2, "model": 2}
GRID = combine(strategy=topology(mesh=AXES))


def ones(mesh, shape, *spec):
    sharding = jax.NamedSharding(mesh, P(*spec))
    return jax.make_array_from_callback(shape, sharding, np.ones(shape, "f").__getitem__)


def seen(function, *args):
    with test_util.collectives() as calls:
        jax.block_until_ready(function(*args))
    return [call[:3] for call in calls]


class CollectivesTest(test_util.TestCase):
    @generate(GRID + combine(strategy=topology(2, mesh=AXES)))
    def test_what_the_compiler_adds_counts_in_each_run_of_a_warm_program(self, strategy):
        def double(weights):
            return jax.lax.with_sharding_constraint(weights, whole) * 2

        whole, weights = jax.NamedSharding(strategy.mesh, P()), ones(strategy.mesh, (8, 4), "model")
        for step in (jax.jit(double), jax.jit(double).lower(weights).compile()):
            step(weights), step(weights)
            fresh = jax.jit(lambda x: x + 1).lower(weights).compile()
            with jax.no_tracing(True):
                with test_util.collectives() as calls:
                    step(weights), step(weights), step(weights)
                step(weights), fresh(weights)
            self.assertEqual([call[:3] for call in calls], [("all_gather", 64, ("model",))] * 3)

    @generate(GRID)
    def test_a_call_is_placed_where_it_was_traced(self, strategy):
        def mean(x):
            return jax.numpy.mean(x)

        with test_util.collectives() as calls:
            jax.jit(mean)(ones(strategy.mesh, (4,), "data"))
        self.assertEqual([call.where for call in calls], [deadlocks.place(mean)])

    @generate(GRID)
    def test_a_warm_pmap(self, strategy):
        step, rows = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i"), np.ones((4, 3), "f")
        step(rows), step(rows)
        for _ in range(2):
            self.assertEqual([call[:2] for call in seen(step, rows)], [("all_reduce", 12)])

    @generate(GRID)
    def test_a_call_of_the_strategy_is_placed_at_its_caller(self, strategy):
        def add(values):
            return strategy.reduce("SUM", values)

        values = strategy.experimental_distribute_values_from_function(lambda _: np.float32(1))
        strategy.reduce("SUM", values)
        with test_util.collectives() as calls:
            add(values)
        self.assertEqual([call.where for call in calls], [deadlocks.place(add)])

    @generate(GRID)
    def test_each_kind_of_call(self, strategy):
        lax, values = jax.lax, ones(strategy.mesh, (8,), ("data", "model"))
        for op, group, call in [
            ("all_reduce", ("data", "model"), lambda x: lax.psum(x, ("data", "model"))),
            ("all_gather", ("data",), lambda x: lax.all_gather(x, "data")),
            ("reduce_scatter", ("model",), lambda x: lax.psum_scatter(x, "model", tiled=True)),
            ("all_to_all", ("data",), lambda x: lax.all_to_all(x, "data", 0, 0)),
            ("permute", ("model",), lambda x: lax.ppermute(x, "model", [(0, 1)])),
        ]:
            spec = P(("data", "model"))
            mapped = jax.shard_map(
                call, mesh=strategy.mesh, in_specs=spec, out_specs=spec, check_vma=False
            )
            self.assertEqual(seen(mapped, values), [(op, 8, group)])
        self.assertEqual(seen(lambda x: x + 1, values), [])

    @generate(combine(strategy=topology(mesh={"a": 2, "b": 2, "c": 2})))
    def test_a_group_is_named_by_its_axes_in_any_layout(self, strategy):
        for first, second, third in itertools.permutations("abc"):
            for spec in [(first, second), ((first, second), third), (first, (second, third))]:
                calls = seen(lambda x: x.sum(0), ones(strategy.mesh, (4, 4), *spec))
                self.assertEqual([group for _, _, group in calls], [tuple(sorted(spec[0]))], spec)

    @generate(combine(strategy=topology(devices=4)))
    def test_a_part_of_an_axis_is_named_by_its_places(self, strategy):
        def add_pairs(x):
            return jax.lax.psum(x, "replicas", axis_index_groups=[[0, 2], [1, 3]])

        values = strategy.experimental_distribute_values_from_function(lambda _: np.int8(1))
        self.assertEqual(seen(strategy.run, add_pairs, [values]), [("all_reduce", 1, (0, 2))])
        rows = ones(strategy.mesh, (4,), "replicas")
        self.assertEqual(seen(jax.jit(lambda x: x.reshape(2, 2).sum(1)), rows)[0][2], (0, 1))

    @generate(GRID)
    def test_a_loop_counts_each_trip_if_their_number_is_known(self, strategy):
        def loop(x, trips):
            return jax.lax.fori_loop(0, trips, lambda _, x: x / x.sum(), x)

        values = ones(strategy.mesh, (4,), "data")
        self.assertLen(seen(jax.jit(lambda x: loop(x, 5)), values), 5)
        self.assertLen(seen(jax.jit(loop), values, 5), 1)


if __name__ == "__main__":
    absltest.main()
