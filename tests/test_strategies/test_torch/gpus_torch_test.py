"""What the PyTorch backend decides about GPUs. The cards are mocks: nothing here runs on one."""

import os
from unittest import mock

from absl.testing import absltest, parameterized

from combinations._adapters import _registry
from combinations._run import _requirements
from combinations.backend import deadlocks
from strategies import strategy_combinations as fixtures
from tests import frameworks
from tests.test_strategies import native

torch = frameworks.need("torch")

from strategies._backends._torch import _calls, _ranks, _waits, _world  # noqa: E402


class GpuTest(parameterized.TestCase):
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

    @parameterized.parameters((1, "cuda:0", "gloo"), (2, "cuda:1", "cpu:gloo,cuda:nccl"))
    def test_under_torchrun_the_local_rank_picks_the_card(self, cards, device, transport):
        self.have(cards)
        topology = _requirements.topology_of(fixtures.multi_worker_mirrored_2x2_gpu)
        with mock.patch.dict(os.environ, RANK="3", LOCAL_RANK="1", LOCAL_WORLD_SIZE="2"):
            rank = _ranks.under_torchrun(topology, False)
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

    def test_a_collective_on_nccl_is_one_that_nobody_would_be_found_waiting_in(self):
        tensor = mock.Mock(is_meta=False, is_cpu=False, dtype=torch.float32, shape=(3,))
        found = {}
        for transport in ("gloo", "nccl", "cpu:gloo,cuda:nccl"):
            group = _calls.GroupInfo("id", 0, [0, 1], "", transport)
            call = _calls._describe(_calls.OPERATORS["allreduce_"], {"tensors": [tensor]}, group)
            found[transport] = (call.group, call.is_unattended)
        self.assertEqual(
            found,
            {
                "gloo": ("id", False),
                "nccl": ("id/nccl", True),
                "cpu:gloo,cuda:nccl": ("id/nccl", True),
            },
        )

    def test_a_rank_that_has_started_cuda_is_never_still(self):
        thread = deadlocks.ThreadState("gloo_tcp_loop", is_event_loop=True)
        self.assertTrue(_waits.GlooReader().is_background(thread))
        with mock.patch("torch.cuda.is_initialized", return_value=True):
            self.assertFalse(_waits.GlooReader().is_background(thread))

    def test_counting_starts_no_cuda(self):
        self.have(1)
        outcome = native.run("torch", fixtures.multi_worker_mirrored_2x1_gpu_noshare)
        self.assertEqual(outcome.counts, {"skipped": 1}, outcome.text)
        self.assertIn("Needs 2 physical GPUs; the torch backend has 1.", outcome.text)
        self.assertNotIn("torch._dynamo", _registry.load("torch").preload())


if __name__ == "__main__":
    absltest.main()
