"""A device name as an object: immutable in `DeviceSpecV2`, mutable in `DeviceSpecV1`."""

from typing import Any, SupportsInt, TypeVar

from device._parsing import Parts, check_parts, format_name, parse_name

__all__ = ["DeviceSpecV1", "DeviceSpecV2"]

_Spec = TypeVar("_Spec", bound="DeviceSpecV2")
_Key = TypeVar("_Key")
_Index = SupportsInt | str | None

_FIELDS = ("job", "replica", "task", "device_type", "device_index")

# Immutable specs are shared, so that a repeated parse or merge is one look-up. A full cache is
# emptied rather than trimmed: that needs no lock, and no bookkeeping on a hit.
_CACHE_SIZE = 4096
_MAX_CACHED_LENGTH = 256
_parsed: dict[str, "DeviceSpecV2"] = {}
_merged: dict[Parts, Any] = {}

_allocate = object.__new__


class DeviceSpecV2:
    """Where something runs: a job, replica, task, device type and device index.

    Any field may be None, which leaves it open for a merge to fill. A spec never changes, and
    equals any other spec with the same fields.

    Example:
        >>> worker = DeviceSpecV2(job="worker", task=1)
        >>> worker.make_merged_spec(DeviceSpecV2.from_string("gpu:0")).to_string()
        '/job:worker/task:1/device:GPU:0'
    """

    __slots__ = ("__weakref__", "_name", "_parts")

    _parts: Parts
    _name: str | None  # Written when first asked for.

    def __init__(
        self,
        job: object = None,
        replica: _Index = None,
        task: _Index = None,
        device_type: str | None = None,
        device_index: _Index = None,
    ) -> None:
        """Makes a spec from its fields.

        Args:
            job: A name such as "worker".
            replica: The replica's index.
            task: The task's index within its job.
            device_type: A kind of device, such as "GPU".
            device_index: The device's index among those of its type.

        Raises:
            ValueError: A field cannot be part of a name, such as `task=1.9` or `job="a/b"`.
        """
        self._parts = check_parts(job, replica, task, device_type, device_index)
        self._name = None

    @property
    def job(self) -> str | None:
        """The job's name, such as "worker"."""
        return self._parts[0]

    @property
    def replica(self) -> int | None:
        """The replica's index."""
        return self._parts[1]

    @property
    def task(self) -> int | None:
        """The task's index within its job."""
        return self._parts[2]

    @property
    def device_type(self) -> str | None:
        """The kind of device, such as "GPU"."""
        return self._parts[3]

    @property
    def device_index(self) -> int | None:
        """The device's index among those of its type."""
        return self._parts[4]

    def to_string(self) -> str:
        """Returns "/job:JOB/replica:N/task:N/device:TYPE:N", less the fields that are open."""
        name = self._name
        if name is None:
            name = self._name = format_name(self._parts)
        return name

    @classmethod
    def from_string(cls: type[_Spec], spec: str | bytes | None) -> _Spec:
        """Returns the spec that a name such as "/job:ps/gpu:0" describes.

        Args:
            spec: A device name. None is the empty name.

        Raises:
            ValueError: The name is malformed, or is over 4,096 characters long.
        """
        if type(spec) is not str:
            return _build(cls, parse_name(spec))
        shared: Any = _parsed.get(spec)
        if shared is None:
            shared = _build(DeviceSpecV2, parse_name(spec))
            _remember(_parsed, spec, shared, len(spec))
        result: _Spec = shared if cls is DeviceSpecV2 else _build(cls, shared._parts)
        return result

    def parse_from_string(self: _Spec, spec: str | bytes | None) -> _Spec:
        """Returns a new spec, as `from_string` does. This one is unchanged.

        Args:
            spec: A device name. None is the empty name.
        """
        return self.from_string(spec)

    def make_merged_spec(self: _Spec, dev: "DeviceSpecV2") -> _Spec:
        """Returns a spec with the fields of `dev`, and this spec's where those are open.

        Args:
            dev: The spec whose fields win.
        """
        try:
            job, replica, task, device_type, index = dev._parts
        except AttributeError:
            job, replica, task, device_type, index = _foreign_parts(dev)
        own = self._parts
        parts = (
            own[0] if job is None else job,
            own[1] if replica is None else replica,
            own[2] if task is None else task,
            own[3] if device_type is None else device_type,
            own[4] if index is None else index,
        )
        if type(self) is not DeviceSpecV2:
            return _build(type(self), parts)
        shared: _Spec | None = _merged.get(parts)
        if shared is None:
            shared = _build(type(self), parts)
            _remember(_merged, parts, shared, len(parts[0] or "") + len(parts[3] or ""))
        return shared

    def replace(self: _Spec, **kwargs: object) -> _Spec:
        """Returns a spec with the given fields changed. None opens a field.

        Args:
            **kwargs: Any of job, replica, task, device_type and device_index.
        """
        fields: dict[str, Any] = dict(zip(_FIELDS, self._parts, strict=True), **kwargs)
        return type(self)(**fields)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DeviceSpecV2):
            return self._parts == other._parts
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self._name or self.to_string())

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._parts, getattr(self, "__dict__", None)

    def __repr__(self) -> str:
        fields = (f"{field}={value}" for field, value in zip(_FIELDS, self._parts, strict=True))
        return f"<DeviceSpec({', '.join(fields)})>"


