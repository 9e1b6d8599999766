"""The pytest plugin that sets up a worker's fixtures as the main process's plan says."""

import contextlib
import os
import unittest
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest

from combinations._run import _pytest_internals
from combinations._run._pytest_internals import FixtureDef
from combinations._run._state import STATE
from combinations._runners import _plain_data
from combinations._runners._fixtures import _checks, _fixture_plan, _records, _shared_files
from combinations._runners._fixtures._fixture_plan import MARKS_HINT, FixtureId, Step
from combinations._workers._processes import _context, _payload

__tracebackhide__ = True


class _Lost:
    """The value of a fixture that worked in the main process and raised here."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class WorkerFixtures:
    """Follows the plan of one item at a time.

    Attributes:
        overruled: The fixtures that ran here in vain, since the main process's value was used.
        lost: The fixtures that raised here or did not run, and that the test went on without.
        has_own_folder: Whether a fixture of this worker's own has changed the working folder.
    """

    def __init__(self) -> None:
        self.overruled: set[FixtureId] = set()
        self.lost: set[FixtureId] = set()
        self.has_own_folder = False
        self._item: Any = None
        self._steps: dict[FixtureId, Step] = {}
        self._environment: dict[str, str] = {}
        # The fixtures that are set up with the main process's value, or with none.
        self._given: dict[FixtureDef, Any] = {}
        self._not_run: set[FixtureDef] = set()
        self._have_worked: set[FixtureDef] = set()

    def begin(self, item: pytest.Function, steps: dict[FixtureId, Step]) -> None:
        """Takes an item's plan, and brings the wider fixtures that are set up in line with it."""
        self._item, self._steps, self._given = item, steps, {}
        self._environment, self.has_own_folder = dict(os.environ), False
        self._environment.pop("PYTEST_CURRENT_TEST", None)
        self._not_run = set(filter(_pytest_internals.has_value, self._not_run))
        for fixture in _records.closure(item, item.fixturenames):
            step = steps.get(_fixture_plan.id_of(fixture))
            if not _pytest_internals.has_value(fixture):
                continue
            if fixture in self._not_run and (step is None or step.runs):
                self._not_run.remove(fixture)
                _pytest_internals.finish_fixture(fixture, item)
            elif step and step.value and not self._is_outdated(fixture):
                self._give(fixture, step)

    def _is_outdated(self, fixture: FixtureDef) -> bool:
        """Returns whether its teardown is about to run, which must see its own value."""
        used = {fixture, *_records.closure(self._item, fixture.argnames)}
        return any(_pytest_internals.has_other_parameter(each, self._item) for each in used)

    def _give(self, fixture: FixtureDef, step: Step) -> Any:
        """Makes the main process's value the fixture's, in the containers that it has here."""
        assert step.value is not None
        value = _plain_data.overwritten(_pytest_internals.value_of(fixture), step.value.open())
        _pytest_internals.set_value(fixture, value)
        # A wider fixture's array may be huge, and is not worth comparing after each case.
        if _plain_data.can_change(value) or (
            _plain_data.holds_an_array(value) and fixture.scope == "function"
        ):
            self._given[fixture] = value
        return value

    def changes(self) -> dict[FixtureId, Any]:
        """Returns the values that the test or a fixture has changed since they came."""
        changed = {}
        for fixture, value in self._given.items():
            sent = self._steps[_fixture_plan.id_of(fixture)].value
            if sent and not _plain_data.are_equal(value, sent.open()):
                changed[_fixture_plan.id_of(fixture)] = _sendable(value)
        self._item, self._given = None, {}
        return changed

    # Outermost, so that a plugin that wraps fixtures sees the replacement.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        step = self._steps.get(_fixture_plan.id_of(fixturedef))
        used = (request.getfixturevalue(name) for name in fixturedef.argnames)
        lost = next((each for each in used if type(each) is _Lost), None)
        self.overruled.discard(_fixture_plan.id_of(fixturedef))
        self.lost.discard(_fixture_plan.id_of(fixturedef))
        if lost and (step is None or (step.runs and not step.is_dispensable)):
            with _replaced(fixturedef, lambda **_: _raise(lost.error)):
                return (yield)
        if step is None:
            return (yield from self._as_own(fixturedef))
        if lost or not step.runs:
            self._not_run.add(fixturedef)
            self.lost.add(_fixture_plan.id_of(fixturedef))
            with _replaced(fixturedef, lambda **_: lost):
                yield
        else:
            yield from self._as_repeat(fixturedef, step)
        if step.value:
            return self._give(fixturedef, step)
        return _pytest_internals.value_of(fixturedef)

    def _as_own(self, fixture: FixtureDef) -> Generator[None, Any, Any]:
        """What a worker's own fixture puts in the environment stays, until it is torn down."""
        before, folder = dict(os.environ), os.getcwd()
        value = yield
        self.has_own_folder |= os.getcwd() != folder
        changed = dict(os.environ.items() - before.items())
        self._environment.update(changed)
        if changed and fixture.scope != "function":
            hidden = dict(_context.own_variables)
            _context.own_variables.update(changed)
            fixture.addfinalizer(lambda: _restore(_context.own_variables, hidden, changed))
        return value

    def _as_repeat(self, fixture: FixtureDef, step: Step) -> Generator[None, Any, None]:
        try:
            with _shared_files.keeping(step.files), _shared_files.tolerating():
                value = yield
            self._have_worked.add(fixture)
        except (Exception, pytest.fail.Exception) as error:
            is_skip = isinstance(error, unittest.SkipTest)
            if is_skip or not step.is_dispensable or not _pytest_internals.has_failed(fixture):
                raise
            # Unless to repeat it may be what failed, it has found fault with this worker.
            failure = _checks.Failure(error, fixture.func, step.actions)
            is_telling = failure.is_deliberate() or fixture in self._have_worked
            if is_telling and not failure.is_about_shared_things():
                raise
            self.lost.add(_fixture_plan.id_of(fixture))
            STATE.note(
                f"The fixture {fixture.argname} worked in the main process, and raised "
                f"{type(error).__name__} in a worker, which went on without it. {MARKS_HINT}"
            )
            value = _Lost(error)
            _pytest_internals.set_value(fixture, value)
        differs = step.value is not None and not _plain_data.are_equal(value, step.value.open())
        if self._restore_environment() or differs:
            used = map(_fixture_plan.id_of, _records.closure(self._item, fixture.argnames))
            unused = [each for each in used if not self._steps.get(each, step).serves_test]
            self.overruled.update([_fixture_plan.id_of(fixture), *unused])
        if differs and step.needs_its_value and type(value) is not _Lost:
            STATE.note(
                f"The fixture {fixture.argname} gave another value in a worker, whose test got the "
                "main process's. That may not match what the fixture patched or checks there. "
                + MARKS_HINT
            )
        if differs and step.value and (generator := _pytest_internals.generator_of(fixture)):
            _checks.show_value(generator, self._give(fixture, step))
        _pytest_internals.wrap_finalizers(fixture, lambda each: self._guarding(fixture, step, each))

    def _restore_environment(self) -> bool:
        """Returns whether a fixture had replaced a value, and not just added to it, as to PATH."""
        changed = {k: v for k, v in self._environment.items() if os.environ.get(k, v) != v}
        was_replaced = any(value not in os.environ[name] for name, value in changed.items())
        os.environ.update(changed)
        return was_replaced

    def _guarding(
        self, fixture: FixtureDef, step: Step, finalizer: Callable[[], Any]
    ) -> Callable[[], None]:
        def finalize() -> None:
            try:
                with (
                    _shared_files.keeping_for_others(step.folder, step.written),
                    _shared_files.tolerating(),
                ):
                    finalizer()
            except (Exception, pytest.fail.Exception) as error:
                if (
                    _fixture_plan.id_of(fixture) not in self.overruled
                    or _checks.Failure(error, fixture.func, step.actions).is_for_workers()
                ):
                    raise
                STATE.note(
                    f"The teardown of the fixture {fixture.argname} raised {type(error).__name__} "
                    f"in a worker, whose test used the main process's value. {MARKS_HINT}"
                )

        return finalize


def _raise(error: BaseException) -> None:
    raise error


def _restore(variables: dict[str, str], before: dict[str, str], names: Any) -> None:
    for name in names:
        variables.pop(name, None)
    variables.update({name: before[name] for name in names if name in before})


@contextlib.contextmanager
def _replaced(fixture: FixtureDef, function: Callable[..., Any]) -> Iterator[None]:
    real, fixture.func = fixture.func, function
    try:
        yield
    finally:
        fixture.func = real


def _sendable(value: Any) -> Any:
    """Returns a value in which whatever cannot leave this process has become its repr."""
    try:
        _payload.pack(value).open()
    except Exception:
        if type(value) in (list, tuple, set):
            return type(value)(map(_sendable, value))
        if isinstance(value, dict):
            return {_sendable(key): _sendable(each) for key, each in value.items()}
        return repr(value)
    return value
