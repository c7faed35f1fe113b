"""Small helpers that keep messages in plain English."""

from __future__ import annotations

from collections.abc import Iterable

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


def ordinal(number: int) -> str:
    """`first` for 1, `12th` for 12."""
    if 1 <= number <= len(_ORDINALS):
        return _ORDINALS[number - 1]
    suffix = "th" if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10)
    return f"{number}{suffix or 'th'}"


def counted(count: int, noun: str) -> str:
    """`1 input`, `2 inputs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], conjunction: str = "and") -> str:
    """`a, b and c`."""
    words = [str(item) for item in items]
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if words[1:] else "".join(words)


def folded(name: str) -> str:
    """`name` without the capitals and underscores by which its spellings differ."""
    return name.lower().replace("_", "")


def closest(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `word` is most likely a misspelling of, if any is close."""
    from difflib import get_close_matches

    by_folded = {folded(candidate): candidate for candidate in candidates if candidate != word}
    matches = get_close_matches(folded(word), by_folded, n=1, cutoff=0.7)
    return by_folded[matches[0]] if matches else None
