"""Names cases as TensorFlow does, and tells apart those to which it would give one name."""

import collections
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from combinations._matrix import _order, _text

# absl makes a folder named for the test, and file systems stop at 255 bytes.
MAX_NAME_BYTES = 240
_DIGEST_LENGTH = 12
_HEX = re.compile("0[xX][0-9a-fA-F]+")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_SPELLINGS = str.maketrans({"-": "minus", "+": "plus", ".": "p"})
_LABEL_LENGTH = 40

# A name may hold megabytes of one value's text, in each of many cases. So a text that is too long
# for any name is kept here once, and names hold its short key until `fit` cuts them.
_long_texts: dict[str, bytes] = {}
_LONG_KEY = re.compile("(long[0-9a-f]{32})")

Rows = Sequence[Mapping[str, object]]


class Names(NamedTuple):
    """What `name_rows` returns.

    Attributes:
        suffixes: For each row, what follows the test's name. No two are equal.
        descriptions: For each row, a line that shows its values.
        ids: For each row, the id that the user chose, made unique; or None.
        order: The rows' positions, in the order in which to make their cases. Rows that had to be
            numbered come by number, so that processes collect the same list.
    """

    suffixes: list[str]
    descriptions: list[str]
    ids: Sequence[str | None]
    order: Sequence[int]


def _sha256(*pieces: bytes) -> str:
    import hashlib  # Slow to import, and seldom needed.

    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def fragment(index: int, key: str, value: object) -> str:
    """Returns `_key_value`: the part of a name for the key at `index` in its row."""
    text = _NOT_ALPHANUMERIC.sub("", _HEX.sub(str(index), _text.stable(value)))
    if len(text) > MAX_NAME_BYTES:
        encoded = text.encode()
        text = f"long{_sha256(encoded)[:32]}"
        _long_texts.setdefault(text, encoded)
    return f"_{_NOT_ALPHANUMERIC.sub('', key)}_{text}"


def _spelled(value: object) -> str:
    return _text.without_addresses(_text.stable(value)).translate(_SPELLINGS)


def _dtype(value: object) -> str:
    return _text.stable(getattr(value, "dtype", "")) if hasattr(type(value), "dtype") else ""


# What may tell two values apart, most readable first.
_TRAITS: tuple[Callable[[object], str], ...] = (
    _dtype,
    _spelled,
    lambda value: type(value).__name__,
)


def _distinguishing_words(rows: Rows, keys: Sequence[str]) -> list[str]:
    """Returns for each row the traits in which it differs from the others, where any do."""
    labels = [""] * len(rows)
    for key in keys:
        values = [row.get(key) for row in rows]
        distinct = {id(value): value for value in values}
        if len(distinct) == 1:
            continue
        for trait in _TRAITS:
            words = {
                identity: _NOT_ALPHANUMERIC.sub("_", trait(value)).strip("_")[:_LABEL_LENGTH]
                for identity, value in distinct.items()
            }
            longer = [f"{a}_{words[id(b)]}" for a, b in zip(labels, values, strict=True)]
            if len(set(longer)) > len(set(labels)):
                labels = longer
    return [label.rstrip("_") for label in labels]


def _separate(names: list[str], rows: Rows) -> list[int]:
    """Adds a suffix to each name that clashes: a readable one, and if need be a number.

    Returns:
        The `order` of `Names`.
    """
    positions = collections.defaultdict(list)
    for position, name in enumerate(names):
        positions[name].append(position)
    taken = set(positions)
    order = list(range(len(rows)))
    sort_keys: dict[int, _order.Key] = {}

    def by_value(position: int) -> list[tuple[str, _order.Key]]:
        for value in rows[position].values():
            if id(value) not in sort_keys:
                sort_keys[id(value)] = _order.sort_key(value)
        return [(key, sort_keys[id(value)]) for key, value in rows[position].items()]

    for name, clashing in positions.items():
        if len(clashing) == 1:
            continue
        group = [rows[position] for position in clashing]
        alike = collections.defaultdict(list)
        words = _distinguishing_words(group, min(list(row) for row in group))
        for position, label in zip(clashing, words, strict=True):
            alike[label].append(position)
        for label, places in alike.items():
            ranked = sorted(places, key=by_value) if len(places) > 1 else places
            number = 0
            for place, position in zip(places, ranked, strict=True):
                candidate = f"{name}_{label}" if label and len(places) == 1 else name
                while candidate in taken:
                    number += 1
                    candidate = f"{name}_{label}_{number}"
                taken.add(candidate)
                names[position] = candidate
                order[place] = position
    return order


def name_rows(rows: Rows, ids: Sequence[str | None] = ()) -> Names:
    """Names a matrix.

    Args:
        rows: The combinations.
        ids: If the user named any row: for each, its id or None.
    """
    # A large matrix repeats few values, and `rows` keeps each alive, so its id is a sound key.
    known: dict[tuple[int, str, int], tuple[str, str]] = {}
    names, descriptions = [], []
    for row in rows:
        name, shown = "_test", []
        for index, key in enumerate(row):
            value = row[key]
            texts = known.get((index, key, id(value)))
            if texts is None:
                texts = (fragment(index, key, value), f"{key}={_text.brief(value)}")
                known[index, key, id(value)] = texts
                _text.remember(value)
            name += texts[0]
            shown.append(texts[1])
        names.append(name)
        descriptions.append(", ".join(shown))
    for position, chosen in enumerate(ids):
        if chosen is not None:
            names[position] = _suffix_for(chosen)
    order = _separate(names, rows) if len(set(names)) < len(names) else range(len(rows))
    return Names(names, descriptions, _unique_ids(ids, names) or [None] * len(rows), order)


def _suffix_for(chosen: str) -> str:
    return "_test_" + re.sub(r"\W+", "_", chosen).strip("_")


def _unique_ids(ids: Sequence[str | None], suffixes: list[str]) -> list[str | None]:
    """Gives an id that several rows have the ending that sets each row's suffix apart."""
    uses = collections.Counter(ids)
    return [
        chosen + suffix.removeprefix(_suffix_for(chosen))
        if chosen is not None and uses[chosen] > 1
        else chosen
        for chosen, suffix in zip(ids, suffixes, strict=False)
    ]


def fit(name: str) -> str:
    """Returns `name`, or if it is too long for a file name, its start and a digest."""
    if not _long_texts and len(name.encode()) <= MAX_NAME_BYTES:
        return name
    pieces = [_long_texts.get(piece) or piece.encode() for piece in _LONG_KEY.split(name)]
    if sum(map(len, pieces)) <= MAX_NAME_BYTES:
        return name
    length = MAX_NAME_BYTES - _DIGEST_LENGTH - 1
    start = b"".join(piece[:length] for piece in pieces)[:length].decode(errors="ignore")
    return f"{start}_{_sha256(*pieces)[:_DIGEST_LENGTH]}"


def fit_all(names: list[str]) -> list[str]:
    """`fit` for each name. Nearly always all are short, which is quick to see."""
    if not _long_texts and max(map(len, map(str.encode, names))) <= MAX_NAME_BYTES:
        return names
    return list(map(fit, names))
