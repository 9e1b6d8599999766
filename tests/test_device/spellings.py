"""Hypothesis strategies for the fields of a device, and for the ways to write them."""

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)

FIELDS = ("job", "replica", "task", "device_type", "device_index")
SHORT_TYPES = ("CPU", "GPU", "TPU", "EPU", "CUSTOM")

_indexes = st.none() | st.integers(0, 12) | st.integers(0, 10**20)
fields = st.tuples(
    st.none() | st.sampled_from(["worker", "ps", "gpu", "7", "*", "a-b.c_d", "größe", "my job"]),
    _indexes,
    _indexes,
    st.none() | st.sampled_from([*SHORT_TYPES, "XLA_CPU", "TPU_SYSTEM", "tpu", "Gpu", "*"]),
    _indexes,
)


def fields_of(spec):
    return tuple(getattr(spec, field) for field in FIELDS)


@st.composite
def names(draw):
    """Draws a name that TensorFlow reads too, with the fields that it stands for."""
    job, replica, task, device_type, index = draw(fields)
    keyed = {"job": job, "replica": replica, "task": task}
    segments = [f"{key}:{value}" for key, value in keyed.items() if value is not None]
    if device_type is None:
        index = None
    else:
        prefixes = [f"device:{device_type}"]
        if device_type in SHORT_TYPES:
            prefixes += [device_type, device_type.lower(), device_type.title()]
        segments.append(f"{draw(st.sampled_from(prefixes))}:{'*' if index is None else index}")
    if draw(st.booleans()):
        segments = draw(st.permutations(segments))
    start, end = draw(st.sampled_from([("/", ""), ("", ""), ("/", "/"), ("//", "")]))
    return start + "/".join(segments) + end, (job, replica, task, device_type, index)


# Pieces of names in any order: mostly malformed, and often only just.
jumbles = st.lists(
    st.sampled_from(
        "/ / : : /job: /task: /replica: /device: device gpu GPU: /cpu: tpu a 0 17 * - _".split()  # noqa: SIM905
    ),
    max_size=7,
).map("".join)
