"""Steps a bias or a mask that has a value for each pair of positions, as T5's and ALiBi's have.

Its rows are the new positions, and its columns all so far. What depends only on the row is stepped
like any other value, and what depends only on the column is cached like a key.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from shapewright.dims import Size, Symbol, symbols_of
from shapewright.generation.axes import MIXES, VIEWS, NotStepwiseError
from shapewright.ir import build
from shapewright.ir.composites import decompose
from shapewright.ir.nodes import ELEMENTWISE, Node, Op, Shape, post_order
from shapewright.ir.tensor import Tensor


def is_pairwise(node: Node, length: Symbol) -> bool:
    return sum(length in symbols_of(size) for size in node.shape) > 1


def step_pairs(
    root: Node,
    length: Symbol,
    keys: Size,
    stepped: Callable[[Node], Tensor],
    history: Callable[[Tensor, int], Tensor],
) -> Tensor:
    """`root` `[..., T, T]` as `[..., T, keys]`. `stepped` serves what has no pairs."""

    @functools.cache
    def visit(node: Node, columns: int | None) -> Tensor:
        if not is_pairwise(node, length):
            return stepped(node) if columns is None else history(stepped(node), columns)
        if columns is None or node.shape.count(length.expr) != 2:
            raise NotStepwiseError(MIXES)
        if node.op is Op.COMPOSITE:
            return visit(decompose(node), columns)
        if node.op in ELEMENTWISE:
            return Tensor(build.rebuild(node, [visit(x, columns).node for x in node.operands]))
        source, shape = node.operands[0], (*node.shape[:columns], keys, *node.shape[columns + 1 :])
        match node.op:
            case Op.PERMUTE:
                return visit(source, node.attrs["order"][columns]).permute(node.attrs["order"])
            case Op.EXPAND:
                repeats = not source.shape or source.shape[columns] == 1
                return visit(source, None if repeats else columns).expand(shape)
            case Op.RESHAPE if _longer(node.shape) == _longer(source.shape):
                axes = [axis for axis, size in enumerate(source.shape) if size != 1]
                return visit(source, axes[len(_longer(node.shape[:columns]))]).reshape(shape)
            case Op.GATHER if is_pairwise(node.operands[1], length):
                return visit(source, None).gather(visit(node.operands[1], columns))
        raise NotStepwiseError(MIXES)

    return visit(root, len(root.shape) - 1)


def allows_all(mask: Node) -> bool:
    """Whether a mask is made of constants alone, and is true."""

    def sources(node: Node) -> Sequence[Node]:
        if node.dtype.is_float:
            return ()
        if node.op is Op.COMPOSITE:
            return [decompose(node)]
        return node.operands if node.op in ELEMENTWISE else node.operands[: node.op in VIEWS]

    scalars: dict[Node, Node] = {}
    for node in post_order([mask], sources):
        given = [scalars[each] for each in sources(node)]
        if not given and node.op is not Op.CONST:
            return False
        is_computed = node.op in ELEMENTWISE or node.op is Op.CONST
        scalars[node] = build.rebuild(node, given) if is_computed else given[0]
    return scalars[mask].interval.low == 1


def _longer(shape: Shape) -> list[Size]:
    return [size for size in shape if size != 1]
