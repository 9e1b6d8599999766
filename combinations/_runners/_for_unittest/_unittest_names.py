"""Lets the name of a generated test stand for its cases, as in `python t.py T.test_one`.

unittest looks the name up on the class, where only the cases are left. If it finds a module there,
it asks that module's `load_tests`. A module is not callable, so no loader takes it for a test.
"""

import sys
import types
import unittest

from combinations._runners import _variants


def keep_if_asked_for(owner: type, test_name: str) -> None:
    """Only then, since class decorators may take any attribute named `test...` for a method."""
    if any(arg.endswith(f".{test_name}") for arg in sys.argv[1:]) and not hasattr(owner, test_name):
        setattr(owner, test_name, _CasesOf(test_name))


class _CasesOf:
    """A descriptor, so that a subclass gets its own cases."""

    def __init__(self, test_name: str) -> None:
        self._test_name = test_name

    def __get__(self, instance: object, owner: type[unittest.TestCase]) -> types.ModuleType:
        def load_tests(loader: unittest.TestLoader, *_: object) -> unittest.TestSuite:
            own = {case.name for case in _variants.listed_on(owner, self._test_name)}
            return loader.suiteClass([owner(n) for n in loader.getTestCaseNames(owner) if n in own])

        module = types.ModuleType(self._test_name)
        vars(module)["load_tests"] = load_tests
        return module
