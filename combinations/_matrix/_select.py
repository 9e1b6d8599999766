"""The `select` option: chooses cases by their values."""

import contextlib
import numbers
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from combinations._matrix import _select_syntax, _text
from combinations._matrix._labels import Axis, Labels

# What people call these modules, as in `jnp.bfloat16`.
_MODULE_ALIASES = {"numpy": "np", "jax.numpy": "jnp", "tensorflow": "tf"}
_MAX_LISTED = 20

_Case = TypeVar("_Case")


class Selection(NamedTuple):
    """For each key as it was typed, the values that it may have."""

    wanted: Mapping[str, list[str]]

    def __str__(self) -> str:
        return ",".join(f"{key}={text}" for key, texts in self.wanted.items() for text in texts)

    def choose_among(
        self, tests: Mapping[Labels, Iterable[tuple[_Case, Mapping[str, str]]]]
    ) -> set[_Case]:
        """Returns the cases that match, given each test's, each with its label for each key.

        Raises:
            ValueError: If a key or a value is in no test, or no case has them all.
        """
        for key, texts in self.wanted.items():
            self._check(key, texts, tests)
        chosen = set()
        for test, candidates in tests.items():
            if allowed := self.allowed_labels(test):
                chosen |= {
                    candidate
                    for candidate, shown in candidates
                    if all(shown.get(key) in labels for key, labels in allowed)
                }
        if not chosen:
            raise self.refusal("Each value exists, but no case has them together.")
        return chosen

    def refusal(self, cause: str) -> ValueError:
        return ValueError(f"The select option is {str(self)!r}, which cannot be met. {cause}")

    def _check(self, key: str, texts: list[str], tests: Collection[Labels]) -> None:
        axes = [test.axes[own] for test in tests if (own := _own_key(key, test)) is not None]
        if not axes:
            keys = _listed(sorted(own for test in tests for own in test.axes))
            raise self.refusal(f"No test has the key {key!r}. The keys are: {keys}.")
        for text in texts:
            if any(_matching(text, axis) for axis in axes):
                continue
            for alternative in _select_syntax.split(text, " or "):
                if not any(_matching(alternative, axis) for axis in axes):
                    labels = _listed(label for axis in axes for label in axis.values)
                    raise self.refusal(
                        f"No case has {key}={alternative}. Its values are: {labels}."
                    )

    def allowed_labels(self, test: Labels) -> list[tuple[str, set[str]]]:
        """Returns each key as the test spells it, with its labels; or nothing if it lacks a key."""
        allowed = []
        for key, texts in self.wanted.items():
            if (own := _own_key(key, test)) is None:
                return []
            allowed.append((own, {x for text in texts for x in _meant(text, test.axes[own])}))
        return allowed


def parse(text: str) -> Selection:
    """Reads the option's text, or raises a ValueError that says what it accepts."""
    wanted = _select_syntax.read(text)
    if not wanted:
        raise ValueError("Give key=value,key=value. An empty string is written ''.")
    return Selection(wanted)


def _loose(text: str) -> str:
    return re.sub(r"""[\s'"]""", "", text).casefold()


def _own_key(key: str, test: Labels) -> str | None:
    if key in test.axes:
        return key
    return next((own for own in test.axes if _loose(own) == _loose(key.replace("-", "_"))), None)


def _meant(text: str, axis: Axis) -> list[str]:
    """Returns the labels that match `text`, or else `a` or `b` of `a or b`, as a summary says."""
    alternatives = _select_syntax.split(text, " or ")
    return _matching(text, axis) or [x for each in alternatives for x in _matching(each, axis)]


def _matching(text: str, axis: Axis) -> list[str]:
    """Returns the label that `text` spells exactly, or else any that it is near."""
    if text in axis.values:
        return [text]
    if text in axis.long_forms:
        return [axis.long_forms[text]]
    bare = text[1:-1] if text[:1] == text[-1:] and text[:1] in "'\"" else text
    exact = [label for label, value in axis.values.items() if type(value) is str and value == bare]
    return exact or [
        label
        for long_form, label in axis.long_forms.items()
        if _is_near(text, axis.values[label], [label, long_form])
    ]


def _is_near(text: str, value: object, forms: list[str]) -> bool:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        with contextlib.suppress(ValueError):
            number = int(text) if text.lstrip("-").isdecimal() else float(text)
            if value == number:
                return True
    return _loose(text) in map(_loose, [*forms, _text.stable(value), *_names(value)])


def _names(value: object) -> Iterator[str]:
    """Yields the name of a class, a function, an enum or a dtype, alone and after its module."""
    for attribute in ("__name__", "name"):
        with contextlib.suppress(Exception):
            if isinstance(name := getattr(value, attribute), str):
                yield name
                module = getattr(value, "__module__", None) or type(value).__module__
                home = module if module in _MODULE_ALIASES else module.partition(".")[0]
                prefixes = (module, home, _MODULE_ALIASES.get(home, home))
                yield from (f"{prefix}.{name}" for prefix in prefixes)


def _listed(words: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(words))
    shown = ", ".join(distinct[:_MAX_LISTED]) or "none"
    if len(distinct) > _MAX_LISTED:
        return f"{shown} and {len(distinct) - _MAX_LISTED} more"
    return shown
