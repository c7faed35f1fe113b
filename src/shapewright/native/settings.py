"""The options that users give the native back end."""

from __future__ import annotations

import operator
from typing import NamedTuple

from shapewright.diagnostics import ShapewrightError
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
        is_whole = hasattr(threads, "__index__") and not isinstance(threads, bool)
        if not (is_whole and 1 <= threads <= MAX_THREADS):
            message = f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}"
            raise ShapewrightError("E_ARGUMENT", message)
        return Settings(target or host_target(), Numerics(numerics), operator.index(threads))
