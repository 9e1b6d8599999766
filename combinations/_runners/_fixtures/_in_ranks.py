"""What a rank's pytest session does around the fixtures that run in it."""

import contextlib
import numbers
import os
import pathlib
import reprlib
import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

import pytest

from combinations import _options
from combinations._matrix import _words
from combinations._run import _fixture_marks, _pytest_internals, _shared_folders
from combinations._run._pytest_internals import FixtureDef
from combinations._run._state import STATE
from combinations._runners._fixtures import _once
from combinations._workers._processes import _context

__tracebackhide__ = True

# The main process has acted on these before any rank's fixture runs.
_OPTIONS: Sequence[_options.Option[object]] = (
    _options.BACKEND,
    _options.SIMULATE,
    _options.REQUIRE,
    _options.TIMEOUT,
    _options.FRESH,
)

FAILED_SET_UP = (
    "Every pytest fixture runs in every rank. Mark one that may run only once, such as a server's "
    "or a download's, with @combinations.once."
)


class RankFixtures:
    """The plugin."""

    def begin(self, item: pytest.Function, backend_name: str | None) -> None:
        self._backend_name, self._shares_tmp_path = backend_name, _once.shares_tmp_path(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: FixtureDef, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        with contextlib.ExitStack() as exits:
            if _once.is_marked(fixturedef):  # One that the main process saw has been replaced.
                exits.enter_context(_pytest_internals.calling(fixturedef, _refusing(fixturedef)))
            elif _once.is_tmp_path(fixturedef) and STATE.running and STATE.running.body_reached:
                exits.enter_context(_pytest_internals.calling(fixturedef, _shared_tmp_path))
            elif not _pytest_internals.is_built_in(fixturedef):
                exits.enter_context(_leaving_options_alone(fixturedef))
                if self._shares_tmp_path and _is_of_plugin(fixturedef, request.config):
                    exits.enter_context(_with_own_tmp_path(fixturedef, request))
                if fixturedef.scope != "function":
                    exits.enter_context(_context.lasting(self._backend_name, request.addfinalizer))
            return (yield)


def _is_of_plugin(fixture: FixtureDef, config: pytest.Config) -> bool:
    """A module that `pytest_plugins` names is the project's own, unless it is installed."""
    module, plugins = sys.modules.get(fixture.func.__module__), config.pluginmanager
    file = pathlib.Path(getattr(module, "__file__", None) or "")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return is_installed and file.name != "conftest.py" and plugins.is_registered(module)


def _refusing(fixture: FixtureDef) -> Callable[[], None]:
    def refuse() -> None:
        raise TypeError(
            f"The fixture {fixture.argname!r} is marked @once, and was asked for with "
            "getfixturevalue, which the main process cannot foresee. Name it in a signature, or "
            "in pytest.mark.usefixtures."
        )

    return refuse


def _shared_tmp_path() -> pathlib.Path:
    folder = pathlib.Path(_shared_folders.shared_tempdir(), "tmp_path")
    folder.mkdir(exist_ok=True)
    return folder


@contextlib.contextmanager
def _with_own_tmp_path(fixture: FixtureDef, request: pytest.FixtureRequest) -> Iterator[None]:
    """A plugin knows nothing of ranks. One would compare a file that another has just written."""
    with contextlib.ExitStack() as exits:
        for name in _once.FOLDERS.intersection(fixture.argnames):
            folder = request.getfixturevalue("tmp_path_factory").mktemp(fixture.argname)
            own = type(request.getfixturevalue(name))(folder)
            exits.enter_context(_pytest_internals.with_value(request, name, own))
        yield


@contextlib.contextmanager
def _leaving_options_alone(fixture: FixtureDef) -> Iterator[None]:
    before = [option.text() for option in _OPTIONS]
    yield
    for option, text in zip(_OPTIONS, before, strict=True):
        if option.text() != text:
            raise ValueError(
                f"The fixture {fixture.argname!r} sets {option.variable} in a rank, when the main "
                "process has already started the ranks. Mark it with @combinations.once."
            )


class _Glimpse(reprlib.Repr):
    """Shows the first numbers, text, paths and arrays in a value, and nothing of other objects."""

    def __init__(self) -> None:
        super().__init__()
        self.maxstring, self.maxlevel = 200, 3

    def repr_instance(self, value: object, level: int) -> str:
        is_data = issubclass(type(value), numbers.Number | bytes | os.PathLike)
        return repr(value)[:1000] if is_data or hasattr(type(value), "__array__") else ""


def glimpses(item: pytest.Function) -> dict[str, str]:
    """Returns a little of each fixture's value, if ranks may not be meant to differ in that."""
    found = {}
    for which, fixture in _once.of_ranks(item).items():
        is_meant = _fixture_marks.place_of(fixture.func) or _pytest_internals.is_built_in(fixture)
        if not is_meant and which.name in item.funcargs:
            with contextlib.suppress(Exception):  # It only serves a message.
                found[which.name] = _Glimpse().repr(item.funcargs[which.name])
    return found


def differences(by_rank: Sequence[Mapping[str, str]]) -> str:
    """Says which fixtures gave the ranks different values, if any did."""
    first, *others = by_rank or [{}]
    names = [
        repr(name) for name in first if any(x.get(name, first[name]) != first[name] for x in others)
    ]
    if not names:
        return ""
    subject = f"The fixture{'s' * (len(names) > 1)} {_words.listed(names)}"
    return (
        f"{subject} gave the ranks different values, since each rank runs its own. To give all "
        "the same, mark a fixture with @combinations.once."
    )
