"""What `compare_with` adds to a file of cases, and the memory that a large record takes."""

from benchmarks.harness import Contender, Workload

_STEPS = """
import os, unittest
import torch
import combinations
from strategies import strategy_combinations as fixtures
SIZE = int(os.environ["SIZE"])
references = []

class Case(unittest.TestCase):
    @combinations.generate(combinations.combine(
        strategy=fixtures.topology(2), bucket_mb=list(range(1, SIZE + 1))))
    {compare}
    def test(self, strategy, bucket_mb):
        if combinations.in_main_process():
            references.append(bucket_mb)
        torch.manual_seed(0)
        layers = [each for _ in range(4) for each in (torch.nn.Linear(64, 64), torch.nn.Tanh())]
        model = torch.nn.Sequential(*layers)
        model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=bucket_mb)
        batch = torch.randn(64, 64).chunk(strategy.num_replicas_in_sync)
        with torch.autocast("cpu", enabled={is_mixed}):
            output = model(batch[combinations.process_index()])
        output.float().square().mean().backward()
        grads = {{name: p.grad for name, p in model.named_parameters()}}
        {record}

if __name__ == "__main__":
    result = unittest.main(exit=False).result
    assert result.wasSuccessful() and result.testsRun == SIZE and not result.skipped
    assert len(references) == {references}, references
"""


def _steps(precision: str, most: float) -> Workload:
    is_mixed = precision != "float32"
    compared = _STEPS.format(
        compare="@combinations.compare_with(strategy=fixtures.one_device_strategy, bucket_mb=25)",
        record='combinations.record("grads", grads)',
        references=1,
        is_mixed=is_mixed,
    )
    alone = _STEPS.format(compare="", record="", references=0, is_mixed=is_mixed)
    return Workload(
        f"DDP steps in {precision} on 2 PyTorch ranks that share a reference",
        20,
        Contender("compare_with", compared),
        [Contender("no comparison", alone, goal=1 / most)],
    )


# The harness sees only the main process's peak, so each process also checks its own.
_LARGE = """
import os, resource, sys, unittest
import numpy as np
import combinations
from strategies import strategy_combinations as fixtures
MEGABYTES = int(os.environ["SIZE"])

def note_peak():
    unit = 1 if sys.platform == "darwin" else 1024
    with open("peaks.txt", "a") as file:
        print(round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6), file=file)

class Case(unittest.TestCase):
    # It runs second, on the same workers, so their peaks include sending what they recorded.
    @combinations.generate(combinations.combine(strategy=fixtures.topology(2)))
    def test_workers_peaks(self, strategy):
        note_peak()

    @combinations.generate(combinations.combine(strategy=fixtures.topology(2)))
    @combinations.compare_with(strategy=fixtures.one_device_strategy)
    def test_record(self, strategy):
        weights = np.random.default_rng(0).random(MEGABYTES * 250_000, np.float32)
        weights *= np.float32(1 + 1e-7 * combinations.process_index())
        combinations.record("weights", weights)

if __name__ == "__main__":
    result = unittest.main(exit=False).result
    assert result.wasSuccessful() and result.testsRun == 2 and not result.skipped
    note_peak()
    peaks = list(map(int, open("peaks.txt")))
    print("peak MB of each worker, and of the main process:", peaks)
    assert len(peaks) == 3 and MEGABYTES < min(peaks) <= max(peaks) < 3 * MEGABYTES, peaks
"""

WORKLOADS = [
    _steps("float32", 1.3),
    _steps("mixed precision", 2.5),
    Workload(
        "megabytes recorded on each of 2 workers",
        400,
        Contender("compare_with", _LARGE, scales=False),
        [],
    ),
]
