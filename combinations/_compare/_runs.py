"""What one run of a compared test recorded, and how to make another."""

import dataclasses
from collections.abc import Mapping, Sequence

from combinations._adapters._topology import Topology
from combinations._compare import _joining, _storage
from combinations._compare._joining import Key, RecordingError, Value
from combinations._compare._probe import Probe
from combinations._compare._recording import Recording
from combinations._run import _outcome, _requirements
from combinations._run._distribution import distributions_in
from combinations._run._outcome import Outcome
from combinations._run._result import Execute, Orders

__tracebackhide__ = True


@dataclasses.dataclass(frozen=True)
class Run:
    """A run that has ended.

    Attributes:
        combination: Its values.
        probe: What was changed for it.
        recordings: Those of its ranks, if it passed.
        values: What they hold, joined.
        failure: How it ended, if it gave no values.
    """

    combination: Mapping[str, object]
    probe: Probe
    recordings: Sequence[Recording] = ()
    values: Mapping[Key, Value] = dataclasses.field(default_factory=dict)
    failure: Outcome | None = None

    def again(self, execute: Execute, probe: Probe) -> "Run":
        return make(execute, self.combination, probe)


def topology_in(combination: Mapping[str, object]) -> Topology | None:
    """Returns the largest topology among some values."""
    found = filter(None, map(_requirements.topology_of, distributions_in(combination).values()))
    return max(found, key=lambda topology: topology.replicas, default=None)


def of(combination: Mapping[str, object], probe: Probe, recorded: Sequence[Recording]) -> Run:
    """Returns a run that has passed, or raises RecordingError."""
    # A task that runs no test, as a parameter server does not, has no recording.
    recordings = [each for each in recorded if each is not None]
    topology = topology_in(combination)
    axes = topology.axes if topology else {"replicas": len(recordings)}
    return Run(combination, probe, recordings, _joining.join(recordings, axes))


def make(execute: Execute, combination: Mapping[str, object], probe: Probe) -> Run:
    result = execute(combination, orders=Orders(probe, is_isolated=probe.noise is not None))
    outcome = result.decisive
    if is_about(outcome, _storage.DiskError):
        raise _storage.DiskError(outcome.summary.partition(": ")[2])
    if result.status != "pass":
        return Run(combination, probe, failure=outcome)
    try:
        return of(combination, probe, result.recorded)
    except RecordingError as error:
        failure = _outcome.of_exception(error)._replace(summary=str(error), trace="")
        return Run(combination, probe, failure=failure)


def is_about(outcome: Outcome, error: type[Exception]) -> bool:
    return (error.__module__, error.__qualname__) in outcome.types
