"""Runs one test over a matrix of values, modes and distribution strategies.

    class SumTest(parameterized.TestCase):
        @combinations.generate(combinations.combine(size=[1, 2], mode=["graph", "eager"]))
        def test_sum(self, size): ...

A combination is a plain mapping, and a matrix is a plain list of them. Each folder has one job, and
imports only those above it:

    _matrix     builds a matrix, and names, labels and selects its combinations
    _adapters   finds a test's backend
    _report     sums up the outcomes: the summary, the JSON file and the page
    _run        runs one case in this process: its preflight, its hooks and its body
    _workers    starts other processes, here or under a launcher, talks to them and stops them
    _compare    compares what a case records with what its reference records
    _diagnose   finds which values make a test fail
    _runners    adapts unittest and pytest, in the main process and in workers
    _collect    `generate`: makes a case of each combination
    backend     what an adapter for a framework implements

This package knows no framework. `strategies` supplies the adapters.
"""

from combinations import _pytest_rewriting  # noqa: F401 (first, since it speeds up the rest)
from combinations._collect._generate import generate
from combinations._compare._api import compare_with, record
from combinations._matrix._algebra import combine, concat, mark, times
from combinations._matrix._covering import cover, sample
from combinations._matrix._values import NamedObject, lazy
from combinations._run._distribution import NamedDistribution
from combinations._run._environment import env, in_main_process
from combinations._run._fixture_marks import once, per_worker
from combinations._run._fixtures import no_tf_function, tf_function
from combinations._run._hooks import OptionalParameter, ParameterModifier, TestCombination
from combinations._run._identity import process_count, process_index
from combinations._run._shared_folders import shared_tempdir
from combinations._run._timeout import timeout

__all__ = [
    "NamedDistribution",
    "NamedObject",
    "OptionalParameter",
    "ParameterModifier",
    "TestCombination",
    "combine",
    "compare_with",
    "concat",
    "cover",
    "env",
    "generate",
    "in_main_process",
    "lazy",
    "mark",
    "no_tf_function",
    "once",
    "per_worker",
    "process_count",
    "process_index",
    "record",
    "sample",
    "shared_tempdir",
    "tf_function",
    "timeout",
    "times",
]
