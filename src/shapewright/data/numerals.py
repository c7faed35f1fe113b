"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

MARKS = (".", ",")

_MISSING = re.compile(r"|na|n/a|nan|null|\?|-+|#[a-z/0]+[!?]?", re.IGNORECASE)
# Digits among signs and symbols: a number, or what was meant as one, such as 12%, $5 or a date.
_NUMBER_LIKE = re.compile(r"\W*\d[\W\d]*(?:[eE][-+]?\d+)?|[-+]?inf(?:inity)?", re.IGNORECASE)
# A band, such as 18-25, <5 or 65+, is a category.
_BAND = re.compile(r"[\d.,]+ ?[-\u2013] ?[\d.,]+|[<>]=? ?[\d.,]+|[\d.,]+\+")


def _grammar(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{other} '\u2019])\d{{3}}(?:(?P=gap)\d{{3}})*"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[-+]?(?:{digits})(?:[eE][-+]?\d+)?", re.ASCII)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def parse(text: str, mark: str) -> float | None:
    """The number that `text` is where `mark` begins the decimals, if it is one."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    if (match := _GRAMMARS[mark].fullmatch(text)) is None:
        return None
    return float((text.replace(match["gap"], "") if match["gap"] else text).replace(",", "."))


def evident_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark of the first text that is a number by one convention only."""
    for text in texts:
        if "." in text or "," in text or not text.isascii():  # Marks have wide forms too.
            fitting = [mark for mark in MARKS if parse(text, mark) is not None]
            if len(fitting) == 1:
                return fitting[0]
    return None


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or holds one of the usual words for that."""
    return _MISSING.fullmatch(text) is not None


def is_number_like(text: str) -> bool:
    return bool(_NUMBER_LIKE.fullmatch(text)) and not _BAND.fullmatch(text)
