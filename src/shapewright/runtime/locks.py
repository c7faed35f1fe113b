"""Locks that stay usable after `fork`, which copies a held lock but not its holder."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> threading.Lock:
    """A lock that is open in a forked child. What it guards must survive being left halfway."""
    lock = threading.Lock()
    _locks.add(lock)
    return lock


def _open_all() -> None:
    for lock in _locks:
        lock._at_fork_reinit()  # As the standard library does for its own.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_all)
