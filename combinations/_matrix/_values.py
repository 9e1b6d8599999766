"""Values that a combination can hold besides plain data and distributions."""

import dataclasses
from collections.abc import Callable
from typing import Any


class NamedObject:
    """Gives an object a readable name in test names.

    The test receives this wrapper, which forwards calls, attributes, `len`, `[]` and iteration.

        combine(activation=[NamedObject("Relu", lambda x: max(x, 0))])

    Args:
        name: What test names and reports call it.
        obj: Any object.
    """

    def __init__(self, name: str, obj: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(
                f"A NamedObject's name must be a string, not a {type(name).__name__}. "
                "Write NamedObject(name, obj)."
            )
        self._name = name
        self._obj = obj

    def __getattr__(self, name: str) -> Any:
        # copy and pickle probe an instance before it has state, and must not be handed the
        # wrapped object's methods, which would drop the name.
        if name in ("_obj", "__deepcopy__", "__getstate__", "__setstate__"):
            raise AttributeError(name)
        return getattr(self._obj, name)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._obj(*args, **kwargs)

    def __iter__(self) -> Any:
        return iter(self._obj)

    def __len__(self) -> int:
        return len(self._obj)

    def __getitem__(self, key: object) -> Any:
        return self._obj[key]

    def __contains__(self, item: object) -> bool:
        return item in self._obj

    def __bool__(self) -> bool:
        # As in TensorFlow, whatever it wraps. Otherwise `if value:` would call `__len__`.
        return True

    def __repr__(self) -> str:
        return self._name


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Lazy:
    """What `lazy` returns."""

    name: str
    factory: Callable[[], object]

    def __repr__(self) -> str:
        return self.name


def lazy(name: str, factory: Callable[[], object]) -> Lazy:
    """Returns a value that is built afresh for each case, inside its mode.

        combine(weights=[lazy("Zeros", lambda: np.zeros(3))], mode=["graph", "eager"])

    Args:
        name: What test names call it.
        factory: Called with no arguments. The test receives its result.
    """
    if not isinstance(name, str) or not callable(factory):
        raise TypeError(
            f"lazy() takes a name and a function, not a {type(name).__name__} and a "
            f'{type(factory).__name__}. Write lazy("Name", lambda: value).'
        )
    return Lazy(name, factory)


@dataclasses.dataclass(frozen=True, repr=False)
class NamedBackend:
    """A fixture that puts its case on the backend called `name`."""

    name: str

    def __repr__(self) -> str:
        return self.name
