"""Makes a branch of a step in which one scalar chooses between whole results.

In the IR both sides of a `where` are computed. Here the step is written once for each value of the
condition, and each copy keeps only what its results need. No result changes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Constant,
    Element,
    Formula,
    Role,
    Total,
    apply,
    parts,
)
from shapewright.compiler.kernels.kernel import Item, Kernel, Nest, axis, kernels_in
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.compiler.layout.strides import arrange
from shapewright.ir.nodes import DType, Op


def has_condition(item: Item) -> bool:
    return any(_conditions(list(kernels_in([item]))))


def branched(body: tuple[Item, ...], own: Set[Buffer], layouts: Layouts) -> tuple[Item, ...]:
    """`own` is what nothing reads after the step."""
    kernels = [item for item in body if isinstance(item, Kernel)]
    condition = next(_conditions(kernels), None)
    if condition is None or len(kernels) != len(body):
        return body
    first = _needed_for({condition.buffer}, kernels)
    if not all(kernel.target.buffer in own for kernel in first):
        return body
    rest = [kernel for kernel in kernels if kernel not in first]
    results = {kernel.target.buffer for kernel in rest} - own
    items: list[Item] = [*first]
    branches = []
    for holds in (True, False):
        count = Element(Buffer(Role.LOCAL, DType.I64, ()), ())
        layouts[count.buffer] = arrange(count.buffer)
        sides = (Constant(int(each), DType.I64) for each in (holds, not holds))
        chosen = (_given(kernel, condition, holds) for kernel in rest)
        if kept := _needed_for(results, [each for each in chosen if not _changes_nothing(each)]):
            items.append(Kernel((), count, apply(Op.WHERE, condition, *sides)))
            inside = branched(tuple(kept), own, layouts)
            branches.append(Nest(axis(f"if{len(rest)}", 1), count, None, inside))
    return (*items, *branches)


def _conditions(kernels: Sequence[Kernel]) -> Iterator[Element]:
    """The scalars that choose whether a contraction's result is used."""
    for kernel in kernels:
        match kernel.value:
            case Apply(Op.WHERE, (Element() as condition, _, _)) if kernel.factors:
                if condition.symbols.isdisjoint([*kernel.axes, *dict(kernel.bindings)]):
                    yield condition


def _given(kernel: Kernel, condition: Element, holds: bool) -> Kernel:
    """The kernel as it is where the condition has this value."""
    value: Formula = kernel.value
    match value:
        case Apply(Op.WHERE, (Element(buffer, index), chosen, otherwise)):
            if (buffer, index) == (condition.buffer, condition.index):
                value = chosen if holds else otherwise
    if value is kernel.value or any(isinstance(each, Total) for each in parts([value])):
        return replace(kernel, value=value)
    return replace(kernel, value=value, reduction=None, strips=None, lanes=None)


def _changes_nothing(kernel: Kernel) -> bool:
    value, place = kernel.value, (kernel.target.buffer, kernel.target.index)
    return isinstance(value, Element) and (value.buffer, value.index) == place


def _needed_for(buffers: Set[Buffer], kernels: Sequence[Kernel]) -> list[Kernel]:
    wanted, kept = set(buffers), []
    for kernel in reversed(kernels):
        if kernel.target.buffer in wanted:
            wanted.update(kernel.buffers)
            kept.append(kernel)
    return kept[::-1]
