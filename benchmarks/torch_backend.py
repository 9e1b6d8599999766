"""A file of two-rank cases, beside PyTorch's two private harnesses. The whole process is timed."""

import sys
from typing import Any

from benchmarks.harness import PROGRAM, Contender, Workload

_IMPORTS = """
import os, unittest
import torch
import torch.distributed as dist
SIZE = int(os.environ["SIZE"])
"""

_ALL_REDUCE = """
def check(n):
    total = torch.tensor([float(dist.get_rank() + n)])
    dist.all_reduce(total)
    assert total.item() == 2 * n + 1
"""

_DDP_STEP = """
def check(n):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    model(torch.tensor([float(dist.get_rank() + n)])).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert layer.weight.item() == -n - 0.5
"""

_OURS = """
from strategies import strategy_combinations as fixtures

class Case(unittest.TestCase):
    @fixtures.generate(fixtures.combine(
        strategy=fixtures.mirrored_strategy_with_two_cpus, n=list(range(SIZE))))
    def test(self, strategy, n):
        check(n)
"""

_FRESH_PROCESSES = """
from torch.testing._internal.common_distributed import MultiProcessTestCase

class Case(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def body(self, n):
        store = dist.FileStore(self.file_name, 2)
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=2)
        check(n)
        dist.destroy_process_group()

for n in range(SIZE):
    setattr(Case, f"test_{n}", lambda self, n=n: self.body(n))
"""

_CONTINUOUS = """
from torch.testing._internal import common_distributed

class Case(common_distributed.MultiProcContinuousTest):
    world_size = 2

    @classmethod
    def backend_str(cls):
        return "gloo"

for n in range(SIZE):
    setattr(Case, f"test_{n}", lambda self, n=n: check(n))
"""

_MAIN = """
if __name__ == "__main__":
    result = unittest.main(defaultTest="Case", exit=False).result
    assert result.wasSuccessful() and result.testsRun == SIZE and not result.skipped
"""

_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


def _contender(name: str, check: str, cases: str, **settings: Any) -> Contender:
    return Contender(name, _IMPORTS + check + cases + _MAIN, env=_LOOPBACK, **settings)


def _workload(name: str, check: str) -> Workload:
    continuous = _contender("MultiProcContinuousTest", check, _CONTINUOUS, goal=1)
    ours = _contender("PyTorch backend", check, _OURS)
    floor = Contender("importing PyTorch", "import torch", scales=False)
    return Workload(name, 20, ours, [continuous], floor)


# One file, with only the command changed.
_UNEDITED = _contender("MultiProcessTestCase", _DDP_STEP, _FRESH_PROCESSES, goal=10, scales=False)
_COMPAT = ("-m", "strategies.torch_compat", PROGRAM)

WORKLOADS = [
    Workload(
        "a MultiProcessTestCase file of DDP steps on 2 ranks",
        40,
        _contender("torch_compat", _DDP_STEP, _FRESH_PROCESSES, args=_COMPAT),
        [_UNEDITED],
    ),
    _workload(
        "a file of all-reduces on 2 PyTorch ranks",
        _ALL_REDUCE,
    ),
    _workload("a file of DDP steps on 2 PyTorch ranks", _DDP_STEP),
]
