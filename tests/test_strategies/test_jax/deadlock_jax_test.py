"""On JAX, a collective that a worker leaves out is named, and a slow worker is not accused."""

from absl.testing import absltest

from tests import deadlocks, frameworks, user_runs
from tests.deadlocks import after, all_reduce, barrier, finish, place, summary

jax = frameworks.need("jax")

UNDER_PYTEST = """
import jax
from jax.experimental.multihost_utils import sync_global_devices
from combinations import combine, generate
from strategies.strategy_combinations import topology

@generate(combine(strategy=topology(3), absent=[0, 1]))
def test(absent):
    sync_global_devices("first")
    if jax.process_index() != absent:
        sync_global_devices("second")
"""


def run(*bodies):
    return deadlocks.run("jax", *bodies)


def then(second):
    def both(strategy):
        all_reduce(strategy)
        second(strategy)

    return both


def sum_large_shards(strategy):
    sharding = jax.NamedSharding(strategy.mesh, jax.sharding.PartitionSpec("replicas"))
    ones = jax.jit(lambda: jax.numpy.ones((2, 500, 500)), out_shardings=sharding)()
    jax.jit(lambda x: (x @ x).sum())(ones).block_until_ready()


def compute_in_xla(strategy):
    def step(_, x):
        return jax.numpy.tanh(x @ x)

    jax.lax.fori_loop(0, 400, step, jax.numpy.ones((600, 600))).block_until_ready()
    all_reduce(strategy)


@deadlocks.needs_linux
class DeadlockTest(absltest.TestCase):
    def test_the_first_collective_is_left_out(self):
        self.assertEqual(
            summary(run(finish, all_reduce)),
            [
                f"rank 1 waits in a collective at {place(all_reduce, 2)}",
                "rank 0 has finished",
                "rank 0 left out a collective",
            ],
        )

    def test_a_barrier_against_a_later_collective(self):
        self.assertEqual(
            summary(run(then(sum_large_shards), then(barrier)))[:2],
            [
                f"rank 0 waits in a collective at {place(sum_large_shards, 3)}",
                f"rank 1 waits in get_barrier().wait() at {place(barrier)}",
            ],
        )

    def test_under_pytest_it_is_one_failure(self):
        done = user_runs.run(UNDER_PYTEST, "pytest")
        self.assertRegex(done.output, r"\n2 failed in ")
        self.assertNotIn("killed by SIGABRT", done.output)

    def test_a_slow_peer_is_not_accused(self):
        for late in (compute_in_xla, after("sleeps", all_reduce)):
            outcome = run(all_reduce, late)
            self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)


if __name__ == "__main__":
    absltest.main()
