"""Runs many multi-worker cases with seeded random faults, and checks the pool's promises.

Every verdict is right and none is late. No process is left. The parent's memory and open files
stay flat. It reads /proc, so it needs Linux.

    python tools/soak.py --cases 1000 --seed 0
"""

import argparse
import collections
import dataclasses
import gc
import os
import pathlib
import random
import signal
import sys
import tempfile
import time
import unittest
from collections.abc import Callable

import numpy as np

import combinations
from strategies import runtime, strategy_combinations

TIMEOUT_SECONDS = 2
# Longer than the peers of a worker that has failed are given.
LATE_SECONDS = 0.8
# What it takes to be sure that the peers of a worker that has skipped are waiting for it.
STUCK_SECONDS = 1.5
MEMORY_SLACK_MEGABYTES = 10


def all_reduce(strategy: runtime.Strategy, size: int = 1) -> float:
    def step() -> object:
        return runtime.get_replica_context().all_reduce("SUM", np.ones(size))

    return float(np.asarray(strategy.experimental_local_results(strategy.run(step))[0])[0])


def throw(error: Exception) -> None:
    raise error


def fail() -> None:
    raise AssertionError("planted")


def skip() -> None:
    raise unittest.SkipTest("planted")


def fail_late() -> None:
    time.sleep(LATE_SECONDS)
    fail()


@dataclasses.dataclass(frozen=True)
class Fault:
    """Something that goes wrong in one case, and what the runner must then be told.

    Attributes:
        told: For each list of the result that must not be empty, words that it must hold.
        first: What the victim does, in `setUp` or before the all-reduce.
        later: A stage, and what the rank after the victim does in it.
        skips_after: Whether the victim skips after the all-reduce, when no peer waits for it.
        seconds: How long the fault itself takes.
        weight: How often it is drawn. The slow ones are rarer.
    """

    told: dict[str, str]
    first: Callable[[], object] = lambda: None
    later: tuple[str, Callable[[], object]] = ("", lambda: None)
    skips_after: bool = False
    seconds: float = 0
    weight: float = 2


FAILED = {"failures": "AssertionError: planted"}
EXITED = {"failures": "exited with code 3"}
SKIPPED = {"skipped": "planted"}
TIMED_OUT = {"failures": "at the timeout"}
FAULTS = {
    "none": Fault({}, weight=8),
    "fail": Fault(FAILED, fail),
    "raise": Fault({"errors": "KeyError: 'planted'"}, lambda: throw(KeyError("planted"))),
    "skip": Fault(SKIPPED, skip, seconds=STUCK_SECONDS),
    "exit": Fault(EXITED, lambda: os._exit(3)),
    "SIGKILL": Fault(
        {"failures": "killed by SIGKILL"}, lambda: signal.raise_signal(signal.SIGKILL)
    ),
    "SIGSTOP": Fault(
        TIMED_OUT, lambda: signal.raise_signal(signal.SIGSTOP), seconds=TIMEOUT_SECONDS, weight=0.5
    ),
    "hang": Fault(TIMED_OUT, lambda: time.sleep(3600), seconds=TIMEOUT_SECONDS, weight=0.5),
    "mismatch": Fault({"errors": "The replicas disagree"}),
    "late failure": Fault(FAILED, later=("after", fail_late), seconds=LATE_SECONDS, weight=1),
    "partial skip": Fault(SKIPPED, skips_after=True),
    "skip, late failure": Fault(
        FAILED, skip, ("before", fail_late), seconds=LATE_SECONDS, weight=1
    ),
    "skip, late exit": Fault(
        EXITED,
        skip,
        ("before", lambda: time.sleep(LATE_SECONDS) or os._exit(3)),
        seconds=LATE_SECONDS,
        weight=1,
    ),
    "skip, tearDown fails": Fault(
        FAILED, later=("tearDown", fail_late), skips_after=True, seconds=LATE_SECONDS, weight=1
    ),
    "skip, tearDownClass fails": Fault(FAILED, later=("tearDownClass", fail), skips_after=True),
    "tearDown fails": Fault(FAILED, later=("tearDown", fail)),
    "tearDown exits": Fault(EXITED, later=("tearDown", lambda: os._exit(3))),
    "tearDownClass fails": Fault({"errors": "planted"}, later=("tearDownClass", fail)),
    "tearDownClass exits": Fault(
        {"errors": "exited with code 3"}, later=("tearDownClass", lambda: os._exit(3))
    ),
}


