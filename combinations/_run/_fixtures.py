"""Brings fixtures to life on the current backend."""

import contextlib
from collections.abc import Iterator

from combinations import _options
from combinations._adapters import _frontend
from combinations._adapters._protocol import Backend, Devices, part_of
from combinations._adapters._topology import Topology
from combinations._matrix._values import NamedObject
from combinations._run import _case, _frontend_cases, _requirements, _state
from combinations._run._distribution import NamedDistribution, distributions_in
from combinations._run._state import STATE


def build_strategy(fixture: NamedDistribution, topology: Topology) -> object:
    backend = _state.current_backend()
    simulated = _is_simulated(fixture, backend)
    if simulated and STATE.running is not None:
        STATE.running.simulated = True
    _requirements.check_counterpart(backend, topology)
    part_of(backend, Devices).check_supported(topology, simulated)
    return backend.strategy(topology, simulated)


def _is_simulated(fixture: NamedDistribution, backend: Backend) -> bool:
    needs = _requirements.of_distribution(fixture)
    return _options.SIMULATE.value() and needs.lacking(backend) is not None


@contextlib.contextmanager
def around_case(run: _case.CaseRun) -> Iterator[None]:
    """Enters the backend's `around_case` for each strategy fixture of a case."""
    _frontend_cases.check_backend(run)
    with contextlib.ExitStack() as stack:
        for fixture in distributions_in(run.case.row.values).values():
            if topology := _requirements.topology_of(fixture):
                backend = run.backend()
                simulated = _is_simulated(fixture, backend)
                stack.enter_context(backend.around_case(topology, simulated))
                stack.enter_context(_frontend.current().around_case())
        yield


def _trace(*args: object, **kwargs: object) -> object:
    return _state.current_backend().function(*args, **kwargs)


def _leave_as_is(function: object = None, /, *args: object, **kwargs: object) -> object:
    """Takes whatever `_trace` does. Given only settings, it returns a decorator."""
    for name in ("function", "func", "fun", "model"):  # What the frameworks call it.
        function = kwargs.get(name, function)
    return _leave_as_is if function is None else function


tf_function = NamedObject("TfFunction", _trace)
tf_function.__doc__ = """Compiles a function with the case's backend, given that one's arguments.

It is `tf.function`, `jax.jit`, `torch.compile` or `runtime.function`."""
no_tf_function = NamedObject("NoTfFunction", _leave_as_is)
no_tf_function.__doc__ = (
    """Takes the arguments of `tf_function`, and leaves the function as it is."""
)
