"""`test_util.collectives()` on PyTorch, with the calls that its libraries make."""

import collections

from absl.testing import absltest

from combinations import combine, generate
from strategies import test_util
from strategies.strategy_combinations import topology
from tests import deadlocks, frameworks

torch = frameworks.need("torch")
dist = torch.distributed

from strategies import _torch_internals  # noqa: E402
from strategies._backends._torch import _operators  # noqa: E402


def totals(calls):
    found = collections.Counter()
    for call in calls:
        found[call.op, call.group] += call.bytes
    return found


class CollectivesTest(test_util.TestCase):
    def test_every_operator_of_the_dispatcher_is_known(self):
        self.assertContainsSubset(_torch_internals.operators(), _operators.OPERATORS)
        for name in _torch_internals.operators():
            operator = _operators.OPERATORS[name]
            arguments = _torch_internals._argument_names(name)
            self.assertContainsSubset([operator.input, operator.output], arguments)

    @generate(combine(strategy=[topology(1), topology(3)]))
    def test_a_programs_own_calls(self, strategy):
        def step():
            dist.all_reduce(torch.ones(3, dtype=torch.bfloat16), async_op=True).wait()
            dist.all_gather([torch.ones(2) for _ in ranks], torch.ones(2))
            dist.barrier()

        ranks = tuple(range(dist.get_world_size()))
        with test_util.collectives() as calls:
            step()
        step()
        self.assertEqual(
            calls,
            [
                ("all_reduce", 6, ranks, deadlocks.place(step, 1)),
                ("all_gather", 8, ranks, deadlocks.place(step, 2)),
                ("barrier", 0, ranks, deadlocks.place(step, 3)),
            ],
        )

    @generate(combine(strategy=topology(3)))
    def test_messages_and_ddp(self, strategy):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
        rank, pair = dist.get_rank(), dist.new_group([0, 2])
        with test_util.collectives() as calls:
            with test_util.collectives() as inner, model.no_sync():
                model(torch.ones(4)).sum().backward()
            model(torch.ones(4)).sum().backward()
            if rank != 1:
                (dist.recv if rank else dist.send)(torch.ones(1), 2 - rank, pair)
        message = [{("send", (0, 2)): 4}, {}, {("recv", (0, 2)): 4}][rank]
        self.assertEqual((totals(calls), inner), ({("all_reduce", (0, 1, 2)): 40, **message}, []))

    @generate(combine(strategy=topology(4, mesh={"data": 2, "model": 2})))
    def test_fsdp_and_dtensor_name_their_axes(self, strategy):
        from torch.distributed import fsdp, tensor

        layer = fsdp.fully_shard(torch.nn.Linear(4, 4, bias=False), mesh=strategy.mesh["data"])
        parts = tensor.DTensor.from_local(torch.ones(3), strategy.mesh["model"], [tensor.Partial()])
        with test_util.collectives() as calls:
            layer(torch.ones(4)).sum().backward()
            parts.full_tensor()
        expected = {
            ("all_gather", ("data",)): 32,
            ("reduce_scatter", ("data",)): 64,
            ("all_reduce", ("model",)): 12,
        }
        self.assertEqual(totals(calls), expected)


if __name__ == "__main__":
    absltest.main()
