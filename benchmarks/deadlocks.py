"""How soon a deadlock is named, what checking calls costs a pass, and what ranks cost to start."""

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

def train(steps, hook=None):
    model = torch.nn.parallel.DistributedDataParallel(network())
    if hook:
        model.register_comm_hook(None, hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for _ in range(steps):
        model(torch.ones(64, 256)).mean().backward()
        optimizer.step()

def network():
    return torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(4)])

def average(state, bucket):
    future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
    return future.then(lambda done: done.value()[0].div_(2))

def train_sharded(steps):
    from torch.distributed.fsdp import fully_shard
    model = network()
    for part in (*model, model):
        fully_shard(part)
    for _ in range(steps):
        model(torch.ones(64, 256)).mean().backward()

def train_pipeline(steps):
    from torch.distributed import pipelining
    stage = pipelining.PipelineStage(network(), dist.get_rank(), 2, torch.device("cpu"))
    schedule = pipelining.Schedule1F1B(stage, 4, loss_fn=lambda output, _: output.mean())
    batch = torch.ones(64, 256)
    for _ in range(steps):
        schedule.step(*([] if dist.get_rank() else [batch]), target=batch)

def add_up_functionally(count):
    from torch.distributed import _functional_collectives as functional
    for _ in range(count):
        assert functional.all_reduce(torch.ones(256, 256), "sum", dist.group.WORLD).mean() == 2

def save_in_background(count):
    from torch.distributed import checkpoint
    state, folder = network().state_dict(), combinations.shared_tempdir()
    for step in range(count):
        checkpoint.async_save(state, checkpoint_id=os.path.join(folder, str(step))).result()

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
from combinations._workers._deadlock import _watch
_watch.Watch.check = lambda self, finished: None
"""
# The workers' calls also go straight to torch, so a mismatch would not be named.
_UNCHECKED = f"""{_UNWATCHED}
if not combinations.in_main_process():
    from strategies import _torch_internals
    _torch_internals._libraries.clear()
"""

_NOT_HELD_BACK = """
from strategies._backends._torch import _calls
_calls._start_async = lambda operator, arguments, proceed, *rest: proceed(arguments)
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


def _cost_of_holding_back(name: str, size: int, body: str) -> Workload:
    at_once = _contender("results delivered at once", body, set_up=_NOT_HELD_BACK, goal=1 / 1.1)
    ours = _contender("results held back until awaited", body)
    return Workload(f"asynchronous calls on 2 ranks: {name}", size, ours, [at_once])


WORKLOADS = [
    Workload(
        "a recv with no send, on 4 warm PyTorch ranks",
        1,
        _contender("named", "receive_in_vain()", 4, check='"Deadlock" in result.failures[0][1]'),
        [],
    ),
    _cost_of_watching("a passing case of DDP steps on 2 ranks", 300, "train(SIZE)", 1 / 1.05),
    _cost_of_watching("a passing case of one-element all-reduces", 2000, "add_up(SIZE)", None),
    _cost_of_holding_back("DDP steps", 300, "train(SIZE)"),
    _cost_of_holding_back("DDP steps with a hook of the test's", 300, "train(SIZE, average)"),
    _cost_of_holding_back("FSDP2 steps", 100, "train_sharded(SIZE)"),
    _cost_of_holding_back("pipeline steps", 100, "train_pipeline(SIZE)"),
    _cost_of_holding_back("functional all-reduces", 1000, "add_up_functionally(SIZE)"),
    _cost_of_holding_back("async_save", 50, "save_in_background(SIZE)"),
    Workload(
        "the first verdict on 8 PyTorch ranks",
        1,
        _contender("8 ranks", ranks=8),
        [],
        _contender("2 ranks"),
        warm_up=True,
    ),
]
