"""Prints loop IR for people to read."""

from __future__ import annotations

from collections.abc import Iterator

from shapewright.compiler.loops.statements import (
    Assign,
    Bind,
    Block,
    Code,
    Loop,
    Prefetch,
    Routine,
    Store,
    Value,
    Variable,
    Within,
    last_of,
)
from shapewright.dims import Symbol


def format_routine(name: str, routine: Routine) -> str:
    arguments = ", ".join(f"{a.name}: {a.dtype.value}[{a.size}]" for a in routine.arguments)
    lines = [f"routine {name}({arguments}) for task in 0..{routine.task.last}:"]
    lines += [f"  private {a.name}: {a.dtype.value}[{a.size}]" for a in routine.private]
    return "\n".join([*lines, *_Printer().block(routine.body, "  ")])


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Value | Variable, int] = {}

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for instruction in block:
            match instruction:
                case Value(code=Code.CONST | Code.READ):
                    pass
                case Value(dtype=dtype, lanes=lanes):
                    kind = dtype.value + (f"x{lanes}" if lanes > 1 else "")
                    formula = self._formula(instruction)
                    yield f"{indent}{self._name(instruction)}: {kind} = {formula}"
                case Store(array, offset, value):
                    yield f"{indent}{array.name}[{offset}] = {self._name(value)}"
                case Assign(variable, value):
                    yield f"{indent}{self._name(variable)} = {self._name(value)}"
                case Prefetch(array, offset, level):
                    yield f"{indent}prefetch {array.name}[{offset}] to L{level}"
                case Bind(Symbol(name, low, _, high), value):
                    yield f"{indent}{name} = clamp({self._name(value)}, {low}, {high})"
                case Loop(Symbol(name, low, _, high), start, stop, body):
                    part = (
                        ""
                        if (start, stop) == (low, last_of(instruction.symbol) + 1)
                        else f" from {start} below {stop}"
                    )
                    yield f"{indent}for {name} in {low}..{high}{part}:"
                    yield from self.block(body, indent + "  ")
                case Within(Symbol(name, low, _, high), value, body):
                    yield f"{indent}if {name} := {value} in {low}..{high}:"
                    yield from self.block(body, indent + "  ")

    def _formula(self, value: Value) -> str:
        if value.code is Code.LOAD:
            return f"{value.attribute[0].name}[{value.attribute[1]}]"
        if value.code is Code.INDEX:
            return str(value.attribute)
        if value.code is Code.SHUFFLE and value.operands[0].lanes == 1:
            return f"broadcast {self._name(value.operands[0])}"
        places = [str(list(value.attribute))] if value.code is Code.SHUFFLE else []
        name = value.attribute.name if value.code is Code.DOT else value.code.value
        return " ".join([name, *map(self._name, value.operands), *places])

    def _name(self, item: Value | Variable) -> str:
        if isinstance(item, Value) and item.code is Code.CONST:
            return str(item.attribute[0] if len(set(item.attribute)) == 1 else list(item.attribute))
        if isinstance(item, Value) and item.code is Code.READ:
            return self._name(item.attribute)
        number = self._numbers.setdefault(item, len(self._numbers))
        return f"{'r' if isinstance(item, Variable) else 'v'}{number}"
