"""The `explore` option: runs a worker case under several schedules, and counts it once."""

import sys

from combinations import _options
from combinations._run import _run_seeds
from combinations._run._case import CaseRun, Exploration
from combinations._run._result import Execute, Result
from combinations._run._turns import Schedule

__tracebackhide__ = True


def explore(run: CaseRun, execute: Execute, count: int) -> None:
    """Tries the other schedules, and leaves `run` the first that fails, or else number 0."""
    total = _options.EXPLORE.value()
    if not total or count < 2 or run.is_extra:
        return
    seed = _run_seeds.choose(None).case
    schedules = [Schedule(number, seed, is_explored=True) for number in range(total)]
    failed: dict[Schedule, Result] = {}

    def attempt(schedule: Schedule) -> None:
        run.schedule = schedule  # An extra run takes it on.
        result = execute(run.case.row.values, run.case.row.marks)
        if result.status not in ("pass", "skip"):
            failed[schedule] = result
        print("!" if schedule in failed else "+", end="", file=sys.stderr, flush=True)

    for schedule in schedules[1:]:
        attempt(schedule)
    if failed:
        attempt(schedules[0])
    failing = sorted(failed) or schedules[:1]
    # An expected failure must not stand in for one that is not.
    run.schedule = min(
        failing, key=lambda each: each in failed and failed[each].status == "expected"
    )
    words = f"It fails when {', and when '.join(each.describe(count) for each in failing)}"
    if len(failing) < total:
        words += "; passes otherwise"
    elif total > 1:
        words = f"It fails under all {total} schedules"
    earlier = failed[run.schedule].decisive if failed else None
    run.exploration = Exploration(f"{words}.", earlier)
