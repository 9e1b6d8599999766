"""Applies a decorator that acts only on generated cases, such as `timeout` or `compare_with`."""

import functools
import inspect
from typing import Any, TypeVar

from combinations._run import _case
from combinations._run._state import STATE

__tracebackhide__ = True

_Test = TypeVar("_Test")

# The attribute under which a class with no cases yet keeps the name of its decorator.
_NEEDS_CASES = "_combinations_needs_cases"


def decorate(test: _Test, watcher: _case.Watcher, decorator: str) -> _Test:
    """Gives a test a watcher. It then fails if it runs with no generated case to watch.

    Args:
        test: A function or a class. `generate` may come later, so only a call can tell.
        watcher: The watcher.
        decorator: What the error calls it.
    """
    if inspect.isfunction(test) and not hasattr(test, _case.GENERATED):
        test = _checking(test, type(watcher), decorator)
    elif isinstance(test, type) and not hasattr(test, _case.CASES):
        _check_in_set_up(test, decorator)
    return _case.watch(test, watcher)


def _check_in_set_up(owner: Any, decorator: str) -> None:
    """Has unittest call `check_class`, as the pytest plugin does."""
    own = vars(owner).get("setUp")

    def setUp(self: Any) -> None:
        check_class(type(self))
        (own.__get__(self) if own else super(owner, self).setUp)()

    setattr(owner, _NEEDS_CASES, decorator)
    owner.setUp = setUp


def check_class(owner: type | None) -> None:
    """Fails a test whose class has a watcher, and is still without cases now that it runs."""
    if hasattr(owner, _NEEDS_CASES) and owner and not hasattr(owner, _case.CASES):
        text = (
            f"{owner.__name__} has {getattr(owner, _NEEDS_CASES)}, which acts only on generated "
            "cases, and has none. Put generate(combine(...)) on the class or on a test of it."
        )
        if _NEEDS_CASES in vars(owner):
            raise TypeError(text)
        STATE.note(text)  # Its base class may be there for other subclasses.


def _checking(test: Any, kind: type, decorator: str) -> Any:
    @functools.wraps(test)
    def checked(*args: Any, **kwargs: Any) -> Any:
        _check_is_watched(test.__name__, kind, decorator)
        return test(*args, **kwargs)

    @functools.wraps(test)
    async def checked_async(*args: Any, **kwargs: Any) -> Any:
        return await checked(*args, **kwargs)

    return checked_async if inspect.iscoroutinefunction(test) else checked


def _check_is_watched(name: str, kind: type, decorator: str) -> None:
    run = STATE.running
    if run is None or not any(isinstance(each, kind) for each in run.watchers):
        raise TypeError(
            f"{name} has {decorator}, which acts only on generated cases, and would do nothing. "
            "Put generate(combine(...)) on the test or on its class, and put any decorator that "
            "lacks functools.wraps below both."
        )
