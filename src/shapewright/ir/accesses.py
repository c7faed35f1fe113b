"""Where a load, store or mma touches its storage."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import cast

from shapewright.ir.build.memory import TILE
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.limits import MAX_NESTING
from shapewright.ir.nodes import Node, Op, post_order


@dataclass(frozen=True, slots=True)
class Access:
    """`length` elements of one version of memory, from the sum of `offsets` on.

    A tile of an mma has a `stride`, and touches only the first 16 of every `stride` elements.
    """

    version: Node
    offsets: tuple[Node, ...]
    length: int
    stride: int | None = None

    @property
    def storage(self) -> Node:
        """The buffer or alloc."""
        return self.version.storage

    def terms(self) -> Counter[Node]:
        """The offsets split at every add, with how often each part occurs."""
        counts = Counter(self.offsets)
        sums = post_order(self.offsets, lambda node: node.operands if node.op is Op.ADD else ())
        for node in reversed(sums):
            if node.op is Op.ADD:
                times = counts.pop(node)
                for operand in node.operands:
                    counts[operand] += times
        return counts


def access(memory: Node, stride: int | None = None) -> Access:
    """What a memory operand stands for: all of it, or the tile that starts there."""
    length = (TILE - 1) * stride + TILE if stride else length_of(memory)
    offsets: list[Node] = []
    while memory.op is Op.VIEW:
        if len(offsets) == MAX_NESTING:
            raise InvalidProgramError("E_RESOURCE", f"views nest over {MAX_NESTING} deep", memory)
        memory, offset = memory.operands
        offsets.append(offset)
    return Access(memory, tuple(offsets), length, stride)


def accesses(statement: Node) -> tuple[Access, ...]:
    """Every access of a load, store or mma. What a store or mma writes comes first."""
    if statement.op is not Op.MMA:
        return (access(statement.operands[0]),)
    strides = (statement.attrs[name] for name in ("ldc", "lda", "ldb"))
    return tuple(map(access, statement.operands, strides))


def length_of(memory: Node) -> int:
    """The number of elements of a memory node, which is never symbolic."""
    return cast(int, memory.shape[0]) if memory.shape else 1


def values_needed(statement: Node) -> list[Node]:
    """The values that a load, store or mma uses: its offsets, and what a store writes."""
    offsets = [offset for each in accesses(statement) for offset in each.offsets]
    return [*offsets, statement.operands[1]] if statement.op is Op.STORE else offsets


def pure_operands(node: Node) -> tuple[Node, ...]:
    """The operands of a value, for walks that stop at what a program's body provides."""
    return () if node.op is Op.LOAD or node.op is Op.RANGE else node.operands
