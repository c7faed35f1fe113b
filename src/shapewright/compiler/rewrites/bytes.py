"""Stores integers that fit a byte as bytes, and gives their products to the target's dot products.

The tensor IR states a quantised product in int32. What makes it quantised is the range of each
operand, which is proved here. So it does not matter who wrote the product, and an instruction that
saturates is used only where it cannot.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from shapewright import dims
from shapewright.compiler.kernels.axes import split_axes
from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Constant,
    Element,
    Formula,
    Rewriter,
    Role,
    apply,
    select,
)
from shapewright.compiler.kernels.kernel import (
    Dot,
    Field,
    Kernel,
    KernelProgram,
    Nest,
    axis,
    codes_in_group,
    extent,
    kernels_in,
    position_on,
    usual,
)
from shapewright.compiler.kernels.ranges import Range, range_of
from shapewright.compiler.layout.tiling import exclusive_axes, is_constant
from shapewright.compiler.options import Options
from shapewright.dims import Symbol
from shapewright.ir.nodes import DType, Op
from shapewright.runtime.dot_products import PAIR_LIMIT, WORD_BYTES

_SIGNED, _UNSIGNED = Range(-128, 127), Range(0, 255)
# Seven bits would save too little to repay their unpacking.
_NARROW_BITS = 4, 5, 6


def use_dot_products(program: KernelProgram, options: Options) -> KernelProgram:
    kernels = list(kernels_in(program.items))
    if not options.target.dot_products or not any(map(_is_integer_product, kernels)):
        return program
    by_hand = {*kernels_in(item for item in program.items if isinstance(item, Nest))}
    rewriter = _Rewriter(_byte_ranges(kernels), options)
    plans = {k: plan for k in kernels if k not in by_hand and (plan := rewriter.plan(k))}
    if not plans:
        return program
    # Any other contraction reads its factors as they are.
    rewriter.narrow({f.buffer for k in kernels if k not in plans for f in k.factors or ()})
    return program.map(lambda k: plans[k]() if k in plans else [rewriter.in_bytes(k)])


def _is_integer_product(kernel: Kernel) -> bool:
    return bool(kernel.factors) and kernel.value_dtype is DType.I32


def _byte_ranges(kernels: Sequence[Kernel]) -> dict[Buffer, Range]:
    """The buffers of int32 that a byte could hold. Each range has the zero of a halo."""
    writers = Counter(kernel.target.buffer for kernel in kernels)
    ranges: dict[Buffer, Range] = {}
    for kernel in kernels:
        buffer = kernel.target.buffer
        is_own = buffer.role.has_free_layout and writers[buffer] == 1
        if is_own and buffer.dtype is DType.I32 and buffer.shape:
            found = Range.of((0, *range_of(kernel, ranges)))
            if _SIGNED.holds(found) or _UNSIGNED.holds(found):
                ranges[buffer] = found
    return ranges


class _Rewriter:
    def __init__(self, ranges: Mapping[Buffer, Range], options: Options) -> None:
        self._ranges, self._options = ranges, options
        self._innermost: dict[Buffer, int] = {}
        self._narrow: dict[Buffer, Buffer] = {}

    def plan(self, kernel: Kernel) -> functools.partial[list[Kernel]] | None:
        """What will make the kernel's dot products, once all buffers have been narrowed."""
        if not _is_integer_product(kernel) or kernel.bindings:
            return None
        kernel = split_axes(kernel, depth_only=True)
        assert kernel.factors
        if kernel.target.buffer.role.is_constant or any(
            each.buffer not in self._ranges for each in kernel.factors
        ):
            return None
        for rows, panel in itertools.permutations(
            sorted(kernel.factors, key=lambda each: is_constant(kernel, each))
        ):
            columns = exclusive_axes(kernel, panel, rows)
            is_placed = all(s.last is None for s in panel.symbols - {*_all_axes(kernel)})
            if not columns or not is_placed:
                continue
            for along, dimension in _word_axes(kernel, rows):
                codes = self._ranges[panel.buffer]
                bits = _bits_for(codes, along, {*kernel.reduction_axes} <= rows.symbols)
                dot = self._dot(self._ranges[rows.buffer], codes, bits)
                if dot and self._innermost.setdefault(rows.buffer, dimension) == dimension:
                    return functools.partial(self._in_words, kernel, rows, panel, along, dot)
        return None

    def narrow(self, wide: set[Buffer]) -> None:
        for buffer in self._ranges:
            if buffer not in wide or buffer in self._innermost:
                innermost = self._innermost.get(buffer)
                self._narrow[buffer] = replace(buffer, dtype=DType.I8, innermost=innermost)

    def in_bytes(self, kernel: Kernel) -> Kernel:
        """The kernel, widening the narrowed buffers that it reads and narrowing what it stores."""
        if self._narrow.keys().isdisjoint(kernel.buffers):
            return kernel
        target = kernel.target
        kernel = kernel.with_elements(lambda each: each if each is target else self._widened(each))
        if target.buffer not in self._narrow:
            return kernel
        stored = Element(self._narrow[target.buffer], target.index)
        return replace(kernel, target=stored, value=Apply(Op.CAST, (kernel.value,), DType.I8))

    def _widened(self, element: Element) -> Formula:
        if element.buffer not in self._narrow:
            return element
        value = Apply(Op.CAST, (Element(self._narrow[element.buffer], element.index),), DType.I32)
        is_signed = _SIGNED.holds(self._ranges[element.buffer])
        return value if is_signed else apply(Op.MOD, value, Constant(256, DType.I32))

    def _dot(self, rows: Range, panel: Range, bits: int) -> Dot | None:
        """The quickest instruction that is exact for these ranges."""
        offers = []
        for instruction in self._options.target.dot_products:
            left = _SIGNED if instruction.is_left_signed else _UNSIGNED
            for is_swapped in (False, True):
                kinds = (_SIGNED, left) if is_swapped else (left, _SIGNED)
                given = [_flipped(*each) for each in zip((rows, panel), kinds, strict=True)]
                largest = [max(map(abs, each)) for each in given]
                if not instruction.saturates or 2 * largest[0] * largest[1] <= PAIR_LIMIT:
                    flips = given[0] != rows, given[1] != panel
                    offers.append(Dot(instruction, bits, is_swapped, *flips))
        flip = self._options.tuning.flipped_bytes
        return min(
            offers,
            key=lambda dot: dot.instruction.slots * flip ** (dot.flips_rows + dot.flips_panel),
            default=None,
        )

    def _in_words(
        self, kernel: Kernel, rows: Element, panel: Element, along: Symbol, dot: Dot
    ) -> list[Kernel]:
        """A kernel that puts the panel into words, and the product with that."""
        assert kernel.reduction
        step = axis(along.name, extent(along) // dot.group)
        first = position_on(step) * dot.group

        counter = axis("word", dot.words)
        codes = [
            self._widened(_element(Rewriter({along: first + number})(panel)))
            for number in range(dot.group)
        ]

        def stepped(axes: Sequence[Symbol]) -> tuple[Symbol, ...]:
            steps = (step if each == along else each for each in axes)
            return (*steps, *[counter] * (dot.words > 1))

        axes = stepped([each for each in _all_axes(kernel) if each in panel.symbols])
        role = Role.CONSTANT if is_constant(kernel, panel) else Role.SCRATCH
        words = Element(
            Buffer(role, DType.I32, tuple(map(extent, axes))), tuple(map(position_on, axes))
        )
        cases = [functools.partial(_word, codes, dot, number) for number in range(dot.words)]
        word = select(position_on(counter), range(dot.words), cases)
        filling = Kernel(tuple(a for a in axes if a.last != 0), words, word, line=kernel.line)

        index = _element(Rewriter({along: first})(rows)).index
        term = apply(Op.MUL, Element(self._narrow[rows.buffer], index), words)
        depth = stepped(kernel.reduction_axes)
        reduction = replace(kernel.reduction, axes=depth, term=term, dot=dot)
        return [filling, self.in_bytes(replace(kernel, reduction=reduction))]


def _bits_for(codes: Range, along: Symbol, rows_span_depth: bool) -> int:
    """A step's words are told from the rest of the depth by the rows not depending on them."""
    for bits in _NARROW_BITS[: None if rows_span_depth else 1]:
        if Range(0, 2**bits - 1).holds(codes) and extent(along) % codes_in_group(bits) == 0:
            return bits
    return 8


def _word(codes: Sequence[Formula], dot: Dot, number: int) -> Formula:
    """One of the words that hold a group of codes."""

    def placed(code: Formula, byte: int, field: Field) -> Formula:
        high = apply(Op.DIV, code, Constant(2**field.in_code, DType.I32)) if field.in_code else code
        kept = apply(Op.MOD, high, Constant(2**field.bits, DType.I32))
        return apply(Op.SHL, kept, Constant(8 * byte + field.in_byte, DType.I32))

    pieces = (
        placed(code, n % WORD_BYTES, field)
        for n, code in enumerate(codes)
        for field in dot.fields(n // WORD_BYTES)
        if field.word == number
    )
    return functools.reduce(functools.partial(apply, Op.XOR), pieces)


def _all_axes(kernel: Kernel) -> tuple[Symbol, ...]:
    return kernel.axes + kernel.reduction_axes


def _element(formula: Formula) -> Element:
    assert isinstance(formula, Element)
    return formula


def _word_axes(kernel: Kernel, rows: Element) -> Iterator[tuple[Symbol, int]]:
    """Each axis of the depth that can step through adjacent bytes, with its dimension."""
    for along in sorted(kernel.reduction_axes, key=usual, reverse=True):
        places = [n for n, size in enumerate(rows.index) if along in dims.symbols_of(size)]
        if (
            extent(along) % WORD_BYTES == 0
            and len(places) == 1
            and dims.coefficient(rows.index[places[0]], along) == 1
        ):
            yield along, places[0]


def _flipped(values: Range, kind: Range) -> Range:
    """The values that an instruction sees. Flipping a byte's top bit moves it by 128."""
    shift = 0 if kind.holds(values) else 128 if kind == _UNSIGNED else -128
    return Range(values.low + shift, values.high + shift)