def _settable(field: str) -> Any:
    """Returns the property `field` of `DeviceSpecV2`, with a setter."""

    def set_field(self: "DeviceSpecV1", value: object) -> None:
        self._parts = check_parts(**dict(zip(_FIELDS, self._parts, strict=True), **{field: value}))
        self._name = None

    return getattr(DeviceSpecV2, field).setter(set_field)


class DeviceSpecV1(DeviceSpecV2):
    """A spec that can be changed in place. A change that is refused leaves it as it was.

    Its hash follows its fields, so do not change one that is in a set or is a dict's key.
    """

    __slots__ = ()

    job = _settable("job")
    replica = _settable("replica")
    task = _settable("task")
    device_type = _settable("device_type")
    device_index = _settable("device_index")

    def parse_from_string(self, spec: str | bytes | None) -> "DeviceSpecV1":
        """Sets all five fields from a name, and returns this spec.

        Args:
            spec: A device name. None is the empty name.
        """
        self._become(DeviceSpecV2.from_string(spec))
        return self

    def merge_from(self, dev: DeviceSpecV2) -> None:
        """Takes each field of `dev` that is not open.

        Args:
            dev: The spec whose fields win.
        """
        self._become(self.make_merged_spec(dev))

    def _become(self, other: DeviceSpecV2) -> None:
        self._parts = other._parts
        self._name = other._name


def _build(cls: type[_Spec], parts: Parts) -> _Spec:
    """Returns a new spec from fields that are already checked."""
    if cls is not DeviceSpecV2 and cls is not DeviceSpecV1:
        return cls(*parts)  # A user's subclass may have its own __init__.
    spec = _allocate(cls)
    spec._parts = parts
    spec._name = None
    return spec


def _remember(cache: dict[_Key, DeviceSpecV2], key: _Key, spec: DeviceSpecV2, length: int) -> None:
    if length <= _MAX_CACHED_LENGTH:
        if len(cache) >= _CACHE_SIZE:
            cache.clear()
        cache[key] = spec


def _foreign_parts(dev: object) -> Parts:
    """Returns the fields of another library's spec, such as TensorFlow's."""
    try:
        return check_parts(*[getattr(dev, field) for field in _FIELDS])
    except AttributeError:
        raise TypeError(
            f"Only a DeviceSpec can be merged, not {type(dev).__name__}. "
            "Read a name with DeviceSpec.from_string() first."
        ) from None
