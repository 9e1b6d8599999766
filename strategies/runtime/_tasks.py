"""The processes of a cluster, as the rest of the runtime sees them."""

import collections
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

# A job and an index, such as ("worker", 1).
TaskName = tuple[str, int]


class TaskClient(Protocol):
    """Reaches the process of another task.

    Attributes:
        label: What errors call the task, such as "worker-1".
        unused: Keys of state there that nothing refers to now. The next call frees it.
    """

    label: str
    unused: collections.deque[str]

    def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Returns `fn(*args)`, run in that process."""


class TaskTable(NamedTuple):
    """The tasks that can be reached.

    Attributes:
        home: The task that a device name means if it gives no job.
        tasks: Each task's client, or None for this process.
    """

    home: TaskName
    tasks: Mapping[TaskName, TaskClient | None]
