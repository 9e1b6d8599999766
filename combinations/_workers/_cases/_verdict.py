"""Merges the workers' outcomes into one for the test, and one for each of its subTests.

An error beats a failure, which beats an expected failure, which beats a skip, which beats a pass.
"""

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

from combinations._adapters._task import Task
from combinations._matrix import _words
from combinations._run import _outcome
from combinations._run._outcome import Outcome, SubTest
from combinations._workers._processes._supervisor import WorkerResult

__tracebackhide__ = True

_STOPPED = {
    "cut short": "cut short, with no verdict",
    "cut in teardown": "cut short in its teardown, which did not finish",
}

_Reported = tuple[Task, Outcome]


def runs_test(task: Task) -> bool:
    return task.task_type in ("chief", "worker")


def rank_label(task: Task) -> str:
    return f"rank {task.rank}" if runs_test(task) else task.label


def _ranks(tasks: Iterable[Task]) -> str:
    return _words.spanned("rank", (task.rank for task in tasks if runs_test(task)))


def _headline(tasks: Sequence[Task], summary: str) -> str:
    line = re.sub(r":\s*\n\s*", ": ", summary).partition("\n")[0]  # absl may start on a new line.
    first, last = tasks[0], tasks[-1]
    if first.is_known_by_rank:
        return f"{_ranks(tasks)}: {line}"
    if len(tasks) == 1:
        is_rank_hidden = runs_test(first) and first.rank != first.task_id
        return f"{first.label}: {line}" + (f" (rank {first.rank})" if is_rank_hidden else "")
    joint = "and" if len(tasks) == 2 else "to"
    return f"{_ranks(tasks)}, {first.label} {joint} {last.label}: {line}"


def _alike(problems: Sequence[_Reported]) -> list[tuple[list[Task], Outcome]]:
    """Groups the workers that raised the same thing at the same line."""
    groups: dict[Any, list[_Reported]] = {}
    for task, each in problems:
        summary = re.sub(r"0x[0-9a-f]{6,}", "", each.summary)
        is_comparable = runs_test(task) and (each.types or not each.trace)
        groups.setdefault((summary, each.place) if is_comparable else object(), []).append(
            (task, each)
        )
    ordered = [sorted(group, key=lambda each: each[0].rank) for group in groups.values()]
    return [(list({t.label: t for t, _ in group}.values()), group[0][1]) for group in ordered]


def _message(problems: Sequence[_Reported], results: Sequence[WorkerResult], ending: str) -> str:
    groups = _alike(problems)
    lines = [_headline(tasks, each.summary) for tasks, each in groups]
    lines += [f"{r.task.label}: {_STOPPED[r.fate]}" for r in results if r.fate == "cut short"]
    lines += [f"{r.task.label}: {_STOPPED[r.fate]}" for r in results if r.fate == "cut in teardown"]
    sections = ["\n".join(lines)] if lines else []
    sections += list({r.headline: None for r in results if r.fate == "deadlocked"})
    for tasks, each in groups:
        if text := each.trace or (each.summary if "\n" in each.summary else ""):
            heading = _ranks(tasks) if runs_test(tasks[0]) else tasks[0].label
            sections.append(f"On {heading}:\n{_words.label_lines(tasks[0].label, text)}")
    outputs = [
        _words.label_lines(result.task.label, result.output) for result in results if result.output
    ]
    if outputs:
        sections += ["Output of the workers:", *outputs]
    return "\n\n".join(filter(None, [*sections, ending]))


def _of_fate(result: WorkerResult) -> list[Outcome]:
    if result.fate in ("died", "timed out"):
        return [Outcome("failure", result.headline, result.stacks)]
    return []


def _drop_secondary_errors(
    found: list[_Reported], results: Sequence[WorkerResult]
) -> list[_Reported]:
    """Drops errors that only came from another worker's leaving, if one did."""
    causes = {
        task.label
        for task, each in found
        if (each.is_problem or each.ends_test) and not each.caused_by_peer
    }
    causes |= {result.task.label for result in results if result.fate == "deadlocked"}
    if causes:  # A worker that was stopped for one of them has left too.
        causes |= {
            result.task.label
            for result in results
            if result.fate == "cut short" or result.was_unwound
        }
    return [(t, each) for t, each in found if not (each.caused_by_peer and causes - {t.label})]


def _worst(found: Sequence[_Reported], results: Sequence[WorkerResult], ending: str) -> Outcome:
    """Returns the worst outcome. Its `trace` is the whole message, about all the workers."""
    outcomes = [each for _, each in found]
    if any(result.fate == "deadlocked" for result in results):
        outcomes.append(Outcome("failure"))
    first = min(outcomes, key=lambda e: _outcome.WORST_FIRST.index(e.kind), default=Outcome("pass"))
    if first.kind == "pass":
        return first._replace(xfail=next(filter(None, (each.xfail for each in outcomes)), None))
    problems = [(task, each) for task, each in found if each.is_problem or each.kind == first.kind]
    if first.exit_code is not None:  # A 0 must not hide another worker's failure.
        codes = [each.exit_code for each in outcomes if each.is_problem]
        first = first._replace(exit_code=max(1 if code is None else code for code in codes))
    fates = {result.fate for result in results}
    raised = any(each.is_problem for result in results for each in result.outcomes)
    is_hang = bool(fates & {"timed out", "deadlocked"}) and "died" not in fates and not raised
    return first._replace(trace=_message(problems, results, ending), is_hang=is_hang)


def merge(results: Sequence[WorkerResult], ending: str = "") -> list[Outcome]:
    """Returns the test's outcome, and then its subTests'. `ending` closes a failure's message."""
    found = [(r.task, each) for r in results for each in (*r.outcomes, *_of_fate(r))]
    found = _drop_secondary_errors(found, results)
    # A subTest may recur, so the nth of one worker is matched with the nth of the others.
    seen: collections.Counter[tuple[str, SubTest]] = collections.Counter()
    parts = collections.defaultdict(list)
    for task, each in found:
        if each.subtest is not None:
            seen[task.label, each.subtest] += 1
            parts[each.subtest, seen[task.label, each.subtest]].append((task, each))
    whole = _worst([(task, each) for task, each in found if each.subtest is None], results, ending)
    # The workers' output is shown once, with the first failure.
    to_show = [] if whole.is_problem else [r for r in results if r.fate == "answered"]
    merged = [whole]
    for part in parts.values():
        merged.append(_worst(part, to_show, ending))
        if merged[-1].is_problem:
            to_show = []
    return merged


def known_by_rank(results: Iterable[WorkerResult]) -> list[WorkerResult]:
    """Returns the results, with each worker labelled by its rank and not by its job."""
    return [
        each._replace(task=dataclasses.replace(each.task, is_known_by_rank=True))
        for each in results
    ]


def raise_problems(results: Sequence[WorkerResult]) -> None:
    whole = merge(results)[0]
    if whole.is_problem:
        _outcome.deliver(whole)
