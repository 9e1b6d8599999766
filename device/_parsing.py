"""Turns a device name into its five fields and back, and checks fields given one by one."""

import re
from typing import Any

# job, replica, task, device_type, device_index. None leaves a field open.
Parts = tuple[str | None, int | None, int | None, str | None, int | None]

MAX_NAME_LENGTH = 4096
_MAX_QUOTED_LENGTH = 120

# The types that may be written without "device:", in any letter case.
_SHORT_TYPES = {
    "cpu": "CPU",
    "cuda": "GPU",
    "custom": "CUSTOM",
    "epu": "EPU",
    "gpu": "GPU",
    "tpu": "TPU",
}
_DEVICE_PREFIXES = ("device", "physical_device")

# One match reads the usual spellings, with their fields in the usual order.
_match_usual = re.compile(
    r"(?:/job:([\w.-]+))?(?:/replica:(\d+))?(?:/task:(\d+))?"
    r"(?:(?:/|^)(?:device:(CPU|GPU|TPU)|(CPU|GPU|TPU|cpu|gpu|tpu)):(?:(\d+)|\*))?",
    re.ASCII,
).fullmatch


def parse_name(name: object) -> Parts:
    """Returns the fields of a device name. None is the empty name.

    Raises:
        TypeError: `name` is not text.
        ValueError: `name` is malformed or too long.
    """
    text = name if type(name) is str else _as_text(name)
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(_too_long("A device name", text))
    match = _match_usual(text)
    if match:
        job, replica, task, device_type, short_type, index = match.groups()
        return (
            job,
            None if replica is None else int(replica),
            None if task is None else int(task),
            short_type.upper() if short_type else device_type,
            None if index is None else int(index),
        )
    try:
        return _parse_segments(text)
    except ValueError as error:
        raise ValueError(f"Bad device name {_quote(text)}. {error}") from None


def format_name(parts: Parts) -> str:
    """Returns the canonical name. An index without a type has no spelling, so it is left out."""
    job, replica, task, device_type, index = parts
    name = "" if job is None else f"/job:{job}"
    if replica is not None:
        name += f"/replica:{replica}"
    if task is not None:
        name += f"/task:{task}"
    if device_type is not None:
        name += f"/device:{device_type}:{'*' if index is None else index}"
    return name


def check_parts(
    job: object, replica: object, task: object, device_type: object, device_index: object
) -> Parts:
    """Returns the fields in their stored form, by the rules that a name is held to."""
    return (
        None if job is None else _as_word("job", job),
        None if replica is None else _as_index("replica", replica),
        None if task is None else _as_index("task", task),
        None if device_type is None else _as_device_type(device_type),
        None if device_index is None else _as_index("device_index", device_index),
    )


def _parse_segments(text: str) -> Parts:
    job = replica = task = device_type = index = None
    for segment in text.split("/"):
        if not segment:
            continue
        key, colon, value = segment.partition(":")
        field = key.strip().lower()
        if field == "job":
            job = _as_word("job", value)
        elif field == "task":
            task = _as_index("task", value)
        elif field == "replica":
            replica = _as_index("replica", value)
        elif field in _SHORT_TYPES or field in _DEVICE_PREFIXES:
            if device_type is not None:
                # TensorFlow has used each of these wordings, and suites match on both.
                raise ValueError(
                    "Cannot specify multiple device types. Multiple device types are not "
                    f"allowed: keep either {_quote(device_type)} or {_quote(segment)}."
                )
            device_type = _SHORT_TYPES.get(field)
            if device_type is None:
                key, colon, value = value.partition(":")
                device_type = _as_device_type(key)
            if colon:
                index = _as_index("device_index", value)
        elif field:
            raise ValueError(
                f"Unknown attribute '{_shorten(key)}' is encountered. Use job, replica, task or "
                "device, as in '/job:worker/replica:0/task:1/device:GPU:0'."
            )
        elif colon:
            raise ValueError(
                f"{_quote(segment)} has no field name or device_type before its colon. "
                "Write, for example, 'task:0' or 'GPU:0'."
            )
    return job, replica, task, device_type, index


def _as_text(name: object) -> str:
    if name is None:
        return ""
    if isinstance(name, str):
        return name
    if isinstance(name, bytes | bytearray):
        try:
            return name.decode()
        except UnicodeDecodeError:
            raise ValueError(f"Bad device name {_quote(name)}. It is not UTF-8.") from None
    raise TypeError(
        f"A device name is a string such as '/device:GPU:0', not {type(name).__name__}."
    )


def _as_word(field: str, value: object) -> str:
    word = (_as_text(value) if isinstance(value, bytes) else str(value)).strip()
    if len(word) > MAX_NAME_LENGTH:
        raise ValueError(_too_long(field, word))
    if not word or ":" in word or "/" in word:
        raise ValueError(f"{field} must be a name without ':' or '/', not {_quote(value)}.")
    return word


def _as_device_type(value: object) -> str:
    if type(value) is str and value in ("CPU", "GPU", "TPU"):
        return value
    word = _as_word("device_type", value)
    if word.isdigit():
        raise ValueError(f"device_type must be a name such as 'GPU', not {_quote(value)}.")
    # Any other type keeps its letter case, as in TensorFlow: "tpu" is not "TPU".
    if word in ("cpu", "gpu") or word.lower() == "cuda":
        return _SHORT_TYPES[word.lower()]
    return word


def _as_index(field: str, value: Any) -> int | None:
    if type(value) is int and value >= 0:
        return value
    detail = ""
    if isinstance(value, str):
        digits = value.strip()
        # int() alone would also take "1_0", "-1" and the digits of other scripts.
        if digits.isdigit() and digits.isascii() and len(digits) <= MAX_NAME_LENGTH:
            return int(digits)
        if digits == "*":
            return None
        detail = " (invalid literal for int)"  # What TensorFlow says, and suites match on.
    elif isinstance(value, bytes):
        return _as_index(field, value.decode(errors="replace"))
    else:
        try:
            number = int(value)
        except (TypeError, ValueError, OverflowError):
            pass
        else:
            if number == value and number >= 0:
                return number
    raise ValueError(
        f"{field} must be a whole number from 0 up, or '*', not {_quote(value)}{detail}."
    )


def _too_long(what: str, text: str) -> str:
    return (
        f"{what} may have at most {MAX_NAME_LENGTH:,} characters. "
        f"This one has {len(text):,}: {_quote(text)}"
    )


def _quote(value: object) -> str:
    return _shorten(repr(value))


def _shorten(text: str) -> str:
    return text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "..."
