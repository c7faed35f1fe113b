"""Comparisons, logic and the bit operators."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers import floats, integers
from shapewright.importers.aten.operands import Operand, converted, promoted, together
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.values import Value, broadcast
from shapewright.tensor import DType, Tensor, arange, full, where

_Binary = Callable[[Tensor, Tensor], Tensor]

_COMPARISONS: dict[str, _Binary] = {
    "eq": tensor.equal,
    "ne": lambda a, b: ~tensor.equal(a, b),
    "lt": Tensor.__lt__,
    "le": Tensor.__le__,
    "gt": Tensor.__gt__,
    "ge": Tensor.__ge__,
}
_CONNECTIVES: dict[str, _Binary] = {
    "and": Tensor.__and__,
    "or": Tensor.__or__,
    "xor": Tensor.__xor__,
}
_ON_BITS: dict[str, _Binary] = {
    "and": integers.bitwise_and,
    "or": lambda a, b: a ^ b ^ integers.bitwise_and(a, b),
    "xor": Tensor.__xor__,
}


@operator(*(f"{name}.Tensor|Scalar" for name in _COMPARISONS))
def compare(a: Value, b: Operand, *, node: Site) -> Tensor:
    dtype = promoted(a, b)
    operands = (Value.rounded(each, dtype).tensor for each in together(dtype, a, b))
    return _COMPARISONS[node.name](*operands)


@operator(
    *(f"logical_{name}" for name in _CONNECTIVES),
    *(f"bitwise_{name}.Tensor|Scalar" for name in _ON_BITS),
)
def connect(a: Value, b: Operand, *, node: Site) -> Tensor:
    table = _CONNECTIVES if node.dtype == np.bool_ else _ON_BITS
    return table[node.name.partition("_")[2]](*together(node.dtype, a, b))


@operator("logical_not", "bitwise_not")
def invert(x: Value, *, node: Site) -> Tensor:
    return ~x.tensor.cast(DType.BOOL) if node.dtype == np.bool_ else x.tensor ^ -1


@operator("isnan", "isinf")
def classify(x: Value, *, node: Site) -> Tensor:
    if not x.tensor.dtype.is_float:
        return full(x.shape, False, DType.BOOL)
    return (
        floats.is_nan(x.tensor) if node.name == "isnan" else floats.magnitude(x.tensor) >= math.inf
    )


@operator("where.self")
def choose(condition: Value, chosen: Operand, otherwise: Operand, *, node: Site) -> Tensor:
    sides = (converted(each, node.dtype) for each in (chosen, otherwise))
    return where(*broadcast(condition.tensor.cast(DType.BOOL), *sides))


@operator("masked_fill.Scalar|Tensor")
def masked_fill(x: Value, mask: Value, filler: Operand, *, node: Site) -> Tensor:
    return choose(mask, filler, x, node=node)


@operator("tril", "triu", exact=True)
def triangle(x: Value, diagonal: Size, *, node: Site) -> Tensor:
    rows, columns = x.shape[-2:]
    ahead = arange(columns) - arange(rows).unsqueeze(1)
    return where(
        ahead <= diagonal if node.name == "tril" else ahead >= diagonal,
        x.tensor,
        converted(0, x.dtype),
    )
