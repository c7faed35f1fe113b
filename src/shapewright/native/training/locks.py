"""A trainer's locks. A forked child inherits neither a held lock nor half of an update."""

from __future__ import annotations

import os
import threading
import weakref
from contextlib import ExitStack


class Locks:
    def __init__(self) -> None:
        self.calling = threading.RLock()
        """Held for a whole call. It may wait for other replicas, so `fork` cannot wait for it."""
        self.updating = threading.RLock()
        """Held while the state changes. `fork` waits for it."""
        with _registering:
            _all.add(self)


_all: weakref.WeakSet[Locks] = weakref.WeakSet()
_registering = threading.RLock()
_held_for_fork = ExitStack()


def _wait_for_updates() -> None:
    _held_for_fork.enter_context(_registering)
    for locks in _all:
        _held_for_fork.enter_context(locks.updating)


def _resume() -> None:
    _held_for_fork.pop_all().close()  # Emptied first, since the next fork may be waiting.


def _resume_in_child() -> None:
    for locks in _all:
        locks.calling = threading.RLock()
    _resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_updates, after_in_parent=_resume, after_in_child=_resume_in_child
    )
