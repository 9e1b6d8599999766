"""Says in which module two watched runs first part, or else what can be ruled out."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

from combinations._compare import _layers, _recording, _wording
from combinations._compare._differences import LeafCheck, at
from combinations._compare._joining import listed
from combinations._compare._layers import PHASES, Step, WatchedReference
from combinations._compare._runs import Run
from combinations._compare._trace import Draw, Site
from combinations._report._record import ModuleDifference

_MAX_REPORTED = 1000
# The sides by which a pass leaves a module, each with the one by which it came in.
_ENTRY_OF = {"output": "input", "input's gradient": "output's gradient"}
# An error so many times larger than a later tensor's tolerance could not have faded before it.
_FADING = 1000


@dataclasses.dataclass(frozen=True)
class Finding:
    """What to tell, and the module to blame, if one is certain."""

    text: str = ""
    blamed: Site | None = None


def explain(
    case: Run, reference: WatchedReference, leaves: Sequence[LeafCheck]
) -> tuple[str, list[ModuleDifference]]:
    """Returns lines for the message and modules for the report, given the first wrong `leaves`."""
    if reference.run.failure:
        return "", []
    if any(each.trace.is_cut for each in [*case.recordings, *reference.run.recordings]):
        most = _recording.MAX_WATCHED_BYTES // 10**6
        return f"Its modules were not compared, since they take and give over {most} MB.", []
    steps = list(_layers.steps(case, reference))
    finding = _find(steps, list(_layers.axes_of(case)), leaves)
    text, blamed = finding.text, finding.blamed
    draw = None
    if blamed and PHASES[blamed.side] == "forward":
        draw = _other_draw(case, reference.run, blamed.module)
    # Draws outside the modules make their weights and their data, so they show in the first output.
    outputs = (x for x in steps if x.site.side == "output")
    if not draw and next((x.differs for x in outputs), True):
        draw = _other_draw(case, reference.run, None)
    if draw:
        text += "\nThe two runs draw different random numbers, first in "
        text += f"{draw.function}{at(draw.place)}."
    return text.strip(), _for_report(steps, blamed)


def _called(site: Site) -> str:
    return f"{site.module or 'the model'} ({site.kind})"


def _tensor(site: Site) -> str:
    return f"the {site.side} of {_called(site)}"


def _first(blamed: Site, where: str, place: str, why: str) -> Finding:
    return Finding(f"First differs in {_called(blamed)}, in {where}{at(place)}.\n{why}", blamed)


def _around(steps: Sequence[Step], index: int) -> Step | None:
    """Returns the step by which the pass leaves the innermost module around that of a step."""
    site = steps[index].site
    for step in itertools.takewhile(lambda x: x.phase == steps[index].phase, steps[index:]):
        name = step.site.module
        is_around = name != site.module and (not name or site.module.startswith(f"{name}."))
        if is_around and step.site.side in _ENTRY_OF:
            return step
    return None


def _relative(step: Step, error: float) -> float:
    return error / step.match.distance.size if step.match.distance.size else math.inf


def _find(steps: Sequence[Step], axes: Sequence[str], leaves: Sequence[LeafCheck]) -> Finding:
    """Looks forward first, then backward, then at the parameters' gradients."""
    gradients = [x for x in steps if x.phase == "gradient"]
    wrong = [x for x in gradients if x.differs or x.match.summed]
    # Where every parameter's gradient is right, the backward pass that made them is too.
    phases = ["forward"] if gradients and not wrong else ["forward", "backward"]
    passes = [x for x in steps if x.phase in phases]
    for index, step in enumerate(passes):
        if step.differs:
            outer = _around(passes, index)
            if not outer or outer.differs:
                return _of_step(passes, index, axes)
            if _relative(step, step.error) < _FADING * _relative(outer, outer.allowed):
                return Finding(
                    f"All matches before {_tensor(step.site)}{at(step.site.place)}. That differs, "
                    f"but {_tensor(outer.site)} matches, so it may only be split in another way."
                )
    if not passes:
        return Finding()
    if passes[-1].match.summed and any(leaf.disagreement for leaf in leaves):
        return _of_sums(passes, axes)
    has_backward = any(x.phase != "forward" for x in steps)
    matched = f"The modules' outputs match{', and so do their gradients' * has_backward}."
    sites = {x.site.module: x.site for x in wrong}
    if has_backward and not gradients:  # The framework does not show them, but a record may.
        paths = {_wording.module_of(leaf.path).removeprefix("params.") for leaf in leaves}
        called = {
            x.site.module: x.site._replace(side="parameter's gradient", slot="") for x in steps
        }
        sites = {path: called[path] for path in paths} if paths <= called.keys() else {}
    if len(sites) == 1:
        (site,) = sites.values()
        return _first(site, f"its {site.slot or 'parameter'}'s gradient", site.place, matched)
    if sites:
        return Finding(f"{matched} The parameters' gradients differ in {len(sites)} modules.")
    if gradients:
        scale = f"{gradients[0].scale:.2f}"
        how = "match too" if scale == "1.00" else f"are all {scale} times the reference's"
        return Finding(f"{matched} At the first step, the parameters' gradients {how}.")
    return Finding(matched)


