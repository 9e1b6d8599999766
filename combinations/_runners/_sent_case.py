"""A run of a case as it is sent to workers, each of which imports the test's module afresh."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from combinations._matrix._values import NamedObject
from combinations._run._case import Case, CaseRun
from combinations._run._distribution import NamedDistribution
from combinations._run._result import Orders
from combinations._run._state import STATE
from combinations._runners import _plain_data, _variants
from combinations._workers._cases import _member
from combinations._workers._processes import _payload
from combinations._workers._processes._payload import Payload

__tracebackhide__ = True

# A larger value of a listed case is not sent with each case: workers check their own against it.
_MAX_SENT_BYTES = 8 << 20


class _SentValue(NamedTuple):
    """How a worker gets one value.

    Attributes:
        listed_in: The suffix of a listed case that has it, whose own copy the worker starts from.
        sent: The value, unless it is too large, or is only good in the process that made it.
        digest: The hash of a value that is too large.
    """

    listed_in: str | None
    sent: Payload | None = None
    digest: bytes | None = None


class SentCase(NamedTuple):
    """Names the listed case that a worker is to call, which `variants` calls the carrier.

    `values` is None if the worker's own copy of that case is sure to have the same ones.
    """

    test_name: str
    suffix: str
    values: dict[str, _SentValue] | None
    seed: int
    is_extra: bool
    orders: Orders

    def missing(self) -> LookupError:
        return LookupError(
            f"This worker has no case {self.test_name}{self.suffix} with the main process's "
            "values. It imports the test's module afresh, so the matrix must be the same each "
            "time: seed what is random."
        )

    def open(
        self, carrier: Case, owner: type | None, listed: Callable[[], Sequence[Case]]
    ) -> CaseRun:
        """In a worker: returns the run, given this process's copy of the carrier."""
        case = carrier
        if self.values is not None:
            by_suffix = {self.suffix: carrier}
            if any(each.listed_in not in (None, self.suffix) for each in self.values.values()):
                by_suffix = {each.row.suffix: each for each in listed()}
            values = {key: self._open(key, each, by_suffix) for key, each in self.values.items()}
            case = _variants.with_values(carrier, values)
        run = _member.new_run(case, owner, self.seed, self.is_extra)
        run.orders = self.orders
        return run

    def _open(self, key: str, value: _SentValue, by_suffix: dict[str, Case]) -> Any:
        if value.listed_in is None:
            assert value.sent is not None
            return value.sent.open()
        if value.listed_in not in by_suffix:
            raise self.missing()
        own = by_suffix[value.listed_in].row.values[key]
        if value.sent:
            # Where the two are equal the worker keeps its own, which its module may refer to.
            theirs = value.sent.open()
            return own if _plain_data.are_equal(_data_of(own), _data_of(theirs)) else theirs
        if value.digest and value.digest != _digest(_payload.pack(own)):
            STATE.note(
                f"In {self.test_name}, the workers' value of {key} differs from the main "
                f"process's. It is over {_MAX_SENT_BYTES >> 20} MB, too large to send: seed it."
            )
        return own


def _data_of(value: Any) -> Any:
    return vars(value)["_obj"] if type(value) is NamedObject else value


def _digest(packed: Payload) -> bytes:
    return hashlib.blake2b(packed.data).digest()


def _may_differ(value: Any) -> bool:
    """Returns whether a worker's case of this name may have another value, as with an array."""
    if (
        value is None
        or type(value) in (bool, int, float, str)
        or isinstance(value, NamedDistribution)
    ):
        return False
    return _plain_data.is_plain(_data_of(value))


def _of_listed(value: Any, suffix: str) -> _SentValue:
    if not _may_differ(value):
        return _SentValue(suffix)
    try:
        packed = _payload.pack(value)
    except Exception:  # The worker's own is all that there can be.
        return _SentValue(suffix)
    if len(packed.data) > _MAX_SENT_BYTES:
        return _SentValue(suffix, digest=_digest(packed))
    return _SentValue(suffix, packed)


def _of_any(key: str, value: Any, listed: Sequence[Case]) -> _SentValue:
    for case in listed:
        if key in case.row.values and case.row.values[key] is value:
            return _of_listed(value, case.row.suffix)
    try:
        return _SentValue(None, _payload.pack(value))
    except Exception as error:
        raise TypeError(
            f"The value of {key} cannot be sent to the workers: {error}. Use one that the matrix "
            "lists, or wrap what builds it in lazy()."
        ) from error


def of(run: CaseRun, listed: Callable[[], Sequence[Case]]) -> SentCase:
    """In the main process: describes a run. `listed` returns the test's listed cases."""
    case, values = run.case, None
    if not case.is_listed:
        cases = listed()
        values = {key: _of_any(key, value, cases) for key, value in case.row.values.items()}
    elif any(map(_may_differ, case.row.values.values())):
        values = {key: _of_listed(value, case.row.suffix) for key, value in case.row.values.items()}
    return SentCase(case.test.name, case.row.suffix, values, run.seed, run.is_extra, run.orders)
