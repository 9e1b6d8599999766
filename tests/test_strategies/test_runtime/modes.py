"""Runs a test in both modes, with nothing but the runtime."""

import functools

from absl.testing import parameterized

from strategies.runtime import _execution

MODES = {"eager": _execution.eager_mode, "graph": _execution.graph_mode}


def in_both_modes(test):
    @functools.wraps(test)
    def in_mode(self, mode):
        with mode():
            test(self)

    return parameterized.named_parameters(*MODES.items())(in_mode)
