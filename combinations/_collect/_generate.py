"""The `generate` decorator.

On a method or a function it returns a `Generated`, which other decorators may wrap. A class
expands it into one method for each case, once the class exists. A function stays one object,
which pytest parametrizes.
"""

import functools
import inspect
import os
import re
import sys
import types
import unittest
import warnings
from collections.abc import Callable, Iterable, MutableMapping, Set
from typing import Any, NoReturn, TypeVar

from combinations._adapters import _task
from combinations._collect import _decoration, _expand, _hypothesis
from combinations._collect._decoration import Decoration
from combinations._matrix._algebra import Matrix
from combinations._matrix._ids import Ids
from combinations._matrix._signatures import parameters_of
from combinations._run import _default_hooks, _enter, _reservation
from combinations._run._body import Body, MisuseError
from combinations._run._case import CASE, CASE_PARAMETER, GENERATED, Case, Test, watch
from combinations._run._hooks import TestCombination
from combinations._run._state import STATE
from combinations._runners import _calling

__tracebackhide__ = True

_Decorated = TypeVar("_Decorated", bound=Callable[..., Any])

_EXPANDER = "_combinations_expander"
# What a runner calls by name: setUp, tearDownClass, asyncSetUp, setup_method and their kin.
_FIXTURE_NAME = re.compile(r"(async)?(setup|teardown)_?(class|module|method|function)?", re.I)


def generate(
    combinations: Matrix, test_combinations: Iterable[TestCombination] = (), *, ids: Ids = None
) -> Callable[[_Decorated], _Decorated]:
    """Returns a decorator that runs a test once for each combination.

    It takes a method, a pytest function, or a class, whose own test methods it all decorates.
    Two on one test give the product of their matrices.

        @generate(combine(size=[1, 2], mode=["graph", "eager"]))
        def test_sum(self, size): ...

    Args:
        combinations: A list of mappings from the test's parameters to their values. A value may be
            a `pytest.param`, with an id and marks.
        test_combinations: Hooks, which run after the default ones.
        ids: Names the cases, as in `pytest.mark.parametrize`. Either a list with a name for each
            combination, or a function that names one value. None keeps the default name.

    Raises:
        parameterized.NoTestsError: If the matrix is empty.
    """
    return generate_with(_default_hooks.DEFAULTS, combinations, test_combinations, ids=ids)


def generate_with(
    defaults: Iterable[TestCombination],
    matrix: Matrix,
    hooks: Iterable[TestCombination],
    allow_override: bool = False,
    ids: Ids = None,
) -> Callable[[Any], Any]:
    """`generate`, with other default hooks. `Decoration` explains `allow_override`."""
    decoration = _decoration.build(matrix, defaults, hooks, allow_override, ids)
    return functools.partial(_decorate, decoration)


def _decorate(decoration: Decoration, target: object) -> object:
    if isinstance(target, type):
        return _decorate_class(decoration, target)
    if isinstance(target, Iterable | staticmethod | classmethod) or not callable(target):
        raise TypeError(
            f"generate decorates a function or a class, not a {type(target).__name__}. "
            "If that is another decorator's result, put generate below it or on the class."
        )
    if _FIXTURE_NAME.fullmatch(name := getattr(target, "__name__", "")):
        raise TypeError(
            f"generate would rename {name}, which would then never run. "
            "Put generate on the test, or on the class."
        )
    generated = Generated(target, decoration)
    namespace = _class_being_defined()
    if namespace is not None:
        # A decorator above `generate` hides it from the class, which would then never expand it.
        namespace[_EXPANDER] = _Expander()
    elif generated.body.names[:1] != ["self"]:
        generated.parametrize()
    return generated


def _class_being_defined() -> MutableMapping[str, object] | None:
    frame: types.FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        frame = frame.f_back
    if frame is None or frame.f_locals is frame.f_globals or "__qualname__" not in frame.f_locals:
        return None
    return frame.f_locals


def _decorate_class(decoration: Decoration, owner: type) -> type:
    for name, method in list(vars(owner).items()):
        if not name.startswith(unittest.TestLoader.testMethodPrefix):
            continue
        _check_instance_method(name, method)
        function = _as_function(owner, name, method, decoration)
        if function is not None and hasattr(function, CASE):
            _expand.multiply(owner, name, function, decoration)
        elif function is not None:
            _expand.expand(owner, name, Generated(function, decoration))
    return owner


def _as_function(owner: type, name: str, attribute: Any, decoration: Decoration) -> Any:
    """Returns a function that does what a test method does, or None if it is no test."""
    if inspect.isfunction(attribute):
        return attribute
    is_fixture = type(attribute).__module__.startswith("_pytest.")
    unbound = getattr(owner, name, None)
    if not callable(unbound) or isinstance(unbound, type) or is_fixture:
        return None
    if not hasattr(type(attribute), "__get__"):
        raise TypeError(
            f"{name} is a {type(attribute).__name__}, which is not given self, so generate cannot "
            "run it over a matrix. Make it a method. If it is no test, start its name otherwise."
        )

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return attribute.__get__(self, type(self))(*args, **kwargs)

    if not isinstance(attribute, functools.partialmethod):
        return functools.wraps(attribute)(method)
    _check_no_shared_key(name, attribute.keywords.keys() & decoration.keys)
    functools.update_wrapper(method, attribute.func)
    vars(method)["__signature__"] = inspect.Signature(parameters_of(unbound))
    return method


