"""Checks cases in another process, so that a crash or a hang is just another verdict."""

from __future__ import annotations

import multiprocessing
import signal
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Fault(NamedTuple):
    """Shrinking keeps a case only while it has the same `kind` of fault."""

    kind: str
    detail: str = ""


Check = Callable[[Any], Fault | None]


class Worker:
    """One process for many cases. Its replacement is forked from one that has `preload` loaded."""

    def __init__(self, preload: str, seconds: float) -> None:
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([preload])
        self.seconds = seconds
        self._start()

    def verdict(self, check: Check, case: Any) -> Fault | None:
        self._pipe.send((check, case))
        if not self._pipe.poll(self.seconds):
            fault = Fault("hang", f"no result in {self.seconds} s")
        else:
            try:
                verdict: Fault | None = self._pipe.recv()
                return verdict
            except EOFError:
                self._process.join()
                status = self._process.exitcode or 0
                fault = Fault("crash", signal.Signals(-status).name if status < 0 else str(status))
        self.close()
        self._start()
        return fault

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _start(self) -> None:
        self._pipe, other_end = self._context.Pipe()
        self._process = self._context.Process(target=_serve, args=(other_end,), daemon=True)
        self._process.start()
        other_end.close()


def fault_of(error: Exception) -> Fault:
    frames = traceback.extract_tb(error.__traceback__)
    kind = f"{type(error).__name__} in {Path(frames[-1].filename).name}:{frames[-1].name}"
    notes = (f"\n{note:.1500}" for note in getattr(error, "__notes__", ()))
    return Fault(kind, "".join([*traceback.format_list(frames[-4:]), f"{error!s:.600}", *notes]))


def _serve(pipe: Any) -> None:
    while True:
        try:
            check, case = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(check(case))
        except Exception as error:
            pipe.send(fault_of(error))
