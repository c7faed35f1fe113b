"""Looks ahead from a result to the layouts that it will meet, so that it need not be turned."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from shapewright import dims
from shapewright.compiler.kernels.formulas import Buffer, Element
from shapewright.compiler.kernels.kernel import Kernel
from shapewright.compiler.kernels.layouts import Layouts

_MAX_STEPS = 3
_SHORT_RUN = 16


class LayoutHints:
    def __init__(self, kernels: Iterable[Kernel], layouts: Layouts) -> None:
        self._layouts = layouts
        self._readers: dict[Buffer, list[tuple[Kernel, Element]]] = defaultdict(list)
        for kernel in (each for each in kernels if not each.factors):
            for buffer, read in {read.buffer: read for read in kernel.reads}.items():
                self._readers[buffer].append((kernel, read))

    def innermost(self, buffer: Buffer, steps: int = _MAX_STEPS) -> int | None:
        """The dimension that is innermost, or had best be; None if any will do."""
        if buffer.innermost is not None:
            return buffer.innermost
        if buffer in self._layouts or not buffer.role.has_free_layout:
            order = (
                self._layouts[buffer].order if buffer in self._layouts else range(len(buffer.shape))
            )
            return next((d for d in reversed(order) if buffer.shape[d] != 1), None)
        for kernel, read in self._readers[buffer] if steps else ():
            for other in {each.buffer: each for each in (*kernel.reads, kernel.target)}.values():
                is_peer = other.buffer is not buffer and 4 * _elements(other) >= _elements(read)
                if is_peer and not other.buffer.role.is_constant and not _has_short_runs(other):
                    theirs = self.innermost(other.buffer, (steps - 1) * (other is kernel.target))
                    axes = frozenset() if theirs is None else dims.symbols_of(other.index[theirs])
                    for dimension, index in enumerate(read.index):
                        if axes & dims.symbols_of(index):
                            return dimension
        return None


def _has_short_runs(element: Element) -> bool:
    """So few bytes are better scattered than computed in vectors that are mostly empty."""
    buffer = element.buffer
    return buffer.innermost is not None and dims.at_most(
        buffer.shape[buffer.innermost] + 1, _SHORT_RUN
    )


def _elements(element: Element) -> int:
    return dims.typical(dims.product(element.buffer.shape))
