"""PyTorch's own distributed code works in a case, with no set-up."""

import os

import numpy as np
from absl.testing import absltest, parameterized

import combinations
from combinations import combine, generate
from strategies import strategy_combinations as fixtures
from strategies import test_util
from tests import frameworks, suites
from tests.test_strategies import faults, native

torch = frameworks.need("torch")
dist = torch.distributed

TWO_RANKS = fixtures.mirrored_strategy_with_two_cpus
ONE_AND_TWO = combine(strategy=[fixtures.one_device_strategy, TWO_RANKS])


def descend(optimizer_fn, start, gradients, **settings):
    weights = torch.tensor(start, requires_grad=True)
    optimizer = optimizer_fn([weights], **settings)
    for gradient in gradients:
        weights.grad = torch.tensor(gradient)
        optimizer.step()
    return weights


class NativeTest(native.on("torch", descend, ["RmsPropV1"]), parameterized.TestCase):
    pass


class StockTest(test_util.TestCase):
    @generate(ONE_AND_TWO)
    def test_the_group_is_ready(self, strategy):
        count = strategy.num_replicas_in_sync
        self.assertEqual((dist.get_world_size(), dist.get_backend()), (count, "gloo"))
        self.assertEqual(strategy.device, torch.device("cpu"))
        self.assertEqual(combinations.in_main_process(), count == 1)
        self.assertLen({*strategy.gather(np.int32([os.getpid()]), 0).tolist()}, count)

    @generate(combine(strategy=TWO_RANKS))
    def test_a_worker_has_the_variables_of_torchrun(self, strategy):
        told = [int(os.environ[name]) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")]
        self.assertEqual(told, [dist.get_rank(), dist.get_rank(), 2])

    @generate(ONE_AND_TWO)
    def test_ddp_averages_gradients_on_any_group(self, strategy):
        for group in (None, dist.new_group()):
            layer = torch.nn.Linear(1, 1, bias=False)
            model = torch.nn.parallel.DistributedDataParallel(layer, process_group=group)
            model(torch.tensor([dist.get_rank() + 1.0])).backward()
            self.assertAllEqual(layer.weight.grad, [[(strategy.num_replicas_in_sync + 1) / 2]])

    @generate(ONE_AND_TWO)
    def test_a_sampler_deals_each_index_once(self, strategy):
        with strategy.scope():
            own = torch.tensor([*torch.utils.data.DistributedSampler(range(8))])
        self.assertCountEqual(strategy.gather(own, axis=0).tolist(), range(8))

    @generate(ONE_AND_TWO)
    def test_a_device_mesh_shards_tensors(self, strategy):
        from torch.distributed.tensor import Shard, distribute_tensor

        count = strategy.num_replicas_in_sync
        mesh = dist.init_device_mesh(strategy.device.type, (count,))
        sharded = distribute_tensor(torch.arange(4.0), mesh, [Shard(0)])
        self.assertLen(sharded.to_local(), 4 // count)
        self.assertAllEqual(2 * sharded, [0, 2, 4, 6])

    @generate(combine(strategy=TWO_RANKS))
    def test_ranks_may_hold_batches_of_different_sizes(self, strategy):
        own = [np.float32([1]), np.float32([2, 6])][dist.get_rank()]
        self.assertAllEqual(strategy.gather(own, axis=0), [1, 2, 6])
        self.assertAllEqual(strategy.reduce("MEAN", own, axis=0), 3)
        self.assertAllEqual(strategy.reduce("SUM", own > 0, axis=0), 3)

    @generate(combine(strategy=fixtures.one_device_strategy, mode=["graph", "eager", None]))
    def test_graph_mode_compiles_what_is_run(self, strategy, mode):
        result = strategy.run(lambda x: x + torch.compiler.is_compiling(), (np.float32(0),))
        self.assertEqual(float(result), mode == "graph")

    @generate(combine(backend=fixtures.torch_backend, step=list(range(10))))
    def test_tf_function_compiles_in_every_case(self, step):
        name = str(step)  # Each is a new variant of one code, and torch stops at 8.
        function = combinations.tf_function(
            lambda x: (x + torch.compiler.is_compiling(), name + "!"), backend="eager"
        )
        self.assertEqual(float(function(torch.zeros(()))[0]), 1)

    @generate(combine(strategy=fixtures.one_device_strategy))
    def test_values_convert_and_stay_as_they_were(self, strategy):
        weights, log = torch.ones(2, dtype=torch.bfloat16, requires_grad=True), []
        before = self.evaluate(weights)
        strategy.run(lambda log, x: log.append(x), (log, np.float32([1, 2])[::-1]))
        with torch.no_grad():
            weights += 1
        self.assertAllEqual((before, log), ([1, 1], [[2, 1]]))
        (local,) = strategy.experimental_local_results(weights.float())
        self.assertEqual(np.asarray(local).tolist(), [2, 2])


def run(*bodies, **more):
    return faults.run("torch", *bodies, fixture=TWO_RANKS, **more)


def leave(self, strategy):
    pass


class GroupTest(parameterized.TestCase):
    def assert_next_case_passes(self):
        outcome = run(faults.all_reduce, faults.all_reduce)
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)

    def test_a_group_that_one_rank_leaves_out_fails_its_own_case(self):
        outcome = run(lambda *_: dist.new_group([0]), leave)
        self.assertEqual(outcome.counts, {"errors": 1}, outcome.text)
        self.assertIn("Every rank must call new_group", outcome.text)

    def test_a_barrier_in_tear_down_does_not_hide_the_cause(self):
        outcome = run(leave, faults.fail, methods={"tearDown": lambda self: dist.barrier()})
        self.assertEqual(outcome.counts, {"failed": 1}, outcome.text)

    def test_a_test_may_destroy_the_group(self):
        def destroy(self, strategy):
            dist.barrier()
            dist.destroy_process_group()

        for _ in range(2):
            self.assertEqual(run(destroy, destroy).counts, {"passed": 1})
        self.assertEqual(run(destroy, lambda *_: dist.barrier()).counts, {"passed": 1})
        self.assert_next_case_passes()

    def test_set_up_that_starts_a_second_group_is_told_what_to_do(self):
        class Case(absltest.TestCase):
            def setUp(self):
                dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

            @generate(combine(strategy=[fixtures.topology(1), fixtures.topology(2)]))
            def test(self):
                pass

        outcome = suites.run(Case, backend="torch")
        self.assertEqual(outcome.counts, {"errors": 2}, outcome.text)
        self.assertEqual(outcome.text.count("under `if not dist.is_initialized():`"), 2)

    def test_a_group_of_one_ends_with_its_case(self):
        class Case(absltest.TestCase):
            def tearDown(self):
                dist.barrier()

            @generate(combine(strategy=fixtures.default_strategy))
            def test(self, strategy):
                dist.barrier()

        before = dict(os.environ)
        outcome = suites.run(Case, backend="torch")
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)
        self.assertFalse(dist.is_initialized())
        self.assertEqual(os.environ.get("GLOO_SOCKET_IFNAME"), before.get("GLOO_SOCKET_IFNAME"))

    def test_workers_take_on_the_parents_default_dtype(self):
        def look(strategy):
            seen = str(torch.get_default_dtype())
            torch.set_default_dtype(torch.float16)
            return seen

        self.addCleanup(torch.set_default_dtype, torch.get_default_dtype())
        for dtype in (torch.float64, torch.float32):
            torch.set_default_dtype(dtype)
            self.assertEqual(faults.observe("torch", look, TWO_RANKS), [str(dtype)] * 2)


if __name__ == "__main__":
    absltest.main()
