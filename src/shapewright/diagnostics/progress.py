"""Lets a front end show work that takes seconds. As a library, the package prints nothing."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

Display = Callable[[str], AbstractContextManager[object]]

DISPLAY: ContextVar[Display] = ContextVar("display", default=nullcontext)


def long_work(description: str) -> AbstractContextManager[object]:
    """A context that lasts as long as the work does."""
    return DISPLAY.get()(description)
