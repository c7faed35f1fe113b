"""A dot product of bytes in LLVM: the instruction, or where the machine lacks it, its meaning."""

from __future__ import annotations

from collections.abc import Callable, Set

from shapewright.runtime.dot_products import PAIR_LIMIT, WORD_BYTES, DotProduct


def emit_dot_product(
    emit: Callable[[str], str],
    instruction: DotProduct,
    features: Set[str],
    total: str,
    left: str,
    right: str,
) -> str:
    """`emit` adds an instruction and gives its name, as this does."""
    if features.isdisjoint(instruction.features):
        return _plain(emit, instruction, total, left, right)
    names: list[str] = []
    for text in instruction.llvm:
        names.append(emit(text.format(*names, total=total, left=left, right=right)))
    return names[-1]


def _plain(
    emit: Callable[[str], str], instruction: DotProduct, total: str, left: str, right: str
) -> str:
    kind = f"<{instruction.lanes} x i32>"

    def byte(word: str, number: int, is_signed: bool) -> str:
        top = emit(f"shl {kind} {word}, splat (i32 {24 - 8 * number})")
        return emit(f"{'ashr' if is_signed else 'lshr'} {kind} {top}, splat (i32 24)")

    def product(number: int) -> str:
        factors = byte(left, number, instruction.is_left_signed), byte(right, number, True)
        return emit(f"mul {kind} {', '.join(factors)}")

    for first in range(0, WORD_BYTES, 2):
        pair = emit(f"add {kind} {product(first)}, {product(first + 1)}")
        for name, end in (("smin", PAIR_LIMIT), ("smax", ~PAIR_LIMIT)) * instruction.saturates:
            function = f"@llvm.{name}.v{instruction.lanes}i32"
            pair = emit(f"call {kind} {function}({kind} {pair}, {kind} splat (i32 {end}))")
        total = emit(f"add {kind} {total}, {pair}")
    return total
