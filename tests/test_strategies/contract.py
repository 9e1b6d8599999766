"""What every backend's strategy offers, as tests that name no framework.

Each backend has a file that mixes these into a TestCase, once for each group of fixtures:

    class CpuTest(contract.on(strategy_combinations.jax_backend, contract.CPU), test_util.TestCase):
        pass

Replica functions use operators alone, which every framework's arrays have.
"""

import os
from unittest import mock

import numpy as np

import combinations
from strategies import runtime, test_util
from strategies import strategy_combinations as fixtures

# Each group maps a fixture to its replicas. None needs more clusters than the pool keeps warm.
CPU = {
    fixtures.default_strategy: 1,
    fixtures.one_device_strategy: 1,
    fixtures.mirrored_strategy_with_one_cpu: 1,
    fixtures.mirrored_strategy_with_two_cpus: 2,
    fixtures.mirrored_strategy_with_cpu_1_and_2: 2,
}
MULTI_WORKER = {
    fixtures.multi_worker_mirrored_2x1_cpu: 2,
    fixtures.multi_worker_mirrored_4x1_cpu: 4,
}
SIMULATED = {
    fixtures.one_device_strategy_gpu: 1,
    fixtures.mirrored_strategy_with_gpu_and_cpu: 2,
    fixtures.mirrored_strategy_with_two_gpus: 2,
    fixtures.multi_worker_mirrored_2x1_gpu: 2,
    fixtures.multi_worker_mirrored_2x2_gpu: 4,
}


def block(replica):
    """A 2x3 array that no other replica has."""
    return np.arange(6, dtype=np.float32).reshape(2, 3) + np.float32(10 * replica)


def blocks(strategy):
    return [block(replica) for replica in range(strategy.num_replicas_in_sync)]


def distribute(strategy, make):
    """Gives each replica `make` of its id, as an array of the backend's own."""
    values = strategy.experimental_distribute_values_from_function(
        lambda context: make(context.replica_id_in_sync_group)
    )
    return strategy.run(lambda value: value, args=(values,))


def local_replicas(strategy):
    """The ids of the replicas in this process."""
    seen = []

    def note(context):
        seen.append(context.replica_id_in_sync_group)
        return np.float32(0)

    strategy.experimental_distribute_values_from_function(note)
    return seen


