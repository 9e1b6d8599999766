"""JAX processes that run different programs on one mesh. JAX itself checks nothing."""

import time

import numpy as np
from absl.testing import absltest, parameterized

from tests import frameworks
from tests.test_strategies.test_unlike_ranks import catalogue
from tests.test_strategies.test_unlike_ranks.catalogue import bug, correct

jax = frameworks.need("jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec

OTHER = r"rank \d ran another program"


def spread(strategy, array, spec=None):
    sharding = jax.NamedSharding(strategy.mesh, P("replicas") if spec is None else spec)
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


@bug(OTHER)
def hosts_bake_in_their_own_learning_rate(strategy, broken):
    rate = 0.5 + broken * (jax.process_index() == 1) * 1e-6
    weights = jax.jit(lambda w: w - rate * w)(spread(strategy, np.ones(2, "f"), P()))  # named
    np.testing.assert_allclose(weights, 0.5, rtol=1e-3)


@bug(OTHER)
def a_step_closes_over_its_hosts_batch(strategy, broken):
    batch = np.random.default_rng(0).normal(size=(3, 500)).astype("f")
    batch[2, 300] += broken * jax.process_index()
    loss = jax.jit(lambda w: (w * batch).sum())(spread(strategy, np.ones((3, 500), "f")))  # named
    assert np.isfinite(float(loss))


@bug(OTHER)
def compiled_metrics_are_reduced_in_another_order(strategy, broken):
    values = spread(strategy, np.arange(3, dtype="f"))
    steps = [jax.jit(jnp.sum).lower(values).compile(), jax.jit(jnp.max)]
    for epoch in range(3):
        for step in steps[:: -1 if broken and epoch == 2 and jax.process_index() else 1]:
            step(values).block_until_ready()  # named


@bug(OTHER, ranks=2)
def hosts_pad_to_their_own_longest_sequence(strategy, broken):
    length = 8 + broken * 8 * jax.process_index()
    total = jax.jit(lambda x: x.sum(0))(spread(strategy, np.ones((2, length), "f")))  # named
    assert np.asarray(total).tolist() == [2] * length


@bug(OTHER, ranks=2, topology={"devices": 2})
def one_host_casts_its_gradients(strategy, broken):
    dtype = jnp.bfloat16 if broken and jax.process_index() else jnp.float32
    gradients = spread(strategy, np.ones(4, dtype))
    assert float(gradients.sum()) == 4  # named


@correct()
def each_process_does_its_own_local_work(strategy):
    rank = jax.process_index()
    for _ in range(rank + 1):
        own = jax.jit(lambda: jnp.ones(rank + 1).sum() * rank)()
    values = strategy.experimental_distribute_values_from_function(lambda _: own)
    assert float(strategy.reduce("SUM", values)) == 8


@correct()
def one_program_is_run_from_different_lines_and_at_different_times(strategy):
    values = spread(strategy, np.ones(3, "f"))
    if jax.process_index():
        total = jax.jit(lambda x: (2 * x).sum())(values)
    else:
        time.sleep(0.1)

        def named_otherwise(rows):
            return (2 * rows).sum()

        total = jax.jit(named_otherwise)(values)
    assert float(total) == 6


@correct()
def only_the_first_process_checks_a_replicated_loss(strategy):
    values = spread(strategy, np.ones(3, "f"))
    for _ in range(2):
        loss = values.sum()
        assert jax.process_index() or jnp.isfinite(loss * 2)
        values = values * 1


@correct()
def the_strategy_spreads_keys_and_traced_values(strategy):
    def own(make):
        return strategy.experimental_distribute_values_from_function(
            lambda context: make(context.replica_id_in_sync_group)
        )

    drawn = strategy.run(lambda key: jax.random.uniform(key, [1]), [own(jax.random.key)])
    expected = [jax.random.uniform(jax.random.key(number)) for number in range(3)]
    np.testing.assert_array_equal(strategy.gather(drawn, 0), expected)
    assert float(jax.jit(lambda: strategy.reduce("SUM", own(float)))()) == 3
    rank = np.float32(jax.process_index())
    doubled = jax.jit(lambda: strategy.reduce("SUM", strategy.run(lambda x: 2 * x, [rank])))
    assert float(doubled()) == 6


@correct()
def each_process_calls_back_to_its_own_function(strategy):
    seen = []

    def step(block):
        jax.debug.callback(seen.append, block)
        return jax.lax.psum(block, "replicas")

    mapped = jax.shard_map(step, mesh=strategy.mesh, in_specs=P("replicas"), out_specs=P())
    total = jax.jit(mapped)(spread(strategy, np.arange(3, dtype="f")))
    jax.effects_barrier()
    assert (total.item(), [each.item() for each in seen]) == (3, [jax.process_index()])


@bug("no_tracing")
def a_step_is_compiled_again_for_another_sharding(strategy, broken):
    step, values = jax.jit(lambda x: x.sum()), np.ones(3, "f")
    first, second = spread(strategy, values), spread(strategy, values, P() if broken else None)
    step(first)
    with jax.no_tracing(True):
        step(second)


class ProgramsTest(parameterized.TestCase):
    @parameterized.named_parameters(catalogue.entries(globals()))
    def test_a_correct_program_passes(self, entry):
        catalogue.check_passes(self, entry, "jax")

    @parameterized.named_parameters(catalogue.entries(globals(), bugs_only=True))
    def test_the_bug_fails(self, entry):
        catalogue.check_fails(self, entry, "jax")


if __name__ == "__main__":
    absltest.main()
