"""Decides, in the main process, where each pytest fixture of a worker case takes effect.

The main process has set up every fixture that it could. What each gave decides:

    copied    plain data, made from plain data alone: workers get the value and never run it
    repeated  workers run it too, but plain data and the environment stay the main process's
    (neither) it is each worker's own: marked `per_worker`, or it could not run here

docs/pytest-in-workers.md has the rule as users see it.
"""

import dataclasses
import functools
import inspect
import pathlib
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from combinations._run import _fixture_marks, _pytest_internals
from combinations._run._case import CASE_PARAMETER
from combinations._run._pytest_internals import FixtureDef
from combinations._run._state import STATE
from combinations._runners import _plain_data
from combinations._runners._fixtures import _checks, _outside, _shared_files, _side_effects
from combinations._runners._fixtures._records import Record, closure, is_pytests, record_of, used_by

if TYPE_CHECKING:
    from combinations._workers._processes._payload import Payload

__tracebackhide__ = True

# A fixture's name, and the node that it is defined for. It is the same in every process.
FixtureId = tuple[str, str]

_TEMP_FOLDERS = ("tmp_path", "tmpdir", "tmp_path_factory", "tmpdir_factory")
# Live, but a fixture that uses one does not need its effect in each worker.
_HARMLESS = ("request", "pytestconfig", "cache", "tmp_path_factory", "tmpdir_factory")
MARKS_HINT = "Say where it belongs with @combinations.per_worker or @combinations.once."


@dataclasses.dataclass(frozen=True)
class Step:
    """What a worker does about one fixture.

    Attributes:
        runs: Whether it runs the fixture. If not, the fixture gives `value`, or None.
        value: The main process's value, if that is plain data that something there needs.
        is_dispensable: Whether the test can go on if the fixture raises there.
        serves_test: Whether the test uses the worker's copy, even if a fixture that is made from
            it is replaced by the main process's value.
        needs_its_value: Whether it patches or checks something that its value has to match.
        actions: What it and the fixtures that it uses did outside the main process.
        folder: `tmp_path`, if it can write there.
        written: The files that it wrote in the main process, wherever they are.
        files: What the main process's fixtures left in that folder.
    """

    runs: bool
    value: "Payload | None" = None
    is_dispensable: bool = False
    serves_test: bool = False
    needs_its_value: bool = False
    actions: Collection[str] = ()
    folder: pathlib.Path | None = None
    written: Collection[str] = ()
    files: _shared_files.Snapshot | None = None


def id_of(fixture: FixtureDef) -> FixtureId:
    return fixture.argname, fixture.baseid


def has_teardown(fixture: FixtureDef) -> bool:
    function = inspect.unwrap(fixture.func)
    return (
        inspect.isgeneratorfunction(function)
        or inspect.isasyncgenfunction(function)
        or "addfinalizer" in getattr(getattr(function, "__code__", None), "co_names", ())
    )


def _note_once(fixture: FixtureDef, reason: str) -> None:
    STATE.note(
        f"The fixture {fixture.argname} {reason}, so it ran in the main process alone. Workers "
        f"lack whatever else it does. {MARKS_HINT}"
    )


def _note_repeated(fixture: FixtureDef, reason: str) -> None:
    STATE.note(
        f"The fixture {fixture.argname} {reason}, so it ran in each worker too, though it works "
        f"on files or servers. {MARKS_HINT}"
    )


def _is_live(fixture: FixtureDef) -> bool:
    has_value = _pytest_internals.has_value(fixture)
    return not has_value or not _plain_data.is_plain(_pytest_internals.value_of(fixture))