def _check_no_shared_key(name: str, shared: Set[str]) -> None:
    if shared:
        raise ValueError(
            f"Keys need to not overlap, but {name} gets {sorted(shared)} both from its matrix and "
            "from another decorator. Keep each key in one of them."
        )


def _check_instance_method(name: str, method: object) -> None:
    if isinstance(method, staticmethod | classmethod):
        raise TypeError(
            f"{name} is a {type(method).__name__}, which generate cannot run over a matrix. "
            "Make it a method that takes self. If it is no test, start its name otherwise."
        )


def _expand_all(owner: type) -> None:
    for name, attribute in list(vars(owner).items()):
        if isinstance(attribute, staticmethod | classmethod) and hasattr(
            attribute.__func__, GENERATED
        ):
            _check_instance_method(name, attribute)
        if GENERATED in getattr(attribute, "__dict__", ()) and callable(attribute):
            _expand.expand(owner, name, attribute)


def _is_under_pytest(module_name: str) -> bool:
    """Returns whether pytest runs this process, or a test's child has imported the test's file."""
    main_name = getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None)
    is_another_runner = module_name == "__main__" or main_name == "unittest.__main__"
    return "pytest" in sys.modules or (
        "PYTEST_CURRENT_TEST" in os.environ and not is_another_runner
    )


class _Expander:
    """Expands the generated tests of the class that it is put in, and removes itself."""

    def __set_name__(self, owner: type, name: str) -> None:
        delattr(owner, name)
        _expand_all(owner)


class Generated:
    """A test under `generate`.

    It is not iterable, or absl's metaclass would remove it before `__set_name__` is called.
    """

    # Outside `__dict__`, which `functools.wraps` copies to each decorator above.
    __slots__ = ("__dict__", "between", "body", "cases", "decoration")

    def __init__(self, function: Callable[..., object], decoration: Decoration) -> None:
        inner: Generated | None = getattr(function, GENERATED, None)
        body = inner.body if inner else Body(function)
        decoration = (
            _decoration.product(inner.decoration, decoration, body.name) if inner else decoration
        )
        functools.update_wrapper(self, function)
        vars(self).pop("patchings", None)  # Or a patch above would join those below.
        vars(self)[GENERATED] = self
        self.body: Body = body
        self.decoration: Decoration = decoration
        # Decorators between this and an inner `generate`.
        self.between: Any = inner and (inner.between if function is inner else function)
        self.cases: list[Case] = []
        if not inner and (watcher := _hypothesis.watcher_for(function)):
            watch(self, watcher)

    @property
    def __code__(self) -> NoReturn:
        raise AttributeError(
            f"A decorator above generate needs {self.body.name} to be a plain function, as "
            "Hypothesis's @given does. Put that decorator below generate."
        )

    def __set_name__(self, owner: type, name: str) -> None:
        _expand_all(owner)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if CASE_PARAMETER in kwargs:
            return _calling.call(None, kwargs.pop(CASE_PARAMETER), args, kwargs)
        run = STATE.running
        if run is None or run.case.test.body is not self.body:
            raise TypeError(
                f"{self.body.name} was called without a combination, so none of its cases ran. "
                "Use generate inside the class body or on the class, and put any decorator that "
                "lacks functools.wraps below it."
            )
        try:
            _check_no_shared_key(self.body.name, kwargs.keys() & run.case.row.values.keys())
        except ValueError as error:
            raise MisuseError(error) from None
        if self.between is not None:
            return self.between(*args, **kwargs)
        return _enter.call_body(run, args if run.instance is None else args[1:], kwargs)

    def parametrize(self) -> None:
        """Makes this a pytest function, which needs no plugin to keep its cases."""
        name = self.body.name
        if not _is_under_pytest(self.body.module_name) and _task.current() is None:
            warnings.warn(
                f"{name} is not in a class, so only pytest will run its cases. "
                "Run this file with pytest, or move the test into a TestCase.",
                stacklevel=3,
            )
        import pytest

        test = Test(name, self.body, self.decoration.hooks, self.decoration.plain)
        self.cases = _expand.cases_of(test, self.decoration.rows, self)
        parameters = [
            pytest.param(
                case,
                id=_expand.pytest_id(case),
                marks=_expand.own_pytest_marks(case, self),
            )
            for case in self.cases
        ]
        others = [m for m in vars(self).get("pytestmark", []) if m.args[:1] != (CASE_PARAMETER,)]
        vars(self)["pytestmark"] = [
            *others,
            pytest.mark.parametrize(CASE_PARAMETER, parameters).mark,
        ]
        vars(self)["__signature__"] = _expand.fixture_signature(self.body, self.decoration, None)
        _reservation.reserve_for(self.decoration.fixtures, self.body.module_name, None)
