"""The state of the parent that a worker takes on before each call."""

import contextlib
import functools
import logging
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from absl import flags

from combinations import _options
from combinations._adapters import _frontend, _registry
from combinations._adapters._protocol import Clusters, part_of
from combinations._run import _absl_internals, _environment, _shared_folders
from combinations._run._state import STATE
from combinations._workers._processes import _payload

_PLAIN = (type(None), bool, int, float, str, bytes)

# Variables that are this worker's own, such as TF_CONFIG, and outlast every call.
own_variables: dict[str, str] = {}

# Only changes to these are sent. A worker on another machine keeps that machine's variables.
_first_variables = dict(os.environ)
_changed_names = {"PYTHONHASHSEED"}
# This worker's state before and after the set-up of each fixture that outlasts a case.
_lasting: list[tuple["ParentState", "ParentState"]] = []
_called: set[str] = set()
_started_backends: set[str] = set()
# The warning filters that the parent last sent, and what this process made of them.
_applied_filters: list[Any] = []


class BackendState(NamedTuple):
    name: str
    location: str
    state: Any


class ParentState(NamedTuple):
    variables: Mapping[str, str | None]
    folder: str
    path: list[str]
    argv: list[str]
    flags: Mapping[str, tuple[Any, bool, int]]
    options: Mapping[str, str]
    warning_filters: list[tuple[Any, ...]]
    log_level: int
    logs_through_absl: bool
    shared: _payload.Payload
    startup_calls: list[str]
    shared_folder: str
    backend: BackendState | None
    frontend: Mapping[str, object]
    # If false, the worker keeps its own warning filters and its framework's settings.
    has_settings: bool = True

    def __repr__(self) -> str:
        return "ParentState(...)"  # The environment holds secrets.

    def without_test_objects(self) -> "ParentState":
        """Returns this, less whatever could make a worker import the test's module."""
        plain = {k: v for k, v in self.flags.items() if not isinstance(v[0], _payload.Payload)}
        return self._replace(flags=plain, shared=_payload.pack({}))

    def with_workers_own(self) -> "ParentState":
        """Returns this, with what is the worker's own and what its wider fixtures have set."""
        state = self._replace(variables={**self.variables, **own_variables})
        for before, after in _lasting:
            state = _with_changes(state, before, after)
        return state

    def apply_before_imports(self) -> None:
        set_variables({**_first_variables, **self.variables})
        os.chdir(self.folder)
        sys.path[:] = self.path
        sys.argv[:] = self.argv
        STATE.inherited_folder = self.shared_folder
        _options.overrides.clear()
        _options.overrides.update(self.options)
        if self.backend:
            _registry.register(self.backend.name, self.backend.location)
            backend = part_of(_registry.load(self.backend.name), Clusters)
            if self.backend.name not in _started_backends:
                _started_backends.add(self.backend.name)
                backend.start_process()
            if self.has_settings:
                backend.restore_state(self.backend.state)
        for location in self.startup_calls:
            if location not in _called:
                _called.add(location)
                pkgutil.resolve_name(location)()

    def apply_after_imports(self) -> None:
        """Sets what may refer to the test's module, or be defined by it."""
        defined = _absl_internals.flags_by_name()
        for name, (value, is_default, present) in self.flags.items():
            if (flag := defined.get(name)) is not None:
                value = value.open() if isinstance(value, _payload.Payload) else value
                if flag.value is not value:
                    flag.value = value
                flag.using_default_value, flag.present = is_default, present
        flags.FLAGS.mark_as_parsed()
        shared = vars(_environment.env())
        shared.clear()
        shared.update(self.shared.open())
        if self.has_settings:
            _apply_warning_filters(self.warning_filters)
            _frontend.current().restore_state(self.frontend)
        if self.logs_through_absl and not _logs_through_absl():
            pkgutil.resolve_name("absl.logging:use_absl_handler")()
        if logging.root.level != self.log_level:
            logging.root.setLevel(self.log_level)


def begin(own: Mapping[str, str]) -> None:
    """Takes the present environment, with some variables of this process's own, as its first."""
    own_variables.update(own)
    os.environ.update(own)
    _first_variables.clear()
    _first_variables.update(os.environ)
    _changed_names.intersection_update(["PYTHONHASHSEED"])


def changed_variables() -> dict[str, str | None]:
    """Returns each variable that was ever seen to differ from the first, or None if it is unset."""
    present = dict(os.environ)
    _changed_names.update(name for name, _ in present.items() ^ _first_variables.items())
    return {name: present.get(name) for name in _changed_names}


def first_values() -> dict[str, str | None]:
    """Returns what the variables that have changed were at first."""
    return {name: _first_variables.get(name) for name in changed_variables()}


