"""Finds the windows that never look ahead, along which no rewrite may mix neighbours.

A window is causal if its last tap, for output `t`, reads input `t` or an earlier one. Padding may
have been copied in front of the input many kernels before, so each buffer's delay is followed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from shapewright import dims
from shapewright.compiler.kernels.formulas import Buffer, Element, Role
from shapewright.compiler.kernels.kernel import Kernel
from shapewright.dims import Size, Symbol

Window: TypeAlias = tuple[Buffer, Buffer, int]
"""The buffers of a contraction's image and filters, and a dimension of the image."""

_LONG = 1 << 16  # Free sizes are taken as this, so that the last position lies past any padding.


def causal_windows(kernels: Iterable[Kernel]) -> set[Window]:
    """Those that are causal in every kernel: a transposed convolution has one for each phase."""
    kernels = list(kernels)
    reads: dict[Buffer, list[Element]] = defaultdict(list)
    for read in (read for kernel in kernels for read in kernel.reads):
        reads[read.buffer].append(read)
    delays: dict[tuple[Buffer, int], int] = defaultdict(int)
    verdicts: dict[Window, bool] = {}
    for kernel in (each for each in kernels if not each.target.buffer.role.is_constant):
        for read, dimension, output, stride, lead in _leads(kernel):
            lead -= delays[read.buffer, dimension]
            # Padding on both sides is a margin, and delays nothing.
            if output.expr in kernel.target.index and not _overruns(read, dimension):
                place = kernel.target.buffer, kernel.target.index.index(output.expr)
                delays[place] = max(delays[place], -lead // stride)
            if stride == 1 and read in (kernel.factors or ()):
                filters = next((each for each in kernel.factors or () if each is not read), read)
                is_causal = lead <= 0 and not (
                    _is_transposed(read, dimension, filters)
                    and _is_read_to_the_end(kernel.target, output, reads[kernel.target.buffer])
                )
                window = read.buffer, filters.buffer, dimension
                verdicts[window] = verdicts.get(window, True) and is_causal
    return {window for window, is_causal in verdicts.items() if is_causal}


def _leads(kernel: Kernel) -> Iterator[tuple[Element, int, Symbol, int, int]]:
    """Each dimension of a read that follows one axis, its stride, and how far ahead it gets."""
    for read in (each for each in kernel.reads if not each.buffer.role.is_constant):
        for dimension, index in enumerate(read.index):
            outputs = dims.symbols_of(index).intersection(kernel.axes)
            if len(outputs) == 1:
                (output,) = outputs
                if index == output.expr:
                    yield read, dimension, output, 1, 0
                    continue
                stride = _at_end(index - dims.substitute(index, {output: output.expr - 1}))
                if stride >= 1:
                    yield read, dimension, output, stride, _at_end(index - stride * output.expr)


def _is_transposed(image: Element, dimension: int, filters: Element) -> bool:
    """Whether flipped filters slide off the end, as in the gradient of an unpadded convolution."""
    index = image.index[dimension]
    steps = (dims.coefficient(at, tap) for at in filters.index for tap in dims.symbols_of(index))
    return any((step or 0) < 0 for step in steps) and _overruns(image, dimension)


def _overruns(read: Element, dimension: int) -> bool:
    return _at_end(read.index[dimension] - read.buffer.shape[dimension]) >= 0


def _is_read_to_the_end(result: Element, output: Symbol, reads: Iterable[Element]) -> bool:
    """If its overhang is cropped, a transposed convolution is a causal layer like any other."""
    if result.buffer.role is not Role.SCRATCH or output.expr not in result.index:
        return True
    at = result.index.index(output.expr)
    return any(_at_end(dims.ends(read.index[at])[1] - output.expr) >= 0 for read in reads)


def _at_end(size: Size) -> int:
    """Its value with every counter at its last."""

    def value(symbol: Symbol) -> int:
        if symbol.last is not None:
            return _at_end(symbol.last)
        return min(max(_LONG, symbol.low), symbol.high)

    return dims.value_of(size, value)
