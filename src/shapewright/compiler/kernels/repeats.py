"""Layers repeat, so a pass rewrites each form of kernel once and copies the result to the others.

Kernels have one form if they differ only in which buffers they use. Each copy keeps the form of
its original, so later passes need not find it again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar, cast

from shapewright.compiler.kernels.formulas import Buffer
from shapewright.compiler.kernels.kernel import Item, Kernel, kernels_in
from shapewright.compiler.kernels.layouts import Layouts

Made = TypeVar("Made", bound=Item)


def pattern_of(kernels: Sequence[Kernel]) -> tuple[Hashable, list[Buffer]]:
    """The kernels' forms and how they are connected; and their buffers, in order of mention."""
    numbers: dict[Buffer, int] = {}
    wiring = tuple(numbers.setdefault(b, len(numbers)) for each in kernels for b in each.buffers)
    return (wiring, *(kernel.form for kernel in kernels)), list(numbers)


class _Original(NamedTuple, Generic[Made]):
    buffers: Sequence[Buffer]
    lines: Sequence[int | None]
    items: Sequence[Made]
    layouts: Layouts  # those that the rewrite left for all these buffers


class Rewrites(Generic[Made]):
    """What one pass has made of each pattern. A rewrite may read, and add to, `layouts`."""

    def __init__(self, layouts: Layouts | None = None) -> None:
        self._layouts = {} if layouts is None else layouts
        self._originals: dict[Hashable, _Original[Made]] = {}

    def of(
        self,
        kernels: Sequence[Kernel],
        rewrite: Callable[[], Iterable[Made]],
        context: Hashable = (),
    ) -> Sequence[Made]:
        """`context` is all that `rewrite` depends on, beside the kernels and their layouts."""
        pattern, buffers = pattern_of(kernels)
        lines = [kernel.line for kernel in kernels]
        key = pattern, context, *map(self._layouts.get, buffers), *map(lines.index, lines)
        if original := self._originals.get(key):
            return self._copy(original, buffers, lines)
        items = list(rewrite())
        used = dict.fromkeys([*buffers, *(b for k in kernels_in(items) for b in k.buffers)])
        placed = {buffer: self._layouts[buffer] for buffer in used if buffer in self._layouts}
        self._originals[key] = _Original(buffers, lines, items, placed)
        return items

    def _copy(
        self,
        original: _Original[Made],
        buffers: Sequence[Buffer],
        lines: Sequence[int | None],
    ) -> Sequence[Made]:
        moved = dict(zip(original.buffers, buffers, strict=True))
        for kernel in kernels_in(original.items):
            moved |= {b: replace(b) for b in kernel.buffers if b not in moved}
        self._layouts |= {moved[buffer]: layout for buffer, layout in original.layouts.items()}
        new_lines = dict(zip(original.lines, lines, strict=True))
        return [cast(Made, _moved(item, moved, new_lines)) for item in original.items]


def _moved(
    item: Item, buffers: Mapping[Buffer, Buffer], lines: Mapping[int | None, int | None]
) -> Item:
    if isinstance(item, Kernel):
        return item.with_buffers(buffers, lines.get(item.line))
    return replace(item, body=tuple(_moved(each, buffers, lines) for each in item.body))
