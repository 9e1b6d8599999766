"""Lists, counts and long texts, as messages write them."""

import textwrap
from collections.abc import Iterable, Sequence


def label_lines(label: str, text: str) -> str:
    return textwrap.indent(text.rstrip("\n"), f"[{label}] ", lambda _: True)


def listed(items: Iterable[object], most: int | None = None) -> str:
    """Returns "a, b and c". After `most` items it only counts the rest."""
    texts = [str(item) for item in items]
    if most is not None and len(texts) > most:
        texts[most:] = [f"{len(texts) - most:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def numbered(noun: str, numbers: Sequence[object]) -> list[str]:
    """Returns items for `listed`, such as ["rank 1"] or ["ranks 0", "2"]."""
    if len(numbers) < 2:
        return [f"{noun} {each}" for each in numbers]
    return [f"{noun}s {numbers[0]}", *map(str, numbers[1:])]


def ranks(numbers: Iterable[int]) -> str:
    """Returns "rank 1" or "ranks 1, 2 and 3"."""
    return listed(numbered("rank", sorted(numbers)))


def spanned(noun: str, numbers: Iterable[int]) -> str:
    """Returns "rank 2", "ranks 0-3" or "ranks 0, 2-3"."""
    ordered = sorted(set(numbers))
    firsts = [each for each in ordered if each - 1 not in ordered]
    lasts = [each for each in ordered if each + 1 not in ordered]
    spans = (str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
    return f"{noun if len(ordered) == 1 else noun + 's'} {', '.join(spans)}"


def counted(count: int, noun: str) -> str:
    """Returns "1 case" or "1,200 cases"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def cut(text: str, length: int = 80) -> str:
    """Returns a text that ends in "..." if it was longer than `length`."""
    return text if len(text) <= length else text[: length - 3] + "..."


def cut_middle(text: str, length: int) -> str:
    """Returns a text that has "..." for its middle if it was longer than `length`."""
    half = (length - 3) // 2
    return text if len(text) <= length else f"{text[:half]}...{text[-half:]}"


def without_middle(text: str, length: int) -> str:
    """Returns a text that keeps only its two ends if it was longer than `length`."""
    if len(text) <= length:
        return text
    half = length // 2
    return f"{text[:half]}\n[{len(text) - length:,} characters left out]\n{text[-half:]}"
