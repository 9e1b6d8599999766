"""Turns a test under `generate` into one method for each case."""

import dataclasses
import functools
import inspect
import unittest
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from combinations._collect import _decoration
from combinations._collect._decoration import Decoration
from combinations._matrix import _naming
from combinations._run import _absl_internals, _reservation, _unittest_internals
from combinations._run._body import Body, injected_mocks
from combinations._run._case import CASE, CASE_PARAMETER, CASES, GENERATED, Case, NamedRow, Test
from combinations._runners import _calling
from combinations._runners._for_unittest import _unittest_names, _wrapped_run

__tracebackhide__ = True

_DECORATION = "_combinations_decoration"
# Attributes that describe one function. All others, such as a skip's, go to every case.
_NOT_MARKERS = (
    GENERATED,
    CASE,
    "__signature__",
    "__wrapped__",
    _absl_internals.ARGUMENTS_TEXT,
    "patchings",
)


def _markers(function: object) -> dict[str, object]:
    return {name: value for name, value in vars(function).items() if name not in _NOT_MARKERS}


def _with_marks(top: Callable[..., object], row: NamedRow) -> Callable[..., object]:
    """Returns `top` under the decorators that `mark` gave to one row."""

    # A new function, since some decorators change the one that they are given.
    @functools.wraps(top, updated=())
    def entry(*args: object, **kwargs: object) -> object:
        return top(*args, **kwargs)

    vars(entry).update(_markers(top))
    return functools.reduce(lambda function, decorate: decorate(function), row.marks, entry)


def cases_of(
    test: Test, rows: Iterable[NamedRow], top: Any, inner: Case | None = None
) -> list[Case]:
    """Returns a case for each row. `top` is the test with all its decorators."""
    return [Case(test, row, _with_marks(top, row) if row.marks else top, inner) for row in rows]


def fixture_signature(body: Body, decoration: Decoration, top: object) -> inspect.Signature:
    """Returns the signature that pytest is to see: the parameters that no combination fills.

    Args:
        body: The test.
        decoration: Its matrix.
        top: For a method, the test with all its decorators. None for a function.
    """
    if top is None:
        names = [*body.unfilled(decoration.keys, 0), CASE_PARAMETER]
    else:
        names = ["self", *body.unfilled(decoration.keys, 1 + injected_mocks(top))]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind) for name in names])


def pytest_id(case: Case) -> str:
    """Returns what pytest shows in brackets after a function's name."""
    if case.row.id is not None:
        return _naming.fit(case.row.id)
    return _naming.fit(case.row.suffix).removeprefix("_test_")


def own_pytest_marks(case: Case, top: object) -> list[Any]:
    """Returns the pytest marks that `mark` added to this case."""
    shared = len(getattr(top, "pytestmark", []))
    return list(getattr(case.entry, "pytestmark", [])[shared:])


def expand(owner: type, name: str, top: object) -> None:
    """Replaces the attribute `name`, a test under `generate` and any decorators, by its cases."""
    generated = getattr(top, GENERATED)
    decoration = generated.decoration
    test = Test(name, generated.body, decoration.hooks, decoration.plain)
    _replace(owner, name, top, decoration, cases_of(test, decoration.rows, top))


def multiply(owner: type, name: str, method: object, outer: Decoration) -> None:
    """Replaces the method of one case by its product with a class's matrix."""
    inner: Case = getattr(method, CASE)
    # The method has had its row's marks applied already.
    row = inner.row._replace(marks=())
    own = dataclasses.replace(getattr(method, _DECORATION), rows=[row])
    decoration = _decoration.product(own, outer, inner.test.name)
    test = dataclasses.replace(inner.test, hooks=decoration.hooks, plain=decoration.plain)
    _replace(owner, name, method, decoration, cases_of(test, decoration.rows, method, inner))


def _replace(
    owner: type, name: str, top: object, decoration: Decoration, cases: list[Case]
) -> None:
    from absl.testing import parameterized

    _absl_internals.check("classes")
    _unittest_internals.check()
    if name in vars(owner):
        delattr(owner, name)
    inner = cases[0].inner
    body = cases[0].test.body
    already_in_name = len(inner.row.suffix) if inner else 0
    names = _naming.fit_all([name + case.row.suffix[already_in_name:] for case in cases])

    def run_case(self: object, case: Case) -> object:
        return _calling.call(self, case)

    functools.update_wrapper(run_case, body.function, updated=())
    vars(run_case).update(_markers(top), **{_DECORATION: dataclasses.replace(decoration, rows=[])})
    run_case.__name__ = name
    methods: Iterable[Any]
    if issubclass(owner, unittest.TestCase):
        suffixes = [each.removeprefix(name) for each in names]
        methods = parameterized.named_parameters(zip(suffixes, cases, strict=True))(run_case)
    else:
        methods = _plain_methods(cases, run_case, fixture_signature(body, decoration, top))
    existing = vars(owner)
    for case_name, case, method in zip(names, cases, methods, strict=True):
        if case_name in existing:
            raise parameterized.DuplicateTestNameError(owner.__name__, case_name, name)
        if case.row.marks:
            vars(method).update(_markers(case.entry))
        case.name = method.__name__ = case_name
        setattr(method, CASE, case)
        setattr(owner, case_name, method)
    if CASES not in existing:
        setattr(owner, CASES, {})
    existing[CASES].update(zip(names, cases, strict=True))
    _unittest_names.keep_if_asked_for(owner, cases[0].test.name)
    _wrapped_run.install(owner)
    _reservation.reserve_for(decoration.fixtures, body.module_name, owner)


def _plain_methods(
    cases: list[Case], template: Callable[..., object], signature: inspect.Signature
) -> Iterator[Callable[..., object]]:
    """Yields methods for a mixin or a pytest class. Unlike absl's, these can take fixtures."""

    def method_for(case: Case) -> Callable[..., object]:
        @functools.wraps(template)
        def method(self: object, /, *args: object, **fixtures: object) -> Any:
            return _calling.call(self, case, args, fixtures)

        vars(method)["__signature__"] = signature
        return method

    return map(method_for, cases)
