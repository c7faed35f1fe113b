"""Widens a packed panel of bfloat16 two vectors at a time.

A vector of words holds two of halves: a shift gives the even columns, and a mask the odd ones. That
is half the instructions of widening each alone, and they compete with the multiply-adds. The sums
keep that order of columns until they are finished.
"""

from __future__ import annotations

from collections.abc import Sequence

from shapewright.compiler.kernels.kernel import Kernel
from shapewright.compiler.loops.builder import Builder
from shapewright.compiler.loops.statements import Array, Code, Value
from shapewright.dims import Size
from shapewright.ir.nodes import DType

_HALF_BITS = 16


def has_pairs(kernel: Kernel) -> bool:
    assert kernel.factors and kernel.strips
    dtypes = kernel.factors[1].dtype, kernel.value_dtype
    return kernel.strips.packed and dtypes == (DType.BF16, DType.F32)


def load_pair(builder: Builder, array: Array, offset: Size, lanes: int) -> list[Value]:
    """The even and the odd ones of `2 * lanes` adjacent elements."""
    words = builder.load_word(array, offset, lanes)
    even = builder.apply(Code.SHL, words, _HALF_BITS)
    odd = builder.apply(Code.AND, words, -1 << _HALF_BITS)
    return [builder.convert(each, DType.F32, Code.BITCAST) for each in (even, odd)]


def in_order(builder: Builder, sums: Sequence[Value]) -> list[Value]:
    """A row's vectors with their columns in order. One that has no partner already is."""
    lanes, paired = sums[0].lanes, len(sums) // 2 * 2
    woven = [n // 2 + n % 2 * lanes for n in range(2 * lanes)]
    return [
        builder.shuffle(sums[first : first + 2], places)
        for first in range(0, paired, 2)
        for places in (woven[:lanes], woven[lanes:])
    ] + [*sums[paired:]]
