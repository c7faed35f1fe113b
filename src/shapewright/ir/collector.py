"""Keeps Python's cycle collector out of the passes over a large graph."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """A pass keeps most of what it allocates, so collecting only walks the graph over and over.

    That nearly doubled the time to interpret 100,000 nodes. Reference counting goes on as usual.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
