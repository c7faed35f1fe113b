"""Dates as tables write them. A whole column has one format, and its cells must show which."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from shapewright.data import numerals
from shapewright.ir.arrays import Array

ISO = "ISO 8601"

_DAYS = (
    *(gap.join(["%Y", "%m", "%d"]) for gap in "-/."),
    *(gap.join(["%d", "%m", year]) for gap in "./-" for year in ("%Y", "%y")),
    *(gap.join(["%m", "%d", year]) for gap in "/-" for year in ("%Y", "%y")),
    *(gap.join(["%d", "%b", year]) for gap in " -" for year in ("%Y", "%y")),
    *("%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(?P<day>\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(?:\d\d){1,2}"
    rf"|\d\d?[- ]{_MONTH}[- ](?:\d\d){{1,2}}|{_MONTH} \d\d?, \d{{4}})"
    r"(?:,?[ T](?P<time>\d\d?:\d\d.*))?",
    re.IGNORECASE,
)
_EPOCH, _DAY = datetime(1970, 1, 1), timedelta(1)


@dataclass
class DateError(Exception):
    """What is wrong with the text at `index`."""

    index: int
    problem: str
    fix: str


def is_date_like(text: str, stated: str | None) -> bool:
    return bool(_DATE.fullmatch(text) or (stated and _parsed([text], stated)))


def parse_all(texts: Sequence[str], stated: str | None, usual: str | None) -> tuple[Array, str]:
    """Days since 1970 by the clock that is written, NaN where a text is missing, and the format.

    ISO dates are always read. A `stated` format rules out all others, and the `usual` one wins
    wherever it fits.
    """
    fitting, furthest = {}, 0
    for form in dict.fromkeys([ISO, stated] if stated else [ISO, usual or ISO, *_DAYS]):
        days = _parsed(texts, form)
        if len(days) == len(texts):
            if form in (ISO, usual):
                return np.array(days), form
            fitting[form] = np.array(days)
        furthest = max(furthest, len(days))
    if not fitting:
        like = f"in the format {stated}" if stated else "written like the others"
        fix = "write dates as 2024-12-31, give their --date-format, or --ignore the column"
        raise DateError(furthest, f"is not a date {like}", fix)
    (form, found), *others = fitting.items()
    for other, rival in others:
        if (differs := abs(found - rival) > 0).any():
            index = int(differs.argmax())
            first, second = (f"{_EPOCH + each[index] * _DAY:%d %B %Y}" for each in (found, rival))
            fix = f"state the order: --date-format {form} or --date-format {other}"
            raise DateError(index, f"may be {first} or {second}", fix)
    return found, form


def _parsed(texts: Sequence[str], form: str) -> list[float]:
    """Up to the first text that does not fit."""
    parse, days = _parser(form), []
    with suppress(ValueError, re.error):  # A format that names a field twice gives the second.
        for text in texts:
            is_missing = numerals.is_missing(text)
            days.append(math.nan if is_missing else (parse(text) - _EPOCH) / _DAY)
    return days


def _parser(form: str) -> Callable[[str], datetime]:
    """A time of day may follow, whether or not the format has one."""
    read = functools.cache(lambda text: datetime.strptime(text, form))

    def parse(text: str) -> datetime:
        if form == ISO:
            if text[4:5] != "-":
                raise ValueError(text)
            return datetime.fromisoformat(text.removesuffix(" UTC")).replace(tzinfo=None)
        parts = _DATE.fullmatch(text)
        if parts and parts["time"] and not re.search("%[HI]", form):
            return read(parts["day"]) + _time_of_day(parts["time"])
        return read(text).replace(tzinfo=None)

    return parse


@functools.lru_cache(1 << 17)
def _time_of_day(text: str) -> timedelta:
    for form in _TIMES:
        with suppress(ValueError):
            return datetime.strptime(text, form) - datetime(1900, 1, 1)
    raise ValueError(text)
