"""The options that users give the native back end."""

from __future__ import annotations

from typing import NamedTuple

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.ir.numerics import Numerics
from shapewright.runtime import Target, available_cores, host_target

MAX_THREADS = 1024


class Settings(NamedTuple):
    target: Target
    numerics: Numerics
    threads: int

    @staticmethod
    def of(numerics: str, threads: int | None, target: Target | None = None) -> Settings:
        if numerics not in tuple(Numerics):
            message = f'numerics must be "fast", "accurate" or "exact", not {numerics!r}'
            raise ShapewrightError("E_ARGUMENT", message)
        if threads is None:
            threads = available_cores()
        threads = checked_number("threads", threads, int, least=1, most=MAX_THREADS)
        return Settings(target or host_target(), Numerics(numerics), threads)
