"""Imports an optional dependency for a test file."""

import importlib
import importlib.util
import os
import unittest


def check_installed(name):
    """Skips the caller if `name` is missing. CI installs everything, so there it fails."""
    if importlib.util.find_spec(name) is None:
        if os.environ.get("CI"):
            raise ModuleNotFoundError(f"{name} must be installed in CI.")
        raise unittest.SkipTest(f"{name} is not installed.")


def need(name):
    """Returns the module `name`, on the terms of `check_installed`."""
    check_installed(name)
    return importlib.import_module(name)
