"""Lets LLVM work on finished routines, on another core, while the next ones are scheduled."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from shapewright.compiler.llvm.functions import emit_function
from shapewright.compiler.loops.statements import Routine
from shapewright.runtime.machine import assemble

# Each object costs LLVM some milliseconds to set up, and its thread a few turns at Python's lock.
_FIRST_BATCH_CHARACTERS = 40_000
_GROWTH = 1.5


class Assembler:
    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, "shapewright-llvm")
        self._objects: list[Future[bytes]] = []
        self._text = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.shutdown(cancel_futures=True)

    def add(self, name: str, routine: Routine) -> None:
        self._text += emit_function(name, routine)
        if len(self._text) > _FIRST_BATCH_CHARACTERS * _GROWTH ** min(len(self._objects), 4):
            with suppress(RuntimeError):  # With no thread to be had, the text waits for `objects`.
                self._objects.append(self._worker.submit(assemble, self._text))
                self._text = ""

    def objects(self) -> tuple[bytes, ...]:
        last = assemble(self._text)
        return (*(future.result() for future in self._objects), last)
