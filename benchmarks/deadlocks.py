"""How soon a deadlock is named, what watching costs a pass, and how ranks add to the start."""

from benchmarks.harness import Contender, Workload

_PROGRAM = """
import os, time, unittest
import torch
import torch.distributed as dist
import combinations
from strategies import strategy_combinations

SIZE = int(os.environ["SIZE"])
FIXTURE = strategy_combinations.topology({ranks})

def add_up(count):
    for _ in range(count):
        total = torch.ones(1)
        dist.all_reduce(total)
        assert total.item() == dist.get_world_size()

def train(steps):
    layers = [torch.nn.Linear(256, 256) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for _ in range(steps):
        model(torch.ones(64, 256)).mean().backward()
        optimizer.step()

def receive_in_vain():
    if dist.get_rank() == 1:
        dist.recv(torch.zeros(1), 0)

class Case(unittest.TestCase):
    @combinations.generate(combinations.combine(strategy=FIXTURE))
    def test_first(self, strategy):
        add_up(1)

    @combinations.generate(combinations.combine(strategy=FIXTURE))
    def test_second(self, strategy):
        {body}

def run(name):
    result = unittest.TestResult()
    [case] = [each for each in unittest.TestLoader().getTestCaseNames(Case) if name in each]
    Case(case).run(result)
    assert result.testsRun == 1 and not result.skipped
    return result

{set_up}

if __name__ == "__main__":
    assert run("first").wasSuccessful()
    if {times_second}:
        start = time.perf_counter()
        result = run("second")
        print("seconds:", time.perf_counter() - start)
        assert {check}, result.failures + result.errors
"""

_UNWATCHED = """
from combinations._workers._deadlock import watch
watch.Watch.check = lambda self, finished: None
"""
# The workers' calls also go straight to torch, so a mismatch would not be named.
_UNCHECKED = f"""{_UNWATCHED}
if not combinations.in_main_process():
    from strategies._backends._torch import _internals
    _internals._libraries.clear()
"""


def _contender(
    name: str,
    body: str = "pass",
    ranks: int = 2,
    set_up: str = "",
    check: str = "result.wasSuccessful()",
    goal: float | None = None,
) -> Contender:
    source = _PROGRAM.format(
        ranks=ranks, body=body, set_up=set_up, check=check, times_second=body != "pass"
    )
    return Contender(name, source, goal=goal, env={"COMBINATIONS_DIAGNOSE": "0"}, scales=False)


def _cost_of_watching(name: str, size: int, body: str, goal: float | None) -> Workload:
    unwatched = _contender("unwatched", body, set_up=_UNWATCHED, goal=goal)
    plain = _contender("a plain group", body, set_up=_UNCHECKED)
    return Workload(name, size, _contender("watched", body), [unwatched], plain)


WORKLOADS = [
    Workload(
        "a recv with no send, on 4 warm PyTorch ranks",
        1,
        _contender("named", "receive_in_vain()", 4, check='"Deadlock" in result.failures[0][1]'),
        [],
    ),
    _cost_of_watching("a passing case of DDP steps on 2 ranks", 300, "train(SIZE)", 1 / 1.05),
    _cost_of_watching("a passing case of one-element all-reduces", 2000, "add_up(SIZE)", None),
    Workload(
        "the first verdict on 8 PyTorch ranks",
        1,
        _contender("8 ranks", ranks=8),
        [],
        _contender("2 ranks"),
        warm_up=True,
    ),
]
