"""The public functions: `compare_with` and `record`, and `read` for `combinations.backend`."""

import functools
import math
import numbers
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeVar

from combinations._compare import _readers
from combinations._run import _stacks
from combinations._run._state import STATE

if typing.TYPE_CHECKING:
    from combinations._compare._tree import Branch, Leaf

__tracebackhide__ = True

Join = Literal["same", "sum", "mean", "concat"]
Ranks = Join | Literal["merge", "distinct"] | Mapping[str, Join]

_Test = TypeVar("_Test")


def compare_with(**reference: object) -> Callable[[_Test], _Test]:
    """Returns a decorator that compares what each case records with what its reference records.

        @generate(combine(strategy=[topology(2), topology(3)], lr=[0.1, 0.5]))
        @compare_with(strategy=one_device_strategy)
        def test_step(strategy, lr):
            ...
            record("grads", {name: p.grad for name, p in model.named_parameters()})

    A case's reference is the same test, with the given keys set to the given values. It need not be
    in the matrix. It runs when a case first needs it, with its own `setUp` and fixtures, and
    with the seeds of the case's rank 0. How far the case may be from it is measured.

    Args:
        **reference: Keys of the matrix, each with the reference's value.
    """
    if not reference:
        raise TypeError(
            "compare_with() names no reference. Give a key of the matrix and its value, as in "
            "compare_with(strategy=one_device_strategy)."
        )
    from combinations._compare import _comparison

    return functools.partial(_comparison.attach, comparison=_comparison.Comparison(reference))


def record(
    name: str,
    value: object,
    *,
    ranks: Ranks = "same",
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Keeps a copy of a value, for `compare_with` to compare with the reference's.

        record("weights", model.state_dict())
        record("logits", logits_of_this_rank, ranks="concat")
        record("logits", logits, ranks={"dp": "concat", "tp": "same"})

    A name may be recorded many times, as in a training loop. On JAX, the value may be traced.

    Args:
        name: What a failure calls it.
        value: Any framework's arrays, numbers and text, nested as `assert_close` allows.
        ranks: "same" if every rank and replica holds the whole value. "sum", "mean" or "concat"
            first joins their parts; "concat" does so along the first axis. A mapping gives one of
            these for each axis of the mesh. "merge" takes each leaf from the ranks that have it,
            as a pipeline's stages do. "distinct" checks only that no two ranks have the same.
        rtol: With `atol`, replaces the measured tolerance by |case - reference| <= atol + rtol *
            |reference| for each element. One that is left out allows for rounding alone.
        atol: See `rtol`.
    """
    # In graph mode `strategy.run` compiles its function, which may be the caller.
    function: Callable[..., None] = _record
    for reader in _readers.recording:
        function = reader.untraced(function)
    function(name, value, ranks, rtol, atol)


def _record(name: object, value: object, ranks: object, rtol: object, atol: object) -> None:
    if not isinstance(name, str):
        raise TypeError(
            f"record takes a name first, not a {type(name).__name__}. Write record(name, value)."
        )
    how, tolerances = _ranks(ranks), (_tolerance("rtol", rtol), _tolerance("atol", atol))
    run = STATE.running
    if run is None or run.recorded is None:
        raise RuntimeError(
            f"record({name!r}, ...) was called outside a compared case, so nothing would check it. "
            "Put both generate(...) and compare_with(key=value) on the test, and record in the "
            "test's own processes."
        )
    from combinations._compare._recording import Call

    run.recorded.add(Call(name, how, *tolerances, _stacks.users_place(sys._getframe())), value)


def _ranks(ranks: object) -> str | dict[str, str]:
    joins = typing.get_args(Join)
    if isinstance(ranks, Mapping):
        by_axis = {str(axis): str(how).strip().lower() for axis, how in ranks.items()}
        if by_axis and all(how in joins for how in by_axis.values()):
            return by_axis
    elif (how := str(ranks).strip().lower()) in (*joins, "merge", "distinct"):
        return how
    raise ValueError(
        f'ranks is {ranks!r}. Give "same", "sum", "mean", "concat", "merge" or "distinct", or one '
        'of the first four for each axis of the mesh, as in {"dp": "concat", "tp": "same"}.'
    )


def _tolerance(argument: str, value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{argument} is {value!r}. Give a finite number, 0 or more, or None.")
    return float(value)


def read(
    value: object, convert: Callable[[list[object]], Sequence[object]] | None = None
) -> "Leaf | Branch":
    """Returns a nested value of any frameworks as a tree of NumPy arrays.

    Gathering an array that spans processes is a collective, so each of them must call this.

    Args:
        value: Arrays, numbers and text, in mappings, sequences, dataclasses and pytrees.
        convert: Given the objects that no reader knows, returns something for NumPy for each.
    """
    from combinations._compare import _walk

    return _walk.widened(_walk.walk(value, convert))