@dataclasses.dataclass(frozen=True)
class Plan:
    fault: str
    workers: int
    victim: int
    in_set_up: bool
    pid_folder: str

    def reach(self, stage: str) -> None:
        """Does what this rank is to do at a stage of the case."""
        fault, rank = FAULTS[self.fault], combinations.process_index()
        if rank == self.victim and stage == ("setUp" if self.in_set_up else "before"):
            fault.first()
        if rank == self.victim and stage == "after" and fault.skips_after:
            skip()
        if rank == (self.victim + 1) % self.workers and stage == fault.later[0]:
            fault.later[1]()


class Soak(unittest.TestCase):
    def setUp(self) -> None:
        self.plan = combinations.env().plan
        for pid in (os.getpid(), os.getppid()):
            pathlib.Path(self.plan.pid_folder, str(pid)).touch()
        self.plan.reach("setUp")

    @combinations.generate(
        combinations.combine(
            strategy=[
                strategy_combinations.multi_worker_mirrored_2x1_cpu,
                strategy_combinations.multi_worker_mirrored_4x1_cpu,
            ]
        )
    )
    def test(self, strategy: runtime.Strategy) -> None:
        plan = self.plan
        plan.reach("before")
        is_odd_one = plan.fault == "mismatch" and combinations.process_index() == plan.victim
        self.assertEqual(all_reduce(strategy, 2 if is_odd_one else 1), plan.workers)
        plan.reach("after")

    def tearDown(self) -> None:
        self.plan.reach("tearDown")

    @classmethod
    def tearDownClass(cls) -> None:
        if not combinations.in_main_process():
            combinations.env().plan.reach("tearDownClass")


def run_case(plan: Plan, slack: float) -> tuple[float, list[str]]:
    """Returns how long a case took, and what was wrong with it."""
    fault = FAULTS[plan.fault]
    combinations.env().plan = plan
    os.environ["COMBINATIONS_TIMEOUT"] = str(TIMEOUT_SECONDS if fault.told is TIMED_OUT else 60)
    case = Soak(f"test_test_strategy_MultiWorkerMirrored{plan.workers}x1CPU")
    start = time.monotonic()
    result = unittest.TestSuite([case]).run(unittest.TestResult())
    seconds = time.monotonic() - start
    told = {
        name: "\n".join(text for _, text in getattr(result, name))
        for name in ("failures", "errors", "skipped")
        if getattr(result, name)
    }
    wrong = []
    if told.keys() != fault.told.keys() or any(fault.told[k] not in told[k] for k in told):
        wrong.append(f"{plan}: expected {fault.told}, got {told}")
    if seconds > slack + fault.seconds:
        wrong.append(f"{plan}: late, after {seconds:.2f} s")
    return seconds, wrong


def live_processes(folder: str) -> list[str]:
    def is_live(pid: str) -> bool:
        try:
            return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except (FileNotFoundError, ProcessLookupError):
            return False

    return [pid for pid in os.listdir(folder) if is_live(pid)]


def footprint(folder: str) -> tuple[float, int, int]:
    """Returns megabytes, open files and processes, with no cluster up."""
    for workers in (2, 4):
        run_case(Plan("exit", workers, 0, False, folder), 60)
    gc.collect()
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    megabytes = pages * os.sysconf("SC_PAGE_SIZE") / 2**20
    return megabytes, len(os.listdir("/proc/self/fd")), len(live_processes(folder))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slack", type=float, default=1.0, help="Seconds that a verdict may take.")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    # Every fault comes once before chance takes over.
    weights = [fault.weight for fault in FAULTS.values()]
    faults = [*FAULTS, *chance.choices([*FAULTS], weights, k=options.cases)][: options.cases]
    times = collections.defaultdict(list)
    problems = []
    with tempfile.TemporaryDirectory() as folder:
        before = footprint(folder)
        for fault in faults:
            workers = chance.choice([2, 2, 4])
            plan = Plan(fault, workers, chance.randrange(workers), chance.random() < 0.3, folder)
            seconds, wrong = run_case(plan, options.slack)
            times[fault].append(seconds)
            problems += wrong
        after = footprint(folder)
    if after[0] > before[0] + MEMORY_SLACK_MEGABYTES or after[1] > before[1] or after[2] > 2:
        problems.append("Memory or open files grew, or more than the two servers are left running.")
    for fault, seconds in times.items():
        print(f"{fault:26} {len(seconds):4} cases, the slowest in {max(seconds):.2f} s")
    for when, (megabytes, files, processes) in (("before", before), ("after", after)):
        print(f"{when}: {megabytes:.1f} MB, {files} open files, {processes} other processes")
    print(*problems, f"{len(problems)} problems in {len(faults)} cases", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
