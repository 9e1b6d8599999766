"""For those who write an adapter for a framework. A test needs nothing from here.

An adapter subclasses `Backend`, and mixes in the optional parts that its framework has. It is
given a `Topology`, and in a worker a `Task`, and returns a live strategy. The package that holds
it lists it under the entry-point group `combinations.backends`:

    [project.entry-points."combinations.backends"]
    mine = "my_adapter:BACKEND"

What only some adapters need is in modules of its own:

    arrays      lets `record` and `assert_close` read the framework's values
    deadlocks   says which threads wait for another worker
    turns       lets ranks take turns between those waits
    servers     starts servers, and talks between workers
    compat      runs suites that were written for the framework's own test machinery
    harness     runs the ranks of tests that start their own
    contract    tests the adapter
"""

from combinations._adapters._frontend import Frontend
from combinations._adapters._private_names import require_names
from combinations._adapters._protocol import (
    Backend,
    Clusters,
    CollectiveCall,
    Devices,
    Optimizers,
    UnsupportedError,
    Versions,
)
from combinations._adapters._registry import register
from combinations._adapters._task import Task
from combinations._adapters._topology import ClusterShape, OptimizerSpec, Topology
from combinations.backend._current import check_at_end, current, current_case, current_task
from combinations.backend._fixtures import StrategyFixture, backend_fixture, optimizer_fixture

__all__ = [
    "Backend",
    "ClusterShape",
    "Clusters",
    "CollectiveCall",
    "Devices",
    "Frontend",
    "OptimizerSpec",
    "Optimizers",
    "StrategyFixture",
    "Task",
    "Topology",
    "UnsupportedError",
    "Versions",
    "backend_fixture",
    "check_at_end",
    "current",
    "current_case",
    "current_task",
    "optimizer_fixture",
    "register",
    "require_names",
]
