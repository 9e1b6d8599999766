"""A small network under DistributedDataParallel, tested over topologies x optimizers.

However many ranks share a batch, training must end where it does on one device. The test sets
nothing up: its body runs once for each rank, in a process group that is ready.
"""

import copy
import unittest

from absl.testing import absltest

import combinations
from strategies import strategy_combinations, test_util

try:
    import torch
except ModuleNotFoundError:
    raise unittest.SkipTest("This example needs the 'torch' extra.") from None

BATCH_SIZE = 8


def train(model, optimizer, batches, device):
    for features, labels in batches:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(features.to(device)), labels.to(device)).backward()
        optimizer.step()


class DataParallelTest(test_util.TestCase):
    @combinations.generate(
        combinations.combine(
            strategy=[
                strategy_combinations.one_device_strategy,
                strategy_combinations.mirrored_strategy_with_two_cpus,
                strategy_combinations.mirrored_strategy_with_two_gpus,
                strategy_combinations.multi_worker_mirrored_4x1_cpu,
            ],
            optimizer_fn=[
                strategy_combinations.gradient_descent_optimizer_v2_fn,
                strategy_combinations.adam_optimizer_v2_fn,
            ],
        )
    )
    def test_ends_where_one_device_does(self, strategy, optimizer_fn):
        torch.manual_seed(0)
        data = torch.utils.data.TensorDataset(torch.randn(24, 3), torch.randn(24, 1))
        start = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))

        alone = copy.deepcopy(start)
        batches = torch.utils.data.DataLoader(data, BATCH_SIZE)
        train(alone, optimizer_fn(alone.parameters(), lr=0.1), batches, "cpu")

        together = copy.deepcopy(start).to(strategy.device)
        shares = torch.utils.data.DataLoader(
            data,
            BATCH_SIZE // strategy.num_replicas_in_sync,
            sampler=torch.utils.data.DistributedSampler(data, shuffle=False),
        )
        model = torch.nn.parallel.DistributedDataParallel(together)
        train(model, optimizer_fn(model.parameters(), lr=0.1), shares, strategy.device)

        self.assertAllClose(together.state_dict(), alone.state_dict(), atol=1e-5)
        self.assertGreater((alone[0].weight - start[0].weight).abs().max().item(), 1e-3)


if __name__ == "__main__":
    absltest.main()