def on(backend, group, modes=("eager", "graph")):
    """Returns the mixin that tests a backend fixture on a group of strategy fixtures.

    Args:
        backend: Such as `strategy_combinations.jax_backend`.
        group: CPU, MULTI_WORKER or SIMULATED, or a part of one.
        modes: The modes for the test of a whole step. The others run in the first.
    """

    def cases(chosen=group, **more):
        values = {"backend": backend, "strategy": list(chosen), "mode": modes[0], **more}
        return combinations.generate(combinations.combine(**values))

    clusters = [fixture for fixture in group if fixture.has_chief]

    class Contract:
        @classmethod
        def setUpClass(cls):
            super().setUpClass()
            # A contract that skips has not been met.
            options = {"COMBINATIONS_REQUIRE": "gpu,tpu,backend"}
            if any(fixture in SIMULATED for fixture in group):
                options["COMBINATIONS_SIMULATE"] = "1"
            if combinations.in_main_process():  # The workers inherit them.
                cls.enter_context(mock.patch.dict(os.environ, options))

        @combinations.generate(
            [
                {"backend": backend, "strategy": fixture, "mode": modes[0], "replicas": replicas}
                for fixture, replicas in group.items()
            ]
        )
        def test_each_replica_has_its_own_id(self, strategy, replicas):
            self.assertEqual(strategy.num_replicas_in_sync, replicas)
            told = strategy.experimental_distribute_values_from_function(
                lambda context: np.int32(
                    [[context.replica_id_in_sync_group, context.num_replicas_in_sync]]
                )
            )
            gathered = strategy.gather(strategy.run(lambda x: x, args=(told,)), axis=0)
            self.assertAllEqual(gathered, [[replica, replicas] for replica in range(replicas)])

        @cases()
        def test_run_takes_shared_and_per_replica_arguments(self, strategy):
            result = strategy.run(
                lambda own, scale, *, shift, again: own * scale + shift + again,
                args=(distribute(strategy, block), np.float32([1, 2, 3])),
                kwargs={"shift": 0.5, "again": distribute(strategy, block)},
            )
            expected = np.concatenate(blocks(strategy)) * [2, 3, 4] + 0.5
            self.assertAllEqual(strategy.gather(result, axis=0), expected)

        @cases()
        def test_run_takes_and_returns_nested_values(self, strategy):
            result = strategy.run(
                lambda batch: {"twice": batch["x"][0] * 2, "pair": (batch["x"][0], -batch["x"][0])},
                args=({"x": [distribute(strategy, block)]},),
            )
            total = sum(blocks(strategy))
            self.assertAllEqual(strategy.reduce("SUM", result["twice"], axis=None), 2 * total)
            self.assertAllEqual(strategy.reduce("SUM", result["pair"][1], axis=None), -total)

        @cases()
        def test_reduce(self, strategy):
            values, stacked = distribute(strategy, block), np.stack(blocks(strategy))
            for op, expected in (("SUM", np.sum), ("MEAN", np.mean)):
                for axis, axes in ((None, 0), (0, (0, 1)), (1, (0, 2))):
                    self.assertAllClose(
                        strategy.reduce(op, values, axis=axis),
                        expected(stacked, axes),
                        msg=f"{op}, axis={axis}",
                    )

        @cases()
        def test_reduce_takes_an_enum(self, strategy):
            values = distribute(strategy, block)
            for op, expected in zip(self.reduce_ops, (np.sum, np.mean), strict=True):
                reduced = strategy.reduce(op, values, axis=None)
                self.assertAllClose(reduced, expected(blocks(strategy), 0))

        # A backend whose strategies are its framework's own sets the framework's enum here.
        reduce_ops = (runtime.ReduceOp.SUM, runtime.ReduceOp.MEAN)

        @cases()
        def test_reduce_refuses_an_unknown_op(self, strategy):
            with self.assertRaisesRegex(ValueError, "MEDIAN"):
                strategy.reduce("MEDIAN", distribute(strategy, block), axis=None)

        @cases()
        def test_sum_of_integers_is_exact(self, strategy):
            large = 2**24 + 1  # float32 would round it.
            values = distribute(strategy, lambda replica: np.int32([large + replica]))
            total = np.asarray(strategy.reduce("SUM", values, axis=None))
            self.assertEqual(total.dtype, np.int32)
            count = strategy.num_replicas_in_sync
            self.assertEqual(total.tolist(), [sum(range(large, large + count))])

        @cases()
        def test_gather_joins_in_replica_order(self, strategy):
            values = distribute(strategy, block)
            for axis in (0, 1):
                self.assertAllEqual(
                    strategy.gather(values, axis=axis), np.concatenate(blocks(strategy), axis)
                )

        @cases()
        def test_test_util_gather_stacks(self, strategy):
            stacked = test_util.gather(strategy, {"x": distribute(strategy, block)})
            self.assertAllEqual(stacked, {"x": np.stack(blocks(strategy))})

        @cases()
        def test_collectives_leave_their_input_alone(self, strategy):
            values = distribute(strategy, block)
            strategy.reduce("SUM", values, axis=None)
            self.assertAllEqual(strategy.gather(values, axis=0), np.concatenate(blocks(strategy)))

        @cases()
        def test_local_results_are_those_of_this_process(self, strategy):
            doubled = strategy.run(lambda x: x * 2, args=(distribute(strategy, block),))
            local = strategy.experimental_local_results(doubled)
            self.assertIsInstance(local, tuple)
            self.assertNotEmpty(local)
            self.assertAllEqual(
                [np.asarray(each) for each in local],
                [2 * block(replica) for replica in local_replicas(strategy)],
            )

        @cases()
        def test_results_convert_to_python_and_numpy(self, strategy):
            values = distribute(strategy, lambda replica: np.float32(replica + 1))
            count = strategy.num_replicas_in_sync
            total = strategy.reduce("SUM", values, axis=None)
            self.assertEqual(float(total), count * (count + 1) / 2)
            self.assertEqual(np.asarray(total).dtype, np.float32)
            first = strategy.experimental_local_results(values)[0]
            self.assertEqual(float(first), local_replicas(strategy)[0] + 1)

        @cases()
        def test_scope_can_be_entered_again(self, strategy):
            for _ in range(2):
                with strategy.scope(), strategy.scope():
                    values = distribute(strategy, block)
                    total = strategy.reduce("SUM", values, axis=None)
                    local = strategy.experimental_local_results(values)
                self.assertAllEqual(total, sum(blocks(strategy)))
                self.assertAllEqual(local[0], block(local_replicas(strategy)[0]))

        @cases()
        def test_an_error_in_a_replica_keeps_its_type(self, strategy):
            def step():
                raise KeyError("from a replica")

            with self.assertRaisesRegex(KeyError, "from a replica"):
                strategy.run(step)
            total = strategy.reduce("SUM", distribute(strategy, block), axis=None)
            self.assertAllEqual(total, sum(blocks(strategy)))

        @cases(mode=list(modes))
        def test_a_step_equals_that_of_one_device(self, strategy):
            weights = np.float32([0.5, -1, 2])
            gradients = strategy.run(
                lambda x, w: 2 * (x * w - 1) * x, args=(distribute(strategy, block), weights)
            )
            batch = np.concatenate(blocks(strategy))
            self.assertAllClose(
                strategy.reduce("MEAN", gradients, axis=0),
                np.mean(2 * (batch * weights - 1) * batch, axis=0),
            )

        if clusters:

            @cases(clusters)
            def test_each_worker_knows_its_task(self, strategy):
                resolver, own = strategy.cluster_resolver, local_replicas(strategy)
                self.assertFalse(combinations.in_main_process())
                self.assertLess(len(own), strategy.num_replicas_in_sync)
                place = own[0] // len(own)
                self.assertEqual(
                    (resolver.task_type, resolver.task_id),
                    ("worker", place - 1) if place else ("chief", 0),
                )

            @cases(clusters)
            def test_each_worker_is_a_process(self, strategy):
                ids = strategy.gather(distribute(strategy, lambda _: np.int32([os.getpid()])), 0)
                workers = strategy.num_replicas_in_sync // len(local_replicas(strategy))
                self.assertLen(set(np.asarray(ids).tolist()), workers)

            @cases(clusters)
            def test_a_shared_argument_is_the_workers_own(self, strategy):
                own = local_replicas(strategy)
                result = strategy.run(
                    lambda zero, first: zero + first,
                    args=(distribute(strategy, lambda _: np.int32([0])), np.int32(own[:1])),
                )
                firsts = np.arange(0, strategy.num_replicas_in_sync, len(own))
                self.assertAllEqual(strategy.gather(result, axis=0), np.repeat(firsts, len(own)))

    return Contract