class FixturePlan:
    """The steps for one item.

    Attributes:
        steps: By fixture. Workers treat one that has none as their own.
    """

    def __init__(self, item: pytest.Function) -> None:
        self._item = item
        active = _pytest_internals.active_fixtures(item)
        self._active = [each for each in active if each.argname != CASE_PARAMETER]
        self._own: set[FixtureDef] = set()
        self._copied: set[FixtureDef] = set()
        # Repeated only in case they have an effect. To what uses them, they count as copied.
        self._doubted: set[FixtureDef] = set()
        self._named = {*_pytest_internals.arguments_of(item)}
        self._named.update(
            name for each in closure(item, item.fixturenames) for name in each.argnames
        )
        # The live objects that the test is given, directly or inside another.
        reached = closure(item, _pytest_internals.arguments_of(item), _is_live)
        self._held = {each for each in reached if _is_live(each) and not is_pytests(each)}
        for fixture in self._active:
            if self._is_each_workers_own(fixture):
                self._own.add(fixture)
            elif self._can_be_copied(fixture):
                self._copied.add(fixture)
        self.steps = self._steps()

    def _is_each_workers_own(self, fixture: FixtureDef) -> bool:
        place = _fixture_marks.place_of(fixture.func)
        return place != "once" and (
            place == "per_worker"
            or record_of(fixture).asked_its_rank
            or _pytest_internals.is_xunit(fixture)
            or not self._own.isdisjoint(used_by(self._item, fixture))
            or self._describes_a_held_object(fixture)
        )

    def _describes_a_held_object(self, fixture: FixtureDef) -> bool:
        """A model's first weights, or a server's port, must be those of the test's own object."""
        value = _pytest_internals.value_of(fixture)
        sources = sorted(
            each.argname for each in used_by(self._item, fixture) if each in self._held
        )
        if not sources or value is None or not _plain_data.is_plain(value):
            return False
        if self._uses(fixture, ["tmp_path", "tmpdir"]):
            STATE.note(
                f"The fixture {fixture.argname} has one tmp_path for all workers, and each has its "
                f"own {sources[0]}, which those files may not match. {MARKS_HINT}"
            )
            return False
        return not _side_effects.draws_at_random(fixture.func)

    def _can_be_copied(self, fixture: FixtureDef) -> bool:
        if _fixture_marks.place_of(fixture.func) == "once":
            return True
        value = _pytest_internals.value_of(fixture)
        if is_pytests(fixture):
            return value is not None and _plain_data.is_plain(value)
        if fixture in self._held:
            return False
        if record_of(fixture).started_workers:
            return True
        if _side_effects.holds_a_lock(fixture.func):
            _note_once(fixture, "holds a file lock, which workers would wait for")
            return True
        is_data = _plain_data.is_plain(value)
        if not (is_data or self._only_serves_data(fixture)):
            return False
        if self._needs_each_process(fixture):
            is_scratch = self._uses(fixture, _TEMP_FOLDERS) or _side_effects.uses_tempfile(
                fixture.func
            )
            if record_of(fixture).actions and not is_scratch:
                _note_repeated(fixture, "changes, checks or uses something of its process")
            return False
        # A worker that is replaced tears it down early, which would take its work from the rest.
        cleans_up = has_teardown(fixture) and _side_effects.acts_outside_its_process(fixture.func)
        in_temp_folder = self._uses(fixture, _TEMP_FOLDERS)
        if not in_temp_folder and (value is None or fixture.argname not in self._named):
            if cleans_up:
                _note_once(fixture, "removes files or runs a program")
            if cleans_up or not self._is_for_outside_work(fixture):
                return cleans_up
        if doubt := _side_effects.doubt(fixture.func):
            wrote_files = in_temp_folder and bool(self._files)
            is_contained = not (cleans_up or wrote_files or self._may_have_acted(fixture))
            if is_contained or (doubt == _side_effects.CHECK and self._stays_in_tmp_path(fixture)):
                self._doubted.add(fixture)  # To repeat it costs only time.
                return False
            _note_once(fixture, f"uses {doubt}, and works on files or servers")
        elif has_teardown(fixture) and is_data and value is not None and not in_temp_folder:
            _note_once(fixture, "gives plain data")
        return True

    def _may_have_acted(self, fixture: FixtureDef) -> bool:
        """Returns whether it worked on files or servers, itself or through a connection."""
        used = used_by(self._item, fixture)
        is_client = any(each in self._copied and _is_live(each) for each in used)
        return is_client or record_of(fixture).actions != set()

    def _is_for_outside_work(self, fixture: FixtureDef) -> bool:
        """Judges one whose value nothing takes. To repeat such work may undo it, or double it."""
        doubt = _side_effects.doubt(fixture.func)
        if record_of(fixture).actions is None or not self._may_have_acted(fixture):
            is_writer = _side_effects.writes_files(fixture.func) and doubt is None
            return is_writer and not _side_effects.has_checks(fixture.func)
        if doubt == _side_effects.CHECK or _side_effects.checks_afterwards(fixture.func):
            return False
        # With no path, address or connection to work on, it may be a library's own set-up.
        if doubt and self._copied.isdisjoint(used_by(self._item, fixture)):
            _note_repeated(fixture, f"uses {doubt}")
            return False
        return True

    def _only_serves_data(self, fixture: FixtureDef) -> bool:
        """Returns whether it is a server or a connection that no worker has a way to reach."""
        item = self._item
        if not record_of(fixture).actions or not _pytest_internals.has_value(fixture):
            return False
        if fixture.argname in _pytest_internals.roots_of(item):
            return False
        users = [each for each in self._active if fixture in used_by(item, each)]
        return (
            not _side_effects.gives_a_global(fixture.func)
            and bool(users)
            and not any(
                _is_live(each)
                or self._is_each_workers_own(each)
                or _side_effects.changes_its_process(each.func)
                or _side_effects.checks_its_process(each.func)
                for each in users
            )
        )

    def _stays_in_tmp_path(self, fixture: FixtureDef) -> bool:
        record, folder = record_of(fixture), self._folder
        if folder is None or record.actions != {_outside.FILES} or not record.written:
            return False
        return all(pathlib.Path(each).is_relative_to(folder) for each in record.written)

    def _needs_each_process(self, fixture: FixtureDef) -> bool:
        """Returns whether a copy of a fixture's plain value would lose part of its meaning."""
        value, used = _pytest_internals.value_of(fixture), list(used_by(self._item, fixture))
        harmless = [*_HARMLESS]
        if record_of(fixture).actions and _side_effects.only_sets_variables(fixture.func):
            harmless.append("monkeypatch")
        return (
            not all(
                each in self._copied or each in self._doubted or each.argname in harmless
                for each in used
            )
            or _side_effects.changes_its_process(fixture.func)
            or _side_effects.checks_its_process(fixture.func)
            or (_plain_data.can_change(value) and _side_effects.gives_a_global(fixture.func))
            or _plain_data.shares_a_container(value, list(map(_pytest_internals.value_of, used)))
        )

    def _steps(self) -> dict[FixtureId, Step]:
        item, arguments = self._item, _pytest_internals.arguments_of(self._item)
        # Not by `fixturenames`, to which a plugin may add, as pytest-asyncio adds its loop.
        named = {each.argname for each in closure(item, _pytest_internals.roots_of(item))}
        asked_for_later = [each.argname for each in self._active if each.argname not in named]
        roots = [*_pytest_internals.roots_of(item), *asked_for_later]
        roots += [each.argname for each in self._doubted]
        needed = closure(item, roots, lambda each: each not in self._copied)
        readers = [each for each in needed if each not in self._copied]
        read = {*arguments, *asked_for_later, *(name for f in readers for name in f.argnames)}
        if "request" in arguments:  # The test may ask for any of them.
            needed, read = {*needed, *self._active}, {each.argname for each in self._active}
        steps = {}
        for fixture in (each for each in self._active if each not in self._own):
            is_copied, value = fixture in self._copied, _pytest_internals.value_of(fixture)
            is_plain = is_copied or _plain_data.is_plain(value)
            sent = self._pack(fixture) if is_plain and fixture.argname in read else None
            if fixture not in needed or (is_copied and (sent or fixture.argname not in read)):
                steps[id_of(fixture)] = Step(False, sent)
            else:
                is_dispensable = sent is not None or fixture.argname not in arguments
                if sent and fixture.scope == "function" and self._is_ignored(fixture):
                    sent = None  # Each worker's teardown can then check its own.
                step = Step(True, sent, is_dispensable)
                steps[id_of(fixture)] = step if is_pytests(fixture) else self._filled(fixture, step)
        return steps

    def _is_ignored(self, fixture: FixtureDef) -> bool:
        """Returns whether nothing reads a fixture's value, or reaches what lies behind it."""
        item, name = self._item, fixture.argname
        is_named = any(name in each.argnames for each in closure(item, item.fixturenames))
        return not (is_named or self._actions(fixture)) and _checks.ignores(item.function, name)

    def _filled(self, fixture: FixtureDef, step: Step) -> Step:
        """Completes the step of a repeated fixture that is not one of pytest's."""
        # One with a barrier orders the workers itself, and could not take turns.
        takes_turns = not _side_effects.waits_for_peers(fixture.func)
        folder = self._folder if takes_turns and self._uses(fixture, ["tmp_path"]) else None
        return dataclasses.replace(
            step,
            serves_test=fixture in self._held or _side_effects.checks_its_process(fixture.func),
            needs_its_value=_side_effects.patches(fixture.func)
            or _checks.mixes_value_and_process(fixture.func),
            actions=self._actions(fixture),
            folder=folder,
            written=record_of(fixture).written if takes_turns else (),
            files=self._files if folder else None,
        )

    def _actions(self, fixture: FixtureDef) -> set[str]:
        used = {fixture, *closure(self._item, fixture.argnames)}
        return {action for each in used for action in record_of(each).actions or ()}

    def _uses(self, fixture: FixtureDef, names: Sequence[str]) -> bool:
        return any(each.argname in names for each in closure(self._item, fixture.argnames))

    @functools.cached_property
    def _folder(self) -> pathlib.Path | None:
        given = (f for f in self._active if f.argname == "tmp_path" and is_pytests(f))
        return next(map(_pytest_internals.value_of, given), None)

    @functools.cached_property
    def _files(self) -> _shared_files.Snapshot:
        return _shared_files.snapshot(self._folder)

    def _pack(self, fixture: FixtureDef) -> "Payload | None":
        from combinations._workers._processes import _payload  # Runs in one process never need it.

        try:
            return _payload.pack(_pytest_internals.value_of(fixture))
        except Exception as error:
            if _fixture_marks.place_of(fixture.func) != "once":
                return None  # Each worker makes its own.
            raise TypeError(
                f"The fixture {fixture.argname} is marked once, and its value cannot be sent to "
                f"the workers: {error}. Have it give data, such as a port or a path."
            ) from error

    def assign_judges(self, overruled: set[FixtureId], lost: set[FixtureId]) -> None:
        """Excuses the teardown of each repeated fixture here, where the test never ran.

        Args:
            overruled: The fixtures whose copies in workers the test did not use, since it got this
                process's value. Their checks of that value count here.
            lost: The fixtures that raised in a worker, and so have no teardown there.
        """
        for fixture in self._active:
            step, record = self.steps.get(id_of(fixture)), record_of(fixture)
            is_wide_xunit = _pytest_internals.is_xunit(fixture) and fixture.scope != "function"
            record.gave_its_value |= id_of(fixture) in overruled
            if id_of(fixture) in lost or is_wide_xunit or (step and not step.runs):
                record.served_here = True
            elif not record.is_guarded and (
                _pytest_internals.is_xunit(fixture) or not is_pytests(fixture)
            ):
                record.is_guarded = True
                excusing = _excusing(fixture, record, self._actions(fixture))
                _pytest_internals.wrap_finalizers(fixture, excusing)


def _excusing(fixture: FixtureDef, record: Record, actions: set[str]) -> Callable[[Any], Any]:
    def wrap(finalizer: Callable[[], Any]) -> Callable[[], None]:
        def finalize() -> None:
            try:
                with _shared_files.tolerating():
                    finalizer()
            except (Exception, pytest.fail.Exception) as error:
                if record.served_here:
                    raise
                is_for_workers = _checks.Failure(error, fixture.func, actions).is_for_workers()
                if record.gave_its_value and not is_for_workers:
                    raise
                if is_for_workers or _pytest_internals.is_xunit(fixture):
                    return  # The workers have made this check: nothing was guessed.
                STATE.note(
                    f"The teardown of the fixture {fixture.argname} raised {type(error).__name__} "
                    "in the main process, where no test had used it. The workers' copies decided. "
                    + MARKS_HINT
                )

        return finalize

    return wrap
