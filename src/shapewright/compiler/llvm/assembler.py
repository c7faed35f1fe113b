"""Lets LLVM work on finished routines, on another core, while the next ones are scheduled."""

from __future__ import annotations

import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from shapewright.compiler.llvm.functions import emit_function
from shapewright.compiler.loops.statements import Routine
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.resources import require_room_for_a_thread
from shapewright.runtime.machine import assemble

# Each object costs LLVM some milliseconds to set up, and its thread a few turns at Python's lock.
_BATCH_CHARACTERS = 45_000
# At Python's usual 5 ms, that thread would spend a third of its time waiting for those turns.
_SWITCH_SECONDS = 2e-4


class Assembler:
    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, "shapewright-llvm")
        self._objects: list[Future[bytes]] = []
        self._text = self._hand_written = ""

    def __enter__(self) -> Self:
        self._interval = sys.getswitchinterval()
        if self._interval > 2 * _SWITCH_SECONDS:  # If not, another compilation has shortened it.
            sys.setswitchinterval(_SWITCH_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        if self._interval > 2 * _SWITCH_SECONDS:
            sys.setswitchinterval(self._interval)
        self._worker.shutdown(cancel_futures=True)

    def add(self, name: str, routine: Routine) -> None:
        if routine.is_hand_written:  # LLVM optimises a whole text, or none of it.
            self._hand_written += emit_function(name, routine)
            return
        self._text += emit_function(name, routine)
        if len(self._text) > _BATCH_CHARACTERS:
            # With no thread to be had, the text waits for `objects`.
            with suppress(RuntimeError, ShapewrightError):
                require_room_for_a_thread()
                self._objects.append(self._worker.submit(assemble, self._text))
                self._text = ""

    def objects(self) -> tuple[bytes, ...]:
        last = [assemble(text) for text in (self._text, self._hand_written) if text]
        return (*(future.result() for future in self._objects), *last)
