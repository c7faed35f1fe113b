"""What entries do alike to their operands: promote them, read their axes, and differentiate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from shapewright import dims
from shapewright.dims import Expr, Size
from shapewright.importers.aten.tensors import TORCH_DTYPES, numpy_dtype
from shapewright.importers.dtypes import Dtype, carrier
from shapewright.importers.values import Value, broadcast, conform, equal, fixed
from shapewright.ir import build
from shapewright.ir.composites import COMPOSITES, arguments
from shapewright.ir.gradient import pull_back
from shapewright.ir.nodes import DType, Op
from shapewright.ir.tensor import Tensor, placeholder, scalar

Number: TypeAlias = Size | float
Operand: TypeAlias = Value | Number
Ints: TypeAlias = Sequence[int]


def converted(operand: Operand, dtype: Dtype) -> Tensor:
    """A tensor or a number, in what `dtype` is computed in. Integers wrap to `dtype` itself."""
    wide = carrier(dtype)
    if isinstance(operand, Value):
        if operand.dtype == dtype:
            return operand.tensor
        result = operand.tensor.cast(wide)
    elif isinstance(operand, Expr):
        result = scalar(operand, wide)
    else:
        kind = float if wide.is_float else bool if wide is DType.BOOL else int
        result = scalar(kind(operand), wide)
    return Value.rounded(result, dtype).tensor if wide.is_integer else result


def together(dtype: Dtype, *operands: Operand) -> list[Tensor]:
    return broadcast(*(converted(each, dtype) for each in operands))


def promoted(a: Operand, b: Operand) -> Dtype:
    """The dtype in which PyTorch compares the two."""

    def like(x: Operand) -> Any:
        if not isinstance(x, Value):
            return 1 if isinstance(x, Expr) else x
        return torch.empty([1] * min(x.rank, 1), dtype=TORCH_DTYPES[x.dtype], device="meta")

    return numpy_dtype(torch.result_type(like(a), like(b)))


def stretched(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x` broadcast to `shape`."""
    pairs = zip(Value(x).shape, shape[len(shape) - x.rank :], strict=True)
    return conform(x, [size if own != 1 and equal(own, size) else 1 for own, size in pairs]).expand(
        shape
    )


def with_axis(x: Value) -> Value:
    """PyTorch lets a scalar have an axis 0. A result that should be a scalar is made one again."""
    return x if x.rank else Value(x.tensor.reshape(1), x.dtype)


def per_axis(values: Sequence[Size] | int, count: int) -> tuple[int, ...]:
    """One number may stand for all."""
    given = [values] if isinstance(values, int) else values
    return tuple(map(fixed, given)) * (count if len(given) == 1 else 1)


def on_both_sides(amounts: Ints) -> tuple[int, ...]:
    return tuple(amount for amount in amounts for _ in range(2))


def quotient(a: Size, b: Size) -> Size:
    """`a // b`. A divisor that varies is compiled for each value, unless it is a factor."""
    exact = dims.divide_exactly(a, b)
    return a // fixed(b) if exact is None else exact


def exact_ratio(scale: float) -> tuple[int, int] | None:
    """A positive float as a fraction, if it has so few digits that a size times it is exact."""
    ratio = float(scale).as_integer_ratio()
    return ratio if scale > 0 and max(ratio) <= 2**20 else None


def merged_axes(x: Tensor) -> Sequence[Size]:
    """The axes that a reshape has merged into the first, or else that one alone.

    PyTorch flattens the batch of each product. With its own axes it is what a network would have.
    """
    source = x.node.operands[0].shape if x.node.op is Op.RESHAPE else ()
    prefixes = (source[:count] for count in range(2, len(source) + 1))
    return next((each for each in prefixes if dims.product(each) == x.shape[0]), x.shape[:1])


def by_its_rule(result: Tensor, g: Value) -> list[Tensor | None]:
    """The cotangent of each operand of a composite that has a gradient rule.

    Equal nodes are one, so what the rule needs of the forward pass is not computed again.
    """
    declared, (operands, attributes) = COMPOSITES[result.node.attrs["name"]], arguments(result.node)
    bound, seed = declared.bind(*operands, **attributes), g.tensor.reshape(result.shape)
    found = declared.gradient and declared.gradient(seed, result, *bound.args, **bound.kwargs)
    assert found
    pairs = zip(bound.args, found, strict=True)
    return [None if x is None or each is None else each.reshape(x.shape) for x, each in pairs]


def pulled_back(function: Callable[..., Tensor], g: Value, *operands: Value) -> list[Tensor]:
    """The cotangent of each operand, for any function of values."""
    tensors = [each.tensor for each in operands]
    free = [placeholder(f"\0operand {n}", x.shape, x.dtype) for n, x in enumerate(tensors)]
    result = function(*map(Value, free))
    seed = conform(g.tensor, result.shape).cast(result.dtype)
    found = pull_back([(result.node, seed.node)], [each.node for each in free])
    # What lies under the seed needs no walk.
    replaced = {seed.node: seed.node} | {a.node: b.node for a, b in zip(free, tensors, strict=True)}
    return [Tensor(build.substitute(each, replaced)) for each in found]
