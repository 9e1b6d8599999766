"""Runs a test class inside a test, and tells what happened."""

import contextlib
import os
import unittest
from unittest import mock

from combinations._workers._cases import _pool


class Outcome(unittest.TestResult):
    """A result that also keeps the passes, and each exception."""

    def __init__(self):
        super().__init__()
        self.passed = []
        self.exceptions = []

    def addSuccess(self, test):
        self.passed.append(test._testMethodName)

    def addError(self, test, err):
        self.exceptions.append(err[1])
        super().addError(test, err)

    def addFailure(self, test, err):
        self.exceptions.append(err[1])
        super().addFailure(test, err)

    @property
    def counts(self):
        """How many tests had each outcome, the zeros left out."""
        lists = {
            "passed": self.passed,
            "failed": self.failures,
            "errors": self.errors,
            "skipped": self.skipped,
            "expected": self.expectedFailures,
            "unexpected": self.unexpectedSuccesses,
        }
        return {name: len(each) for name, each in lists.items() if each}

    @property
    def text(self):
        told = self.failures + self.errors + self.skipped + self.expectedFailures
        return "\n".join(text for _, text in told)


@contextlib.contextmanager
def options(**values):
    """Sets these options, and no others, through the environment."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("COMBINATIONS_")}
    given = {f"COMBINATIONS_{name.upper()}": str(value) for name, value in values.items()}
    with mock.patch.dict(os.environ, {**kept, **given}, clear=True):
        yield


@contextlib.contextmanager
def fresh_pool():
    """Has the cases inside start workers of their own, and ends those."""
    with mock.patch.object(_pool, "_pool", _pool.Pool()):
        try:
            yield
        finally:
            _pool.current().retire_all()


def names(test_class):
    return list(unittest.TestLoader().getTestCaseNames(test_class))


def run(test_class, **option_values):
    """Runs a class. The backend is NumPy unless given, whatever else this process has loaded."""
    outcome = Outcome()
    with options(**{"backend": "numpy", **option_values}):
        unittest.TestLoader().loadTestsFromTestCase(test_class).run(outcome)
    return outcome
