"""Collects a function's instructions, and keeps index arithmetic out of the loops it ignores.

LLVM's own hoisting gives up when registers are scarce, which in a register tile they always are.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from shapewright.runtime.machine import UNROLLED


@dataclass(slots=True)
class _Scope:
    is_loop: bool
    lines: list[str] = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)


class Writer:
    def __init__(self) -> None:
        self._entry: list[str] = []
        self._scopes = [_Scope(is_loop=False)]
        self._depths: dict[str, int] = {}
        self._known: dict[Hashable, str] = {}
        self._count = 0

    def take_lines(self) -> list[str]:
        """Those written since the last time."""
        lines = self._entry + self._scopes[0].lines
        self._entry, self._scopes[0].lines = [], []
        return lines

    def label(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def allocate(self, kind: str) -> str:
        name = f"%{self.label()}"
        self._entry.append(f"  {name} = alloca {kind}")
        return name

    def do(self, text: str) -> None:
        self._scopes[-1].lines.append(f"  {text}")

    def emit(self, text: str) -> str:
        """The name of a new instruction, which stays where it is."""
        return self._define(text, len(self._scopes) - 1)

    def pure(self, template: str, *operands: str | int) -> str:
        """An instruction that cannot trap: computed once, and outside every loop that it can be."""
        text = template.format(*operands)
        if name := self.recall(text):
            return name
        depth = max((self.depth(str(each)) for each in operands), default=0)
        while depth + 1 < len(self._scopes) and not self._scopes[depth + 1].is_loop:
            depth += 1
        self.remember(text, name := self._define(text, depth))
        return name

    def depth(self, name: str) -> int:
        return self._depths.get(name, 0)

    def recall(self, key: Hashable) -> str | None:
        return self._known.get(key)

    def remember(self, key: Hashable, name: str) -> None:
        """Until the scope that holds `name` ends."""
        self._known[key] = name
        self._scopes[self.depth(name)].keys.append(key)

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, done = self.label(), self.label()
        with self._scope(is_loop=False):
            self.do(f"br i1 {condition}, label %{then}, label %{done}\n{then}:")
            yield
            self.do(f"br label %{done}\n{done}:")

    @contextmanager
    def loop(self, start: str, stop: str, unrolled: bool = False) -> Iterator[str]:
        counter, head, done = self.allocate("i64"), self.label(), self.label()
        self.do(f"store i64 {start}, ptr {counter}")
        is_entered = start.isdigit() and stop.isdigit() and int(start) < int(stop)
        entry = (
            nullcontext() if is_entered else self.when(self.emit(f"icmp slt i64 {start}, {stop}"))
        )
        with entry, self._scope(is_loop=True):
            self.do(f"br label %{head}\n{head}:")
            yield (index := self.emit(f"load i64, ptr {counter}"))
            following = self.emit(f"add nsw i64 {index}, 1")
            self.do(f"store i64 {following}, ptr {counter}")
            more = self.emit(f"icmp ne i64 {following}, {stop}")
            hint = f", !llvm.loop {UNROLLED}" * unrolled
            self.do(f"br i1 {more}, label %{head}, label %{done}{hint}\n{done}:")

    @contextmanager
    def _scope(self, is_loop: bool) -> Iterator[None]:
        self._scopes.append(_Scope(is_loop))
        yield
        inner = self._scopes.pop()
        self._scopes[-1].lines += inner.lines
        for key in inner.keys:
            del self._known[key]

    def _define(self, text: str, depth: int) -> str:
        name = f"%{self.label()}"
        self._scopes[depth].lines.append(f"  {name} = {text}")
        self._depths[name] = depth
        return name