def set_variables(variables: Mapping[str, str | None]) -> None:
    wanted = {name: value for name, value in variables.items() if value is not None}
    present = dict(os.environ)
    for name in present.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - present.items())


@contextlib.contextmanager
def lasting(
    backend_name: str | None, add_end: Callable[[Callable[[], None]], object]
) -> Iterator[None]:
    """In a worker: has later cases start with the changes made inside, and not without them.

    Args:
        backend_name: The worker's backend.
        add_end: Is given the function to call when they are to last no longer.
    """
    before = capture(backend_name)
    yield
    # pytest puts the filters back after each test.
    after = capture(backend_name)._replace(warning_filters=before.warning_filters)
    change = (before._replace(variables={**first_values(), **before.variables}), after)
    if change[0] != after:
        _lasting.append(change)
        add_end(lambda: _lasting.remove(change))


def _with_changes(value: Any, before: Any, after: Any) -> Any:
    """Returns `value`, with each part in which `after` differs from `before`."""
    if before == after:
        return value
    if all(isinstance(each, dict) for each in (value, before, after)):
        changed = (key for key in after if key not in before or before[key] != after[key])
        return {
            **value,
            **{k: _with_changes(value.get(k), before.get(k), after[k]) for k in changed},
        }
    if (
        isinstance(value, tuple)
        and hasattr(value, "_make")
        and not isinstance(value, _payload.Payload)
    ):
        return value._make(map(_with_changes, value, before, after))
    return after


def capture(backend_name: str | None) -> ParentState:
    backend = None
    if backend_name:
        state = part_of(_registry.load(backend_name), Clusters).capture_state()
        backend = BackendState(backend_name, _registry.location_of(backend_name), state)
    try:
        shared = _payload.pack(vars(_environment.env()))
    except Exception as error:
        raise TypeError(
            f"combinations.env() cannot be sent to the workers: {error}. Keep only data in it."
        ) from error
    return ParentState(
        changed_variables(),
        os.getcwd(),
        list(sys.path),
        list(sys.argv),
        _capture_flags(),
        dict(_options.overrides),
        _capture_warning_filters(),
        logging.root.level,
        _logs_through_absl(),
        shared,
        list(STATE.startup_calls),
        _shared_folders.path(),
        backend,
        _frontend.current().capture_state(),
    )


def _logs_through_absl() -> bool:
    return any(type(handler).__module__ == "absl.logging" for handler in logging.root.handlers)


def _capture_flags() -> dict[str, tuple[Any, bool, int]]:
    captured = {}
    for name, flag in _absl_internals.flags_by_name().items():
        value = flag.value
        if type(value) not in _PLAIN:
            try:
                value = _payload.pack(value)
            except Exception as error:
                if flag.using_default_value:
                    continue  # The worker's own default will do.
                raise TypeError(
                    f"The value of --{name} cannot be sent to the workers: {error}. "
                    "Have the flag hold plain data."
                ) from error
        captured[name] = (value, flag.using_default_value, flag.present)
    return captured


def _current_filters() -> Any:
    # Where `catch_warnings` is local to a context, as on free-threaded 3.14, `filters` is stale.
    return getattr(warnings, "_get_filters", lambda: warnings.filters)()


def _capture_warning_filters() -> list[tuple[object, ...]]:
    """Categories go by name, so that no worker imports a module just to filter its warnings."""
    return [
        (action, message, _name_of(kind), module, line)
        for action, message, kind, module, line in _current_filters()
    ]


def _name_of(kind: type) -> tuple[str, str]:
    return kind.__module__.replace("__mp_main__", "__main__"), kind.__qualname__


class _MatchesByName(type):
    def __subclasscheck__(cls, other: type) -> bool:
        return _name_of(cls) in map(_name_of, other.__mro__)


@functools.cache
def _category(home: str, name: str) -> Any:
    """Returns a class that a filter can match a category by, whether or not it is imported yet."""
    if home == "builtins":
        return getattr(sys.modules[home], name)
    return _MatchesByName(name, (Warning,), {"__module__": home, "__qualname__": name})


def _apply_warning_filters(filters: list[tuple[Any, ...]]) -> None:
    def pattern(matcher: re.Pattern[str] | str | None) -> str:
        return matcher.pattern if isinstance(matcher, re.Pattern) else re.escape(matcher or "")

    if _applied_filters == [filters, _current_filters()]:  # Most cases change neither.
        return
    warnings.resetwarnings()
    for action, message, name, module, line in filters:
        kind = _category(*name)
        warnings.filterwarnings(action, pattern(message), kind, pattern(module), line, True)
    _applied_filters[:] = [filters, list(_current_filters())]
