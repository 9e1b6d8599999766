"""The private names of unittest that this library relies on."""

import operator
import unittest
from typing import Any

from combinations._adapters._private_names import require_names
from combinations._run._outcome import SubTest

# The attributes that unittest and absl keep on a TestCase for one run of it.
_RUNNER_STATE = frozenset([*vars(unittest.TestCase()), "_exit_stack", "setUp", "tearDown"])

# `method_name` for what is known to be a TestCase. It is called for every case, and is quicker.
name_of_test = operator.attrgetter("_testMethodName")


_NAMES = """
    unittest.case:{doModuleCleanups,_SubTest.__init__(_message)}
    unittest:TestCase.__init__(_{testMethodName,cleanups})
    unittest:TestCase.doClassCleanups(tearDown_exceptions)
    unittest:TestCase.run(__unittest_{skip,skip_why,expecting_failure}__)
"""


def check() -> None:
    require_names("This Python's unittest", "classes", _NAMES)


def own_attributes(test: unittest.TestCase) -> dict[str, Any]:
    """Returns the attributes that the user's code has set on a TestCase."""
    of_runner = {*_RUNNER_STATE, method_name(test)}
    return {name: value for name, value in vars(test).items() if name not in of_runner}


def asyncio_runner(test: Any) -> Any:
    """Returns the `asyncio.Runner` of an IsolatedAsyncioTestCase, from Python 3.11 on."""
    return test._asyncioRunner


def method_name(test: object) -> str:
    """Returns the name of the method that a TestCase runs, or "" for anything else."""
    return getattr(test, "_testMethodName", "")


def skip_reason(*holders: object) -> str | None:
    """Returns why `unittest.skip` skips any of these methods or classes, if it does."""
    for holder in holders:
        if getattr(holder, "__unittest_skip__", False):
            return str(getattr(holder, "__unittest_skip_why__", ""))
    return None


def expects_failure(*holders: object) -> bool:
    return any(getattr(holder, "__unittest_expecting_failure__", False) for holder in holders)


def describe_subtest(test: Any) -> SubTest | None:
    """Returns the message and parameters of a subTest, or None if `test` is not one."""
    if not hasattr(test, "test_case"):
        return None
    has_message = type(test._message) is not object  # unittest's sentinel is a bare object.
    params = tuple((name, repr(value)) for name, value in test.params.items())
    return SubTest((str(test._message),) if has_message else (), params)


def has_teardown(test: Any) -> bool:
    """Returns whether a TestCase has a teardown of its own: more than this library's cleanup."""
    return type(test).tearDown is not unittest.TestCase.tearDown or len(test._cleanups) > 1


def clean_up_class(owner: Any) -> None:
    """Runs a class's cleanups, and raises the first error, which unittest only stores."""
    owner.doClassCleanups()
    for _, error, _ in owner.tearDown_exceptions:
        raise error


def clean_up_modules() -> None:
    unittest.case.doModuleCleanups()
