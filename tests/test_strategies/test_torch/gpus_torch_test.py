"""What the PyTorch backend decides about GPUs. The cards are mocks: nothing here runs on one."""

import ctypes
import time
import unittest
from unittest import mock

from absl.testing import absltest, parameterized

from combinations._adapters import _registry, _task
from combinations._run import _requirements
from strategies import strategy_combinations as fixtures
from tests import deadlocks, frameworks, suites
from tests.test_strategies import native

torch = frameworks.need("torch")

from strategies import _torch_internals  # noqa: E402
from strategies._backends._torch import _calls, _ranks, _world  # noqa: E402


class GpuTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.object(_world, "is_on_card", False))

    def have(self, cards, nccl=True):
        self.enter_context(mock.patch("torch.cuda.device_count", return_value=cards))
        self.enter_context(mock.patch("torch.distributed.is_nccl_available", return_value=nccl))
        for name in ("is_available", "init", "current_device", "get_device_properties"):
            self.enter_context(mock.patch.object(torch.cuda, name, side_effect=AssertionError))

    @parameterized.parameters(
        ("one_device_strategy_gpu", 1, "nccl", "cuda:0"),
        ("mirrored_strategy_with_two_cpus", 2, "gloo", "cpu cpu"),
        ("mirrored_strategy_with_gpu_and_cpu", 2, "gloo", "cuda:0 cpu"),
        ("mirrored_strategy_with_two_gpus", 2, "nccl", "cuda:0 cuda:1"),
        ("multi_worker_mirrored_2x1_gpu", 1, "gloo", "cuda:0 cuda:0"),
        ("multi_worker_mirrored_2x1_gpu", 8, "nccl", "cuda:0 cuda:1"),
        ("multi_worker_mirrored_2x2_gpu", 2, "gloo", "cuda:0 cuda:1 cuda:0 cuda:1"),
        ("multi_worker_mirrored_2x2_gpu", 4, "nccl", "cuda:0 cuda:1 cuda:2 cuda:3"),
    )
    def test_nccl_is_for_ranks_with_a_card_each(self, name, cards, transport, devices):
        self.have(cards)
        topology = _requirements.topology_of(getattr(fixtures, name))
        ranks = [_ranks.in_pool(topology, False, index) for index in range(topology.replicas)]
        self.assertEqual([str(rank.device) for rank in ranks], devices.split())
        self.assertEqual({rank.transport for rank in ranks}, {transport})
        self.assertEqual(
            {rank.wire.type for rank in ranks}, {"cuda" if "n" in transport else "cpu"}
        )
        # The indices above hold only if the pool hides no card from a worker.
        cluster = _registry.load("torch").cluster(topology)
        self.assertTrue(cluster is None or cluster.share_gpu)

    def test_a_build_without_nccl_uses_gloo(self):
        self.have(2, nccl=False)
        topology = _requirements.topology_of(fixtures.mirrored_strategy_with_two_gpus)
        self.assertEqual(_ranks.in_pool(topology, False, 1).transport, "gloo")

    @parameterized.parameters((1, "cuda:0", "gloo"), (2, "cuda:1", "nccl"))
    def test_under_a_launcher_a_rank_takes_its_share_of_the_cards(self, cards, device, transport):
        self.have(cards)
        topology = _requirements.topology_of(fixtures.multi_worker_mirrored_2x2_gpu)
        task = _task.Task("worker", 3, {}, "", cards=_task.Cards(1, 2, are_enough=cards == 2))
        rank = _ranks.of_task(topology, False, task)
        self.assertEqual(rank, _ranks.Rank(3, 4, torch.device(device), transport))

    def test_a_worker_selects_its_card_before_it_starts_the_group(self):
        calls, rank = mock.Mock(), _ranks.Rank(3, 4, torch.device("cuda:1"), "gloo")
        self.enter_context(mock.patch.object(_world, "dist", calls))
        self.enter_context(mock.patch.object(_world, "_calls"))
        self.enter_context(mock.patch("torch.cuda.set_device", calls.set_device))
        _world.World(rank, mock.Mock(), mock.Mock())
        names = [name for name, _, _ in calls.mock_calls]
        self.assertLess(names.index("set_device"), names.index("init_process_group"))
        calls.set_device.assert_called_once_with(torch.device("cuda:1"))
        self.assertEqual(_ranks.variables(rank, 1)["LOCAL_RANK"], "1")

    def test_a_collective_on_nccl_is_queued(self):
        tensor = mock.Mock(is_meta=False, is_cpu=False, dtype=torch.float32, shape=(3,))
        found = {}
        for transport in ("gloo", "nccl", "cpu:gloo,cuda:nccl"):
            group = _calls.GroupInfo("id", 0, [0, 1], "", transport)
            call = _calls._describe(_calls.OPERATORS["allreduce_"], {"tensors": [tensor]}, group)
            found[transport] = (call.group, call.is_queued)
        self.assertEqual(
            found,
            {
                "gloo": ("id", False),
                "nccl": ("id/nccl", True),
                "cpu:gloo,cuda:nccl": ("id/nccl", True),
            },
        )

    @parameterized.parameters(
        ("cuda:1", "nccl", True), ("cuda:1", "gloo", False), ("cpu", "cpu:gloo,cuda:nccl", False)
    )
    def test_a_group_on_nccl_is_bound_to_its_card(self, device, transport, is_bound):
        start = self.enter_context(mock.patch.object(_world, "dist")).init_process_group
        self.enter_context(mock.patch.object(_world, "_calls"))
        self.enter_context(mock.patch("torch.cuda.set_device"))
        _world.World(_ranks.Rank(1, 2, torch.device(device), transport), mock.Mock(), mock.Mock())
        self.assertEqual(
            start.call_args.kwargs["device_id"], torch.device(device) if is_bound else None
        )

    def test_groups_on_nccl_are_aborted_in_order_and_as_one(self):
        calls, names = mock.Mock(), ["b", "c", "a"]
        groups = [getattr(calls, name) for name in names]
        for group, name in zip(groups, names, strict=True):
            group.configure_mock(group_name=name, _device_types=[torch.device("cuda")])
            group._get_backend = lambda _: calls.nccl
        _torch_internals.abort(*groups)
        self.assertEqual(
            [name for name, _, _ in calls.mock_calls],
            ["nccl._group_start", "c.abort", "b.abort", "a.abort", "nccl._group_end"],
        )

    def test_counting_starts_no_cuda(self):
        self.have(1)
        outcome = native.run("torch", fixtures.multi_worker_mirrored_2x1_gpu_noshare)
        self.assertEqual(outcome.counts, {"skipped": 1}, outcome.text)
        self.assertIn("Needs 2 physical GPUs; the torch backend has 1.", outcome.text)
        self.assertNotIn("torch._dynamo", _registry.load("torch").preload())


