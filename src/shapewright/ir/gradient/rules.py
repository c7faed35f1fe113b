"""Each op's vector-Jacobian product (VJP). The order of the arithmetic fixes the bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from shapewright.dims import Size
from shapewright.ir import build
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.formulas import Term, where
from shapewright.ir.gradient.windows import window_vjp
from shapewright.ir.nodes import PRODUCT_BLOCK, SUM_BLOCK, DType, Node, Op, Shape
from shapewright.ir.recipes import HALF_PI
from shapewright.ir.sugar import LN_2


def vjp(node: Node, position: int, g: Node) -> Node:
    """The cotangent of operand number `position`, when that of `node` is `g`."""
    if node.op in _MOVEMENT:
        return _MOVEMENT[node.op](node, position, g)
    own, operands = Term(node), list(map(Term, node.operands))
    if node.op is Op.WHERE:
        chosen = (Term(g), 0.0) if position == 1 else (0.0, Term(g))
        return where(operands[0], *chosen).node
    if node.op is Op.DIVF:
        quotient = Term(g) / operands[1]
        return (-(quotient * own) if position else quotient).node
    if len(operands) == 2:
        return _SYMMETRIC[node.op](Term(g), operands[position], operands[1 - position]).node
    return _UNARY[node.op](Term(g), operands[0], own).node


def gradient_dtype(node: Node) -> DType:
    """The 16-bit floats have no arithmetic, so their gradients are f32."""
    return DType.F64 if node.dtype is DType.F64 else DType.F32


def zero_cotangent(node: Node) -> Node:
    """The cotangent of a value that nothing depends on."""
    return build.full(0.0, gradient_dtype(node), node.shape)


def has_rule(op: Op) -> bool:
    """Whether `vjp` knows this op."""
    return op in (Op.WHERE, Op.DIVF) or op in _MOVEMENT or op in _SYMMETRIC or op in _UNARY


_SYMMETRIC: dict[Op, Callable[[Term, Term, Term], Term]] = {
    Op.ADD: lambda g, a, other: g,
    Op.MUL: lambda g, a, other: g * other,
    Op.MAX: lambda g, a, other: where(other < a, g, where(a < other, 0.0, g * 0.5)),
}

# Of the cotangent g, the operand a and the node's own value u.
_UNARY: dict[Op, Callable[[Term, Term, Term], Term]] = {
    Op.CAST: lambda g, a, u: _as(g, gradient_dtype(a.node)),
    Op.BITCAST: lambda g, a, u: g,
    Op.RECIP: lambda g, a, u: g * (u * u * -1.0),
    Op.EXP2: lambda g, a, u: g * (u * LN_2),
    Op.LOG2: lambda g, a, u: g * (a * LN_2).recip(),
    Op.SQRT: lambda g, a, u: g * (u * 2.0).recip(),
    Op.SIN: lambda g, a, u: g * (a + HALF_PI).apply(Op.SIN),
    Op.SQRTF: lambda g, a, u: g / (u * 2.0),
    Op.EXPF: lambda g, a, u: g * u,
    Op.EXPM1F: lambda g, a, u: g * (u + 1.0),
    Op.LOGF: lambda g, a, u: g / a,
    Op.LOG1PF: lambda g, a, u: g / (a + 1.0),
    Op.SINF: lambda g, a, u: g * a.apply(Op.COSF),
    Op.COSF: lambda g, a, u: g * -a.apply(Op.SINF),
    Op.TANHF: lambda g, a, u: g * (-(u * u) + 1.0),
    Op.ERFF: lambda g, a, u: g * ((-(a * a)).apply(Op.EXPF) * (2 / math.sqrt(math.pi))),
}


def _as(x: Term, dtype: DType) -> Term:
    return x if x.node.dtype is dtype else x.cast(dtype)


def _permute(node: Node, position: int, g: Node) -> Node:
    order = node.attrs["order"]
    return build.permute(g, map(order.index, range(len(order))))


def _pad(node: Node, position: int, g: Node) -> Node:
    return build.shrink(g, [before for before, _ in node.attrs["pads"]], node.operands[0].shape)


def _shrink(node: Node, position: int, g: Node) -> Node:
    source, *offsets = node.operands
    return _placed(g, offsets, source.shape)


def _index(node: Node, position: int, g: Node) -> Node:
    source, *indices = node.operands
    origin = [build.const(0, DType.I32)] * len(g.shape)
    box = build.reshape(g, (1,) * len(indices) + g.shape)
    return _placed(box, [*indices, *origin], source.shape)


def _placed(box: Node, offsets: Sequence[Node], shape: Shape) -> Node:
    """Zeros of `shape`, with `box` at `offsets`."""
    pads: list[tuple[Size, Size]] = []
    starts: list[Node | Size] = []
    for offset, inner, outer in zip(offsets, box.shape, shape, strict=True):
        slack = outer - inner
        if offset.op is Op.CONST or offset.op is Op.SIZE:
            pads.append((offset.interval.low, slack - offset.interval.low))
            starts.append(0)
        else:
            # Pads are static, so pad for any offset and then cut out the right part.
            wide = Term(offset) if offset.dtype is DType.I64 else Term(offset).cast(DType.I64)
            pads.append((slack, slack))
            starts.append((Term(build.size(slack)) - wide).node)
    padded = build.pad(box, pads)
    return padded if padded.shape == shape else build.shrink(padded, starts, shape)


def _expand(node: Node, position: int, g: Node) -> Node:
    source = node.operands[0].shape
    axes = range(len(node.shape))
    grown = [axis for axis in axes if not source or source[axis] != node.shape[axis]]
    if not grown:
        return g
    moved = build.permute(g, [*grown, *(axis for axis in axes if axis not in grown)])
    is_broadcast = (each.op is Op.EXPAND and each.operands[0].shape for each in g.operands)
    is_matrix_product = g.op is Op.MUL and all(is_broadcast)
    block = PRODUCT_BLOCK if is_matrix_product else SUM_BLOCK
    return build.reshape(build.reduce(moved, Op.ADD, len(grown), block), source)


def _reduce(node: Node, position: int, g: Node) -> Node:
    (source,), pop = node.operands, node.attrs["pop"]

    def spread(value: Node) -> Term:
        return Term(build.expand(build.reshape(value, (1,) * pop + value.shape), source.shape))

    if node.attrs["op"] is Op.MUL:
        raise InvalidProgramError(
            "E_UIR_GRADIENT", "reduce op=mul has no gradient", related={node: "it is here"}
        )
    if node.attrs["op"] is Op.ADD:
        return spread(g).node
    hit = where(Term(source) < spread(node), Term(source).like(0.0), 1.0)
    count = Term(build.reduce(hit.node, Op.ADD, pop))
    return (spread((Term(g) * count.recip()).node) * hit).node


def _concat(node: Node, position: int, g: Node) -> Node:
    axis = node.attrs["axis"]
    offsets: list[Size] = [0] * len(node.shape)
    offsets[axis] = sum(part.shape[axis] for part in node.operands[:position])
    return build.shrink(g, offsets, node.operands[position].shape)


def _gather(node: Node, position: int, g: Node) -> Node:
    from shapewright.ir.composites import apply  # Few .uir files need them.

    table, indices = node.operands
    return apply("scatter_add", (g, indices), {"rows": table.shape[0]})


_MOVEMENT: dict[Op, Callable[[Node, int, Node], Node]] = {
    Op.STAGE: lambda node, position, g: build.stage(g),
    Op.RESHAPE: lambda node, position, g: build.reshape(g, node.operands[0].shape),
    Op.STACK: lambda node, position, g: build.index(g, [position]),
    Op.FLIP: lambda node, position, g: build.flip(g, node.attrs["axis"]),
    Op.PERMUTE: _permute,
    Op.PAD: _pad,
    Op.SHRINK: _shrink,
    Op.INDEX: _index,
    Op.EXPAND: _expand,
    Op.REDUCE: _reduce,
    Op.CONCAT: _concat,
    Op.WINDOW: lambda node, position, g: window_vjp(node, g),
    Op.GATHER: _gather,
}
