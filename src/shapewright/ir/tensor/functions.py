"""Functions that make tensors, or combine several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from shapewright.dims import Size
from shapewright.ir import build
from shapewright.ir.errors import type_error
from shapewright.ir.nodes import PRODUCT_BLOCK, DType, Op
from shapewright.ir.tensor.core import (
    Operand,
    Tensor,
    elementwise,
    leading_dtype,
    negated,
    reversed_order,
)
from shapewright.ir.tensor.habits import familiar
from shapewright.ir.tensor.movement import node_of

Emitted = TypeVar("Emitted")
ScanBody = Callable[[list[Tensor], list[Tensor], Tensor], tuple[Sequence[Tensor], Emitted]]


def placeholder(name: str, shape: Sequence[Size], dtype: DType = DType.F32) -> Tensor:
    """An input of the graph."""
    return Tensor(build.input(name, dtype, shape))


def arange(length: Size, dtype: DType = DType.I64) -> Tensor:
    """0, 1, ..., length - 1."""
    return Tensor(build.iota(length)).cast(dtype)


def where(condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
    """`chosen` where `condition` holds, else `otherwise`."""
    return elementwise(Op.WHERE, condition, chosen, otherwise)


def maximum(a: Operand, b: Operand) -> Tensor:
    """The greater of each pair. NaN wins."""
    return elementwise(Op.MAX, a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    """The lesser of each pair. NaN wins."""
    dtype = leading_dtype((a, b))
    a, b = negated(a, dtype), negated(b, dtype)
    if dtype.is_integer:  # As `reversed_order`, but a number stays one, for proofs of ranges.
        a, b = a - 1, b - 1
    return reversed_order(maximum(a, b))


@familiar
def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join along an existing axis."""
    if not parts:
        raise type_error("there is nothing to join")
    nodes = list(map(node_of, parts))
    axis = parts[0].axis(axis)
    return parts[0] if len(parts) == 1 else Tensor(build.concat(nodes, axis))


@familiar
def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join along a new axis."""
    nodes = list(map(node_of, parts))
    if axis == 0:
        return Tensor(build.stack(nodes))
    return concat([Tensor(node).unsqueeze(axis) for node in nodes], axis)


def contract(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    """`(a * b).sum(axes)` for operands of one rank, with the sum directly over the product."""
    folded = [a.axis(axis) for axis in axes]
    order = [*folded, *(axis for axis in range(a.rank) if axis not in folded)]
    product = a.permute(order) * b.permute(order)
    if not folded:
        return product
    return Tensor(build.reduce(product.node, Op.ADD, len(folded), PRODUCT_BLOCK))


@overload
def scan(
    body: ScanBody[Tensor],
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor] = (),
    length: Size | None = None,
) -> Tensor: ...


@overload
def scan(
    body: ScanBody[Sequence[Tensor]],
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor] = (),
    length: Size | None = None,
) -> list[Tensor]: ...


def scan(
    body: ScanBody[Any],
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor] = (),
    length: Size | None = None,
) -> Tensor | list[Tensor]:
    """Run `body(carries, items, position) -> (new carries, emitted)` and stack what it emits.

    `items` are the `sequences` at `position` on axis 0. `length` defaults to the first one's.
    If `emitted` is a list of tensors, the result is a list of their stacks.
    """
    stacked: Tensor | list[Tensor] = scan_with_carries(body, carries, sequences, length)[1]
    return stacked


def scan_with_carries(
    body: ScanBody[Any],
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor] = (),
    length: Size | None = None,
) -> tuple[list[Tensor], Any]:
    """The carries after the last step, and what `scan` gives."""
    shapes = [node_of(sequence).shape for sequence in sequences]
    if not all(shapes):
        raise type_error("a scan can't run along a scalar")
    if length is None:
        if not shapes:
            raise type_error("a scan needs a sequence or a length")
        length = shapes[0][0]
    position = Tensor(build.step(length))
    states = [build.carry(node_of(initial), position.node) for initial in carries]
    items = [sequence[position] for sequence in sequences]
    match body([Tensor(state) for state in states], items, position):
        case [*following], emitted:
            pass
        case other:
            raise type_error(f"a step must return ([carries], emitted), not {other!r:.80}")
    if len(following) != len(states):
        raise type_error(f"a scan with {len(states)} carries got {len(following)} new ones")
    updates = zip(states, map(node_of, following), strict=True)
    tensors = emitted if isinstance(emitted, Sequence) else [emitted]
    if not all(isinstance(each, Tensor) for each in tensors):
        raise type_error(f"a step emits a tensor or a list of them, not {emitted!r:.80}")
    values = [each.node for each in tensors]
    results = list(map(Tensor, build.results(build.scan(position.node, values, updates))))
    stacks, lasts = results[: len(values)], results[len(values) :]
    return lasts, stacks[0] if isinstance(emitted, Tensor) else stacks
