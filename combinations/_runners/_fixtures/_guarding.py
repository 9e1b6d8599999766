"""Gives each pytest fixture a guard on the user's files, in the main process and in each rank."""

from collections.abc import Generator

import pytest

from combinations._adapters import _task
from combinations._matrix import _words
from combinations._run import _fixture_marks, _pytest_internals
from combinations._run._pytest_internals import FixtureDef
from combinations._runners._files import _guard, _set_ups
from combinations._runners._files._folders import Folders
from combinations._runners._files._guard import Guard
from combinations._runners._fixtures import _once

__tracebackhide__ = True

_FIX = (
    "Mark the fixture with @combinations.once, or with @combinations.per_worker if each rank is "
    "meant to."
)


class FileGuards:
    """The plugin."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._guards: dict[FixtureDef, Guard] = {}

    def _guard_of(self, fixture: FixtureDef) -> Guard | None:
        if _pytest_internals.is_built_in(fixture):
            return None
        name = f"{fixture.func.__module__}.{fixture.argname}"
        is_xunit = _pytest_internals.is_xunit(fixture)
        if is_xunit and _task.current():
            if fixture.scope == "function":
                return _set_ups.of_test(name, self._folders)
            return _set_ups.of_wider_scope(self._folders)
        is_meant = is_xunit or _fixture_marks.place_of(fixture.func)
        only_new = _without_sandbox(_once.left_out_before(fixture))
        if is_meant and not only_new:
            return None
        subject = f"The fixture {fixture.argname!r}"
        return Guard(self._folders, subject, None if is_meant else name, _FIX, only_new)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: FixtureDef) -> Generator[None, object, object]:
        guard = self._guard_of(fixturedef)
        try:
            with _guard.watching(guard):
                return (yield)
        finally:
            if guard:
                guard.in_teardown = True  # That is all that it has left to watch.
                self._guards[fixturedef] = guard
                _pytest_internals.wrap_finalizers(fixturedef, _guard.watching(guard))

    def pytest_fixture_post_finalizer(self, fixturedef: FixtureDef) -> None:
        if guard := self._guards.pop(fixturedef, None):
            guard.release()


def _without_sandbox(left_out: list[str]) -> str:
    """Nothing says which fixture is a sandbox, so any that the main process leaves out may be."""
    names = _words.listed(map(repr, left_out))
    return names and (
        f"It runs in the main process, without {names}, which the test sets up first and which "
        f"may be meant to keep it from that file. If so, have it ask for {names}. If not, have the "
        "test ask for it first."
    )