def with_cuda_started(body):
    """As after `Adam.step()` on a machine with a card: the driver has a thread of its own."""

    def started(strategy):
        torch.cuda.is_initialized = lambda: True  # These workers end with the case.
        libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
        libc.pthread_create(ctypes.byref(thread), None, libc.sleep, ctypes.c_void_p(600))
        libc.pthread_setname_np(thread, b"cuda-EvtHandlr")
        body(strategy)

    return started


def queue_all_reduce():
    """Enters the call as NCCL's would be, and returns at once."""
    text, place = "all_reduce(float32[3])", "step.py:7"
    peers = (1 - torch.distributed.get_rank(),)
    _calls.ledger.record(
        _calls.Call("collective", 1 - peers[0], "nccl", peers, text, place, 0, True)
    )


def spin(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(0.01)


def wait_for_the_card(strategy):
    queue_all_reduce()
    spin(600)


def skip(strategy):
    raise unittest.SkipTest("not today")


@deadlocks.needs_linux
class DeadlockTest(absltest.TestCase):
    def test_cpu_ranks_that_have_started_cuda_are_judged(self):
        with suites.fresh_pool():
            outcome = deadlocks.run(
                "torch", *map(with_cuda_started, [deadlocks.all_reduce, deadlocks.finish])
            )
        self.assertEqual(deadlocks.summary(outcome)[-1], "rank 1 left out all_reduce(float32[])")

    def test_a_queued_collective_that_a_peer_has_left_out_is_named(self):
        outcome = deadlocks.run("torch", wait_for_the_card, deadlocks.finish, timeout=60)
        self.assertRegex(outcome.text, r"all_reduce\(float32\[3\]\) at step.py:7")
        self.assertIn("rank 1 left out all_reduce", outcome.text)
        self.assertNotRegex(outcome.text, "(?i)timed out")
        outcome = deadlocks.run("torch", wait_for_the_card, skip, timeout=60)
        self.assertEqual(outcome.counts, {"skipped": 1}, outcome.text)

    def test_a_rank_may_work_on_while_its_queued_collective_awaits_a_peer(self):
        def first(strategy):
            queue_all_reduce()
            spin(deadlocks.PAUSE_SECONDS)
            torch.distributed.barrier()

        def second(strategy):
            torch.distributed.barrier()
            queue_all_reduce()

        outcome = deadlocks.run("torch", first, second)
        self.assertEqual(outcome.counts, {"passed": 1}, outcome.text)


if __name__ == "__main__":
    absltest.main()
