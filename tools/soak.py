"""Runs many multi-worker cases with seeded random faults, and checks the pool's promises.

Every verdict is right and none is late. No process is left. The parent's memory and open files
stay flat. It reads /proc, so it needs Linux.

    python tools/soak.py --cases 1000 --seed 0
"""

import argparse
import collections
import dataclasses
import gc
import json
import os
import pathlib
import random
import signal
import sys
import tempfile
import time
import unittest

import numpy as np

import combinations
from strategies import runtime, strategy_combinations

TIMEOUT_SECONDS = 2
MEMORY_SLACK_MEGABYTES = 10


def all_reduce(strategy: runtime.Strategy, size: int = 1) -> float:
    def step() -> object:
        return runtime.get_replica_context().all_reduce("SUM", np.ones(size))

    return float(np.asarray(strategy.experimental_local_results(strategy.run(step))[0])[0])


def throw(error: Exception) -> None:
    raise error


# For each fault: what the victim does, the result's list that must hold it, and the words there.
FAULTS = {
    "none": (lambda: None, None, ""),
    "fail": (lambda: throw(AssertionError("planted")), "failures", "AssertionError: planted"),
    "raise": (lambda: throw(KeyError("planted")), "errors", "KeyError: 'planted'"),
    "skip": (lambda: throw(unittest.SkipTest("planted")), "skipped", "planted"),
    "exit": (lambda: os._exit(3), "failures", "exited with code 3"),
    "SIGKILL": (lambda: os.kill(os.getpid(), signal.SIGKILL), "failures", "killed by SIGKILL"),
    "SIGSTOP": (lambda: os.kill(os.getpid(), signal.SIGSTOP), "failures", "at the timeout"),
    "hang": (lambda: time.sleep(3600), "failures", "at the timeout"),
    "mismatch": (lambda: None, "errors", "The replicas disagree"),
}
HANGS = ("SIGSTOP", "hang")


@dataclasses.dataclass(frozen=True)
class Plan:
    fault: str
    workers: int
    victim: int
    in_set_up: bool
    pid_folder: str

    def strikes_here(self) -> bool:
        task = json.loads(os.environ["TF_CONFIG"])["task"]
        return self.victim == task["index"] + (task["type"] == "worker")


class Soak(unittest.TestCase):
    def setUp(self) -> None:
        self.plan = combinations.env().plan
        for pid in (os.getpid(), os.getppid()):
            pathlib.Path(self.plan.pid_folder, str(pid)).touch()
        if self.plan.in_set_up and self.plan.strikes_here():
            FAULTS[self.plan.fault][0]()

    @combinations.generate(
        combinations.combine(
            strategy=[
                strategy_combinations.multi_worker_mirrored_2x1_cpu,
                strategy_combinations.multi_worker_mirrored_4x1_cpu,
            ]
        )
    )
    def test(self, strategy: runtime.Strategy) -> None:
        struck = self.plan.strikes_here()
        if struck:
            FAULTS[self.plan.fault][0]()
        size = 2 if struck and self.plan.fault == "mismatch" else 1
        self.assertEqual(all_reduce(strategy, size), self.plan.workers)


def run_case(plan: Plan, slack: float) -> tuple[float, list[str]]:
    """Returns how long a case took, and what was wrong with it."""
    combinations.env().plan = plan
    os.environ["COMBINATIONS_TIMEOUT"] = str(TIMEOUT_SECONDS if plan.fault in HANGS else 60)
    start = time.monotonic()
    result = Soak(f"test_test_strategy_MultiWorkerMirrored{plan.workers}x1CPU").run()
    seconds = time.monotonic() - start
    _, expected, words = FAULTS[plan.fault]
    told = {
        name: [text for _, text in getattr(result, name)]
        for name in ("failures", "errors", "skipped")
        if getattr(result, name)
    }
    wrong = []
    if [*told] != [expected] * bool(expected) or (expected and words not in told[expected][0]):
        wrong.append(f"{plan}: expected {expected} with {words!r}, got {told}")
    if seconds > slack + TIMEOUT_SECONDS * (plan.fault in HANGS):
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
    # Every fault comes once before chance takes over. Hangs are rarer, since each takes seconds.
    weights = [{"none": 8, "SIGSTOP": 0.5, "hang": 0.5}.get(fault, 2) for fault in FAULTS]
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
    if after[0] > before[0] + MEMORY_SLACK_MEGABYTES or after[1] > before[1] or after[2] != 1:
        problems.append("Memory or open files grew, or more than the server is left running.")
    for fault, seconds in times.items():
        print(f"{fault:9} {len(seconds):4} cases, the slowest in {max(seconds):.2f} s")
    for when, (megabytes, files, processes) in (("before", before), ("after", after)):
        print(f"{when}: {megabytes:.1f} MB, {files} open files, {processes} other processes")
    print(*problems, f"{len(problems)} problems in {len(faults)} cases", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
