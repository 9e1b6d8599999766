"""A run of a case as it is sent to workers, each of which imports the test's module afresh."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

from combinations._matrix._values import NamedObject
from combinations._run._case import Case, CaseRun
from combinations._run._distribution import NamedDistribution
from combinations._run._result import Orders
from combinations._run._turns import Schedule
from combinations._runners import _plain_data, _variants
from combinations._workers._cases import _member
from combinations._workers._processes import _payload
from combinations._workers._processes._payload import Payload

__tracebackhide__ = True

# Workers keep a larger value, so that it is sent once and not with each case.
_MAX_RESENT_BYTES = 1 << 20

_Value = TypeVar("_Value")

_kept: dict[bytes, Payload] = {}


class SentValue(NamedTuple):
    """The main process's copy of plain data that a worker has too, but may have drawn otherwise.

    Attributes:
        payload: The value, unless these workers have been sent it before.
        digest: What they keep it under, if it is large.
    """

    payload: Payload | None
    digest: bytes | None = None

    def instead_of(self, own: _Value) -> _Value:
        """Where the two are equal the worker keeps its own, which its module may refer to."""
        if self.payload and self.digest:
            _kept[self.digest] = self.payload
        theirs: _Value = (self.payload or _kept[self.digest or b""]).open()
        return own if _plain_data.are_equal(_data_of(own), _data_of(theirs)) else theirs


def _data_of(value: object) -> object:
    return vars(value)["_obj"] if type(value) is NamedObject else value


def send(value: object, received: set[Hashable]) -> SentValue | None:
    """Returns None if a worker's own copy must do. `received` is what the workers have kept."""
    if not _may_differ(value):
        return None
    try:
        packed = _payload.pack(value)
    except Exception:
        return None
    if len(packed.data) <= _MAX_RESENT_BYTES:
        return SentValue(packed)
    digest = hashlib.blake2b(packed.data).digest()
    is_new = digest not in received
    received.add(digest)
    return SentValue(packed if is_new else None, digest)


def _may_differ(value: object) -> bool:
    """Returns whether a worker's case of this name may have another value, as with an array."""
    is_in_name = value is None or type(value) in (bool, int, float, str)
    if is_in_name or isinstance(value, NamedDistribution):
        return False
    return _plain_data.is_plain(_data_of(value))


class _ListedValue(NamedTuple):
    """A value that the listed case with this suffix has."""

    suffix: str
    sent: SentValue | None


class SentCase(NamedTuple):
    """Names the listed case that a worker is to call, which `_variants` calls the carrier.

    `values` is None if the worker's own copy of that case is sure to have the same ones.
    """

    test_name: str
    suffix: str
    values: dict[str, _ListedValue | Payload] | None
    schedule: Schedule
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

        def value_of(key: str, value: _ListedValue | Payload) -> object:
            if isinstance(value, Payload):
                return value.open()
            cases = [carrier] if value.suffix == self.suffix else listed()
            case = next((each for each in cases if each.row.suffix == value.suffix), None)
            if case is None:
                raise self.missing()
            own = case.row.values[key]
            return value.sent.instead_of(own) if value.sent else own

        case = carrier
        if self.values is not None:
            case = _variants.with_values(case, {k: value_of(k, v) for k, v in self.values.items()})
        run = _member.new_run(case, owner, self.schedule, self.is_extra)
        run.orders = self.orders
        return run


def of(run: CaseRun, listed: Callable[[], Sequence[Case]], received: set[Hashable]) -> SentCase:
    """In the main process: describes a run. `listed` returns the test's listed cases."""
    case, values = run.case, None
    cases = [case] if case.is_listed else listed()

    def describe(key: str, value: object) -> _ListedValue | Payload:
        for each in cases:
            if key in each.row.values and each.row.values[key] is value:
                return _ListedValue(each.row.suffix, send(value, received))
        try:
            return _payload.pack(value)
        except Exception as error:
            raise TypeError(
                f"The value of {key} cannot be sent to the workers: {error}. Use one that the "
                "matrix lists, or wrap what builds it in lazy()."
            ) from error

    if not case.is_listed or any(map(_may_differ, case.row.values.values())):
        values = {key: describe(key, value) for key, value in case.row.values.items()}
    assert run.schedule is not None
    return SentCase(case.test.name, case.row.suffix, values, run.schedule, run.is_extra, run.orders)
