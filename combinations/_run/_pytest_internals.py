"""The private names of pytest that this library relies on. They hold from 8.0 to 9.2."""

import ast
import contextlib
import copy
import dataclasses
import functools
import io
import types
import unittest
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias, cast

import pytest

from combinations._adapters._private_names import require_names

# Every pytest run imports this module. `check` names what is missing, in those that need it.
with contextlib.suppress(ImportError):
    from _pytest import runner, skipping
    from _pytest._code import code
    from _pytest._io import TerminalWriter
    from _pytest.assertion import rewrite

__tracebackhide__ = True

if TYPE_CHECKING:
    from _pytest import fixtures

    FixtureDef: TypeAlias = fixtures.FixtureDef[object]
else:
    FixtureDef = Any

_NAMES = """
    _pytest.runner:{call_and_report,collect_one_node,SetupState.teardown_exact}
    _pytest.skipping:{evaluate_skip_marks,evaluate_xfail_marks,Xfail,xfailed_key}
    _pytest._code.code:{ReprFileLocation,ExceptionChainRepr,ReprTracebackNative}
    _pytest._io:TerminalWriter _pytest.assertion.rewrite:rewrite_asserts
    _pytest.terminal:TerminalReporter.__init__(_tw) _pytest.runner:pytest_runtest_setup(_setupstate)
    _pytest.python:Function.{_initrequest(_request),__init__(_fixtureinfo),setup(_fillfixtures)}
    _pytest.fixtures:FixtureDef.__init__({cached_result,_finalizers})
    _pytest.fixtures:FixtureRequest.__init__({_fixture_defs,_arg2fixturedefs})
"""


def check() -> None:
    require_names(f"pytest {pytest.__version__}", "generated cases", _NAMES)


def call_and_report(item: pytest.Item, when: Any, **more: Any) -> pytest.TestReport:
    return runner.call_and_report(item, when, **more)


def is_rewritten(module: types.ModuleType) -> bool:
    """Returns whether pytest has rewritten a module's asserts."""
    return "@pytest_ar" in vars(module)


def compile_rewritten(source: bytes, path: str) -> types.CodeType:
    tree = ast.parse(source, path)
    rewrite.rewrite_asserts(tree, source, path)
    return compile(tree, path, "exec", dont_inherit=True)


def is_skipped_by_mark(item: pytest.Item) -> bool:
    try:
        return skipping.evaluate_skip_marks(item) is not None
    except (Exception, pytest.fail.Exception):  # pytest is about to report it.
        return True


def set_xfail(item: pytest.Item, xfail: tuple[str, bool] | None) -> None:
    """Has pytest act as if this xfail mark, a reason and a strictness, were the only one."""
    mark: Any = xfail is not None and skipping.Xfail(xfail[0], True, xfail[1], None)
    item.stash[skipping.xfailed_key] = mark  # With None, pytest would read the marks again.


def xfail_for(item: pytest.Item, error: BaseException) -> tuple[str, bool] | None:
    """Returns the reason and the strictness of the xfail mark that will excuse `error`, if any."""
    mark = item.stash.get(skipping.xfailed_key, None) or skipping.evaluate_xfail_marks(item)
    if not mark or item.config.option.runxfail:
        return None
    raises: Any = mark.raises or BaseException
    matches = raises.matches(error) if hasattr(raises, "matches") else isinstance(error, raises)
    return (mark.reason, mark.strict) if matches else None


def forget_postponed_tear_down(result: object) -> None:
    """Under --pdb, pytest calls `tearDown` itself, later. It must not if `setUp` never ran here."""
    if isinstance(result, pytest.Item):
        vars(result)["_explicit_tearDown"] = None


def is_unexpected_success(error: BaseException | None) -> bool:
    """Returns whether this is what pytest raises for a TestCase's unexpected success."""
    trace = error.__traceback__ if isinstance(error, pytest.fail.Exception) else None
    return trace is not None and trace.tb_frame.f_code.co_name == "addUnexpectedSuccess"


@contextlib.contextmanager
def keeping_a_frame(item: Any) -> Iterator[None]:
    """pytest 8.4 crashes on an exception group whose frames are all hidden, as ours are."""
    if pytest.version_tuple[:2] == (8, 4):
        shown = item._traceback_filter
        item._traceback_filter = lambda excinfo: shown(excinfo) or excinfo.traceback[-1:]
    try:
        yield
    finally:
        vars(item).pop("_traceback_filter", None)


def plain_failure(text: str, path: str, line: int, message: str) -> Any:
    """Returns a report's `longrepr` that shows a text as it is."""
    crash = code.ReprFileLocation(path, line, message)
    return code.ExceptionChainRepr([(code.ReprTracebackNative([text + "\n"]), crash, None)])


@functools.cache
def _with_own_hooks(kind: type) -> type:
    return type(kind)(kind.__name__, (kind,), {"ihook": property(lambda self: self.own_hooks)})


def copy_item(item: pytest.Function, wrap_hooks: Callable[[object], object]) -> pytest.Function:
    """Returns an item as it was when collected, whose hooks are `wrap_hooks(item.ihook)`."""
    twin: Any = copy.copy(item)
    twin.own_hooks = wrap_hooks(item.ihook)
    twin.__class__ = _with_own_hooks(type(item))
    twin.stash, twin._report_sections, twin.user_properties = pytest.Stash(), [], []
    twin.own_markers = list(item.own_markers)
    for name in ("_instance", "_excinfo"):
        vars(twin).pop(name, None)
    if item.cls and issubclass(item.cls, unittest.TestCase):
        twin._obj = None
    elif isinstance(item.obj, types.MethodType):
        twin._instance = twin.parent.newinstance()
        twin._obj = types.MethodType(item.obj.__func__, twin._instance)
    twin._initrequest()
    return twin  # type: ignore[no-any-return]