def _of_step(steps: Sequence[Step], index: int, axes: Sequence[str]) -> Finding:
    step, before = steps[index], steps[:index]
    if before and step.match.unequal.intersection(before[-1].match.summed):
        return _of_sums(before, axes)
    # If an earlier call matched, the weights may have changed since.
    is_repeated = any(x.site._replace(place="") == step.site._replace(place="") for x in before)
    if is_repeated or any(step.floors < 2 * x.floors for x in before if not x.differs):
        return Finding(f"The runs drift apart in no one module. {_told(steps, index)}")
    why = f"The relative error is at least {_relative(step, step.error):.2g}."
    return _blaming(steps, index, why)


def _of_sums(steps: Sequence[Step], axes: Sequence[str]) -> Finding:
    """Parts that add up to a tensor are valid until one is used as the whole, as the last was."""
    *_, first = sums = [*itertools.takewhile(lambda x: x.match.summed, reversed(steps))]
    over = listed(f'"{axes[axis]}"' for axis in first.match.summed)
    parts = "outputs" if first.phase == "forward" else "gradients"
    why = f"The ranks' {parts} add up to the reference: an all-reduce over {over} is missing."
    return _blaming(steps, len(steps) - len(sums), why)


def _blaming(steps: Sequence[Step], index: int, why: str) -> Finding:
    """Blames the module that made a step's tensor, if what went into that module has matched."""
    step = steps[index]
    site, seen = step.site, {x.site.module for x in steps[:index] if x.phase == step.phase}
    if site.side in _ENTRY_OF and site.module in seen:
        why = f"Its {_ENTRY_OF[site.side]} matches. {why}"
        return _first(site, f"its {site.side}", site.place, why)
    outer = _around(steps, index)
    if site.side not in _ENTRY_OF and outer and outer.site.module in seen:
        why = f"All before that matches. {why}"
        return _first(outer.site, f"what it passes to {_called(site)}", site.place, why)
    return Finding(_told(steps, index))


def _told(steps: Sequence[Step], index: int) -> str:
    site = steps[index].site
    last = f" All before it matches, up to {_tensor(steps[index - 1].site)}." if index else ""
    return f"The first tensor that differs is {_tensor(site)}{at(site.place)}.{last}"


def _other_draw(case: Run, reference: Run, module: str | None) -> Draw | None:
    """Returns the first draw that the two runs do not share, in one module or else anywhere."""
    for pair in zip(case.recordings, itertools.cycle(reference.recordings)):
        draws = ([x for x in each.trace.draws if module in (None, x.module)] for each in pair)
        for own, theirs in itertools.zip_longest(*draws):
            if not (own and theirs) or own.fingerprint != theirs.fingerprint:
                return own or theirs
    return None


def _for_report(steps: Sequence[Step], blamed: Site | None) -> list[ModuleDifference]:
    """Returns each module's worst error on leaving it, in each phase, around the one to blame."""
    worst: dict[tuple[str, str], Step] = {}
    for step in (x for x in steps if x.site.side not in _ENTRY_OF.values()):
        key = step.site.module, step.phase
        worst[key] = max(worst.get(key, step), step, key=lambda x: x.floors)
    first = blamed and (blamed.module, PHASES[blamed.side])
    rows = []
    for key, step in worst.items():
        ratio = step.floors if math.isfinite(step.floors) else None
        rows.append(ModuleDifference(key[0], step.site.kind, step.phase, ratio, key == first))
    if blamed and first not in worst:
        rows.append(ModuleDifference(blamed.module, blamed.kind, PHASES[blamed.side], None, True))
    place = next((index for index, row in enumerate(rows) if row.is_first), 0)
    return rows[max(0, place - _MAX_REPORTED // 2) :][:_MAX_REPORTED]
