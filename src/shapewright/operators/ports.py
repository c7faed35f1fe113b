"""Ports, and the notation that declares them: `x[B, ..., D], ids[B, T]:int64 -> out[B, 2*D]`."""

from __future__ import annotations

import re
from typing import NamedTuple

from shapewright.diagnostics import ShapewrightError

COMPUTE_DTYPES = ("float32", "float16", "bfloat16")
DATA_DTYPES = ("int64", "int32", "bool")
DTYPES = (*COMPUTE_DTYPES, "float64", *DATA_DTYPES)
RANKS = range(1, 9)

_PORT = re.compile(r"\s*([a-z][a-z0-9_]*)([*?]?)\s*(?:\[([^\]]*)\])?\s*(?::\s*(\w+))?\s*(?:,|$)")
_AXIS = re.compile(r"(?:([1-9][0-9]*)\s*\*\s*)?([A-Za-z]\w*)|([1-9][0-9]*)", re.ASCII)


class Axis(NamedTuple):
    """One extent in a pattern: `factor` times the size called `name`, or just `factor`."""

    name: str | None
    factor: int = 1

    def __str__(self) -> str:
        if self.name is None:
            return str(self.factor)
        return self.name if self.factor == 1 else f"{self.factor}*{self.name}"


class Pattern(NamedTuple):
    """The axes before and after `...`. Without one, `tail` is None and the rank is fixed."""

    head: tuple[Axis, ...]
    tail: tuple[Axis, ...] | None

    @property
    def entries(self) -> list[str]:
        rest = () if self.tail is None else ("...", *self.tail)
        return [str(axis) for axis in (*self.head, *rest)]

    def allows(self, rank: int) -> bool:
        named = len(self.head) + len(self.tail or ())
        return rank == named if self.tail is None else rank >= named

    def __str__(self) -> str:
        return f"[{', '.join(self.entries)}]"


class Port(NamedTuple):
    """An input or output. `dtype` is `compute` (the plan's), `any`, or the name of a dtype.
    An output's may also be the name of the input whose dtype it has.

    A variadic port (`x*`) stands for `x0`, `x1` and so on. An optional one (`mask?`) may be absent.
    """

    name: str
    pattern: Pattern | None = None
    dtype: str = "compute"
    variadic: bool = False
    optional: bool = False


def parse_ports(text: str) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    """The inputs and the outputs that `text` declares."""
    sides = text.split("->") if isinstance(text, str) else []
    if len(sides) != 2:
        raise _malformed(text, "it needs one -> between the inputs and the outputs")
    inputs, outputs = (_parse_side(side.strip(), text) for side in sides)
    names = [port.name for port in (*inputs, *outputs)]
    if not inputs or not outputs:
        raise _malformed(text, "it needs at least one input and one output")
    if len(set(names)) < len(names):
        raise _malformed(text, "two ports have one name")
    if any(port.variadic for side in (inputs, outputs) if len(side) > 1 for port in side):
        raise _malformed(text, "a variadic port must be alone on its side")
    for side, others in (inputs, ()), (outputs, names[: len(inputs)]):
        for port in side:
            if port.dtype not in ("compute", "any", *DTYPES, *others):
                raise _malformed(text, f"{port.dtype} is not a dtype")
    return inputs, outputs


def _parse_side(side: str, text: str) -> tuple[Port, ...]:
    ports, position = [], 0
    while position < len(side):
        found = _PORT.match(side, position)
        if not found:
            raise _malformed(text, f"{side[position:].strip()!r} is not a port")
        name, mark, axes, dtype = found.groups()
        pattern = None if axes is None else _parse_pattern(axes, text)
        ports.append(Port(name, pattern, dtype or "compute", mark == "*", mark == "?"))
        position = found.end()
    return tuple(ports)


def _parse_pattern(axes: str, text: str) -> Pattern:
    parts: list[list[Axis]] = [[]]
    for entry in map(str.strip, axes.split(",")):
        if entry == "..." and len(parts) == 1 and parts[0]:
            parts.append([])
        elif found := _AXIS.fullmatch(entry):
            parts[-1].append(Axis(found[2], int(found[1] or found[3] or 1)))
        else:
            raise _malformed(text, f"{entry!r} cannot stand there")
    count = sum(map(len, parts))
    if count > RANKS[-1]:
        raise _malformed(text, f"ranks are {RANKS[0]} to {RANKS[-1]}")
    return Pattern(tuple(parts[0]), tuple(parts[1]) if len(parts) > 1 else None)


def _malformed(text: object, why: str) -> ShapewrightError:
    return ShapewrightError("E_REGISTRY", f"the shape {text!r} is malformed: {why}")
