"""Memory, the effects that write it, and loops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from shapewright.dims import Size
from shapewright.ir.build.checks import (
    as_shape,
    describe,
    prove_inside,
    require_values,
)
from shapewright.ir.build.interning import distinct, interned
from shapewright.ir.build.scalars import as_offset
from shapewright.ir.errors import type_error
from shapewright.ir.nodes import EFFECTS, MEMORY, DType, Node, Op

TILE = 16
"""The side of the square tiles that `mma` multiplies."""

LARGEST_BOUND = {
    "loop": None,
    "upcast": 32,
    "thread": None,
    "global": None,
    "local": 1024,
    "warp": 32,
    "device": 16,
}
"""Every axis. One that has a largest bound needs a literal."""


def buffer(
    length: int, dtype: DType, slot: int, data: Any = None, file: tuple[str, str] | None = None
) -> Node:
    """Memory that is both input and output. It starts as `data`, which `file` may have held."""
    if slot < 0:
        raise type_error(f"a slot can't be negative, as {slot} is")
    if data is not None and len(data) != length:
        raise type_error(f"the buffer has {length} elements, but its data has {len(data)}")
    return distinct(Op.BUFFER, (), dtype, as_shape((length,)), slot=slot, data=data, file=file)


def alloc(length: int, dtype: DType) -> Node:
    """Zeroed scratch memory."""
    return distinct(Op.ALLOC, (), dtype, as_shape((length,)))


def view(memory: Node, offset: Node | int, shape: Iterable[Size]) -> Node:
    """`shape` (a length, or nothing for a scalar) elements of `memory` from `offset` on."""
    _require_memory("a view", memory)
    offset, shape = as_offset(offset), as_shape(shape)
    if len(shape) > 1:
        raise type_error("memory is flat: a view has shape [k] or []", "reshape after the load")
    prove_inside("the offset", offset, shape[0] if shape else 1, (*memory.shape, 1)[0])
    return interned(Op.VIEW, (memory, offset), memory.dtype, shape)


def load(memory: Node) -> Node:
    """The contents of one version of memory."""
    _require_memory("load", memory)
    return interned(Op.LOAD, (memory,), memory.dtype, memory.shape)


def store(memory: Node, value: Node) -> Node:
    """The effect of writing `value`."""
    _require_memory("store", memory)
    require_values(Op.STORE, value)
    if (memory.dtype, memory.shape) != (value.dtype, value.shape):
        raise type_error(f"can't store {describe(value)} into {describe(memory)}")
    return interned(Op.STORE, (memory, value), DType.VOID, ())


def after(memory: Node, effect: Node) -> Node:
    """The version of `memory` that follows `effect`."""
    _require_memory("after", memory)
    if memory.op is Op.VIEW:
        raise type_error("after takes whole memory, not a view", "name what the view looks into")
    _require_effect("after", effect)
    return interned(Op.AFTER, (memory, effect), memory.dtype, memory.shape)


def loop_range(bound: Node | int, axis: str = "loop") -> Node:
    """The counter of a new loop."""
    bound = as_offset(bound)
    require_values(Op.RANGE, bound)
    if bound.dtype is not DType.I32 or bound.shape:
        raise type_error(f"a range's bound must be an i32 scalar, not {describe(bound)}")
    if axis not in LARGEST_BOUND:
        raise type_error(f"there is no axis {axis}", f"use one of {', '.join(LARGEST_BOUND)}")
    largest = LARGEST_BOUND[axis]
    if largest and not (bound.op is Op.CONST and 1 <= bound.attrs["value"] <= largest):
        raise type_error(f"axis={axis} needs a literal bound from 1 to {largest}")
    return distinct(Op.RANGE, (bound,), DType.I32, (), axis=axis)


def end(effects: Sequence[Node], counter: Node) -> Node:
    """The effect of running `effects` for each value of `counter`."""
    if counter.op is not Op.RANGE or not effects:
        raise type_error("end takes one or more effects, then the range that it closes")
    for effect in effects:
        _require_effect("end", effect)
    return interned(Op.END, (*effects, counter), DType.VOID, ())


def mma(c: Node, a: Node, b: Node, lda: int, ldb: int, ldc: int) -> Node:
    """The effect of adding the product of the i8 tiles at `a` and `b` to the i32 tile at `c`."""
    for name, tile, dtype, stride in (
        ("C", c, DType.I32, ldc),
        ("A", a, DType.I8, lda),
        ("B", b, DType.I8, ldb),
    ):
        _require_memory("mma", tile)
        if tile.dtype is not dtype or (tile.op is Op.VIEW and tile.shape):
            raise type_error(
                f"mma's {name} must be whole {dtype.value} memory or a scalar view of it,"
                f" not {'a view of ' if tile.op is Op.VIEW else ''}{describe(tile)}"
            )
        if stride < 1 or stride % TILE:
            raise type_error(f"{name}'s stride must be a positive multiple of {TILE}, not {stride}")
    return interned(Op.MMA, (c, a, b), DType.VOID, (), lda=lda, ldb=ldb, ldc=ldc)


def _require_memory(what: str, node: Node) -> None:
    if node.op not in MEMORY:
        raise type_error(f"{what} needs memory, not {describe(node)}")


def _require_effect(what: str, node: Node) -> None:
    if node.op not in EFFECTS:
        raise type_error(f"{what} needs an effect (store, mma or end), not {describe(node)}")