def release_item(item: object) -> None:
    """Lets go of a finished item's fixtures and instance, as pytest does."""
    vars(item).update(_request=False, funcargs=None, _obj=None, _instance=None)


def tear_down_to(session: pytest.Session, node: Any) -> None:
    """Tears down all that is set up below `node`, or everything if that is None."""
    session._setupstate.teardown_exact(node)


def deepest_set_up(session: pytest.Session) -> Any:
    return next(reversed(session._setupstate.stack), None)


def collect(collector: pytest.Collector) -> pytest.CollectReport:
    return runner.collect_one_node(collector)


class _Nowhere(io.TextIOBase):
    """Drops what is written. An open os.devnull would be an unclosed file under `-W error`."""

    def write(self, text: str) -> int:
        return len(text)


def mute_terminal(config: pytest.Config) -> Callable[[], None]:
    """Sends pytest's own output nowhere, and returns the function that brings it back."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None:
        return lambda: None
    writer = reporter._tw
    reporter._tw = TerminalWriter(cast(TextIO, _Nowhere()))
    reporter._tw.hasmarkup = False
    return lambda: setattr(reporter, "_tw", writer)


def replace_fixture_filling(item: Any, fill: Callable[[], None]) -> None:
    """Has `fill` called where pytest would set up an item's fixtures."""
    item._request._fillfixtures = fill


def fixture_value(item: pytest.Function, name: str) -> Any:
    return item._request.getfixturevalue(name)


def fill_fixture(item: Any, name: str) -> None:
    if name not in item.funcargs:
        item.funcargs[name] = item._request.getfixturevalue(name)


def arguments_of(item: Any) -> tuple[str, ...]:
    """Returns the fixtures that a test's own signature names."""
    return tuple(item._fixtureinfo.argnames)


def roots_of(item: Any) -> tuple[str, ...]:
    """Returns the fixtures that a test gets directly: autouse, `usefixtures` and its arguments."""
    return tuple(item._fixtureinfo.initialnames)


def definitions(item: Any, name: str) -> tuple[FixtureDef, ...]:
    """Returns the fixtures of this name that an item can see. Each overrides those before it."""
    found = item._fixtureinfo.name2fixturedefs.get(name)
    if found is None:
        manager = item.session._fixturemanager
        is_old = pytest.version_tuple < (8, 1)
        found = manager.getfixturedefs(name, item.nodeid if is_old else item)
    return tuple(found or ())


def set_up_definition(item: Any, fixture: FixtureDef) -> None:
    """Sets up one fixture, and not another that overrides it."""
    name, request = fixture.argname, item._request
    found = definitions(item, name)
    if fixture is found[-1]:
        return fill_fixture(item, name)
    request._arg2fixturedefs[name] = found[: found.index(fixture) + 1]
    try:
        request.getfixturevalue(name)
    finally:
        request._arg2fixturedefs[name] = found
        request._fixture_defs.pop(name, None)
        vars(request).get("_arg2index", {}).pop(name, None)  # In pytest 8.0.


@contextlib.contextmanager
def _with_attributes(fixture: FixtureDef, **attributes: object) -> Iterator[None]:
    before = {name: vars(fixture)[name] for name in attributes}
    vars(fixture).update(attributes)
    try:
        yield
    finally:
        vars(fixture).update(before)


def calling(
    fixture: FixtureDef, function: Callable[[], object], needs: tuple[str, ...] = ()
) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which a fixture has another function, and needs just these others."""
    return _with_attributes(fixture, func=lambda *_, **__: function(), argnames=needs)


def with_value(
    request: pytest.FixtureRequest, name: str, value: object
) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which a fixture that is set up has another value."""
    fixture = request._fixture_defs[name]
    assert fixture.cached_result is not None
    return _with_attributes(fixture, cached_result=(value, *fixture.cached_result[1:]))


def set_parameters(item: pytest.Function, changed: Mapping[str, object]) -> None:
    if changed:
        params = {**item.callspec.params, **changed}
        item.callspec = dataclasses.replace(item.callspec, params=params)


def base_temp(config: pytest.Config, may_create: bool = True) -> str | None:
    """Returns the folder above each `tmp_path`."""
    factory = getattr(config, "_tmp_path_factory", None)
    return str(factory.getbasetemp()) if factory and (may_create or factory._basetemp) else None


def is_built_in(fixture: FixtureDef) -> bool:
    """Returns whether it is one of pytest's own."""
    return str(fixture.func.__module__).startswith("_pytest.") and not is_xunit(fixture)


def is_set_up(fixture: FixtureDef) -> bool:
    return fixture.cached_result is not None


def value_of(fixture: FixtureDef) -> object:
    assert fixture.cached_result is not None
    return fixture.cached_result[0]


def finish_fixture(fixture: FixtureDef, item: Any) -> None:
    """Tears down a fixture and those that use it. `item` is any that has used it."""
    item._initrequest()
    fixture.finish(item._request)


def wrap_finalizers(fixture: FixtureDef, decorator: contextlib.ContextDecorator) -> None:
    """Wraps the teardown that a fixture has so far."""
    fixture._finalizers[:] = map(decorator, fixture._finalizers)


def is_xunit(fixture: FixtureDef) -> bool:
    """Returns whether pytest made it, to call `setUpClass`, `setup_method` or their kin."""
    return str(fixture.argname).startswith(("_xunit_", "_unittest_"))
