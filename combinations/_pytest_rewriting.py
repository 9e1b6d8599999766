"""Keeps pytest from rewriting this library's modules, as it does all of a plugin's distribution.

They have no assert to explain. Where pytest cannot store the result, as in many containers, it
would parse and compile a hundred of them in every run. This uses a private name of pytest's, and
stands apart from `_pytest_internals` since it must act before any other module is imported.
"""

import sys


def exempt_from(import_hook: object) -> None:
    """Does nothing unless `import_hook` is pytest's."""
    getattr(import_hook, "_must_rewrite", set()).difference_update(["combinations", "strategies"])


exempt_from(sys.modules["combinations"].__loader__)
