"""A nested value as plain data, and the protocol through which a framework's values get there."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from combinations._compare._noise import Noise
    from combinations._compare._trace import Trace


class Shard(NamedTuple):
    """The block of an array that one device holds: where it starts and stops on each axis."""

    device: int
    bounds: tuple[tuple[int, int], ...]


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array of a nested value.

    Attributes:
        arrays: A NumPy array for each replica of this process that holds the value. They may share
            memory with the framework. A reader may give bfloat16 as its bits, in uint16.
        dtype: The framework's dtype, by name, such as "bfloat16" or "key<fry>". Python's numbers
            are "int", "float" and "complex". A reader may leave it empty, for the arrays' own.
        layout: "copies" of one value; the "parts" of a per-replica value; or copies of a value
            that was "gathered" from its shards, and so is whole already.
        shards: For each of `arrays`, the devices that it was read from, if a message can name them.
    """

    arrays: Sequence[Any]
    dtype: str = ""
    layout: Literal["copies", "parts", "gathered"] = "copies"
    shards: Sequence[tuple[Shard, ...]] = ()


@dataclasses.dataclass(frozen=True)
class Branch:
    """A container.

    Attributes:
        kind: "mapping", "sequence", or else the name of the container's class.
        children: What it holds, by key or index.
        steps: How a path writes each key, such as "['bias']", "[0]" or ".params".
    """

    kind: str
    children: dict[Any, "Leaf | Branch"]
    steps: dict[Any, str]


class Reader:
    """Teaches `record` and the assertions of `test_util` one framework's arrays and containers.

    Attributes:
        adds_noise: Whether it has `noisy`.
    """

    adds_noise = False

    def is_array(self, value: object) -> bool:
        """Returns whether `value` is one for `leaves`."""
        return False

    def leaves(self, values: Sequence[object]) -> Sequence[Leaf]:
        """Returns a leaf for each of `values`. They come together, so that a graph runs once."""
        raise NotImplementedError

    def children(self, value: Any) -> Mapping[str, Any] | None:
        """Returns what `value` holds, by path step, or None unless it is such a container."""
        return None

    def replica(self) -> int | None:
        """Returns the id of the calling replica, where a process runs each in its own thread."""
        return None

    def untraced(self, function: Callable[..., None]) -> Callable[..., None]:
        """Returns a `function` that a compiler calls as it is, where it would trace into it."""
        return function

    def noisy(self, noise: "Noise") -> contextlib.AbstractContextManager[object]:
        """Returns a context in which the framework adds `noise`. The worker runs no case."""
        return contextlib.nullcontext()

    def watches(self) -> bool:
        """Returns whether `watching` could see anything, and so is worth another run."""
        return type(self).watching is not Reader.watching

    def watching(self, trace: "Trace") -> contextlib.AbstractContextManager[object]:
        """Returns a context in which the framework's modules and draws go into `trace`."""
        return contextlib.nullcontext()

    def defers(self, value: object, label: object) -> bool:
        """Returns whether `value` is being traced. `deferred` will then give it, with `label`."""
        return False

    def deferred(self) -> Sequence[tuple[object, object, int | None]]:
        """Returns the label, value and replica of what compiled code has sent since last asked."""
        return ()
