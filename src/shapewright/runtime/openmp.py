"""Runs calls on the threads of another library's OpenMP, in place of our own workers.

After its work, each kind of worker spins for a millisecond or more. A program that alternates
between two pools would always have one of them spinning on the cores that the other needs.
"""

from __future__ import annotations

import ctypes
import threading
from functools import partial

from shapewright.runtime.frames import Frame
from shapewright.runtime.memory import address
from shapewright.runtime.pool import RUNNING_CALLS, Run, driver, pool_state

_PATIENCE = 1023  # The fewest spins in which a waiting worker offers its core to another thread.


class Teams(threading.local):
    """Each calling thread has a team of its own in OpenMP, and so a pool of its own here."""

    def __init__(self, library: str, threads: int) -> None:
        """If `library` is not linked to an OpenMP with GCC's interface, our workers serve."""
        self._driver = driver()
        linked = ctypes.CDLL(library)
        self._parallel = getattr(linked, "GOMP_parallel", None)
        if self._parallel:
            self._state = pool_state(threads, _PATIENCE)
            number = ctypes.cast(linked.omp_get_thread_num, ctypes.c_void_p)
            self._team = (ctypes.c_void_p * 3)(None, address(self._state), number)
            member = ctypes.c_void_p(self._driver.library.address("join_team"))
            self._fork = partial(self._parallel, member, self._team, threads, 0)

    def __call__(self, frame: Frame) -> Run:
        """What runs this frame's call."""
        if frame.pool and self._parallel:
            return self._run_in_team
        if frame.pool:
            frame.pool.wake()
        return self._driver.run

    def _run_in_team(self, call: ctypes.Array[ctypes.c_int64]) -> None:
        self._team[0], self._state[RUNNING_CALLS] = ctypes.addressof(call), 1
        self._fork()
