"""Operators that make a tensor from numbers, copy one or convert one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapewright import dims
from shapewright.dims import Size
from shapewright.importers.aten.operands import Number, Operand, converted, stretched
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.values import Value, fixed, unsupported
from shapewright.tensor import DType, Tensor, arange

_FILLERS = {"empty": 0, "zeros": 0, "ones": 1}


@operator("alias", "detach", "clone", "lift_fresh_copy", "prims.view_of", exact=True)
def same(x: Value) -> Value:
    return x


@operator("_to_copy", "prims.convert_element_type")
def convert(x: Value, *_: object) -> Value:
    return x


@operator("copy")
def copy(x: Value, source: Operand, *_: object, node: Site) -> Tensor:
    values = converted(source, node.dtype)
    return stretched(values.reshape(values.shape[max(values.rank - x.rank, 0) :]), x.shape)


@operator("full")
def filled(shape: Sequence[Size], filler: Operand, *, node: Site) -> Tensor:
    return Value.rounded(converted(filler, node.dtype), node.dtype).tensor.reshape().expand(shape)


@operator("scalar_tensor")
def of_scalar(value: Number, *, node: Site) -> Tensor:
    return converted(value, node.dtype)


@operator("full_like", "fill.Scalar|Tensor")
def filled_like(x: Value, filler: Operand, *, node: Site) -> Tensor:
    return filled(x.shape, filler, node=node)


@operator("new_full", empties=True)
def new_full(_: Value, shape: Sequence[Size], filler: Number, *, node: Site) -> Tensor:
    return filled(shape, filler, node=node)


@operator("zeros", "ones", "empty.memory_format", "empty_strided", "empty_permuted")
def constant(shape: Sequence[Size], *_: object, node: Site) -> Tensor:
    return filled(shape, _FILLERS[node.name.partition("_")[0]], node=node)


@operator(*(f"{name}_like" for name in _FILLERS))
def constant_like(x: Value, *, node: Site) -> Tensor:
    return constant(x.shape, node=node)


@operator(*(f"new_{name}" for name in _FILLERS), "new_empty_strided", empties=True)
def new_constant(_: Value, shape: Sequence[Size], *__: object, node: Site) -> Tensor:
    return filled(shape, _FILLERS[node.name.split("_")[1]], node=node)


@operator("arange.default|start|start_step")
def counted(*bounds: Any, node: Site) -> Tensor:
    start, end, step = (*((0, *bounds) if len(bounds) == 1 else bounds), 1)[:3]
    if not any(isinstance(each, float) for each in (start, end, step)):
        length = dims.ceil_div((end - start) * (1 if fixed(step) > 0 else -1), abs(fixed(step)))
        return progression(length, start=start, step=step)
    if node.dtype.kind in "iu":
        raise unsupported("fractional bounds for integers")
    start, end, step = (x if isinstance(x, float) else fixed(x) for x in (start, end, step))
    return arange(math.ceil((end - start) / step), DType.F64) * float(step) + float(start)


@operator("prims.iota")
def progression(length: Size, *, start: Size, step: Size) -> Tensor:
    scaled = arange(length) if step == 1 else arange(length) * step
    return scaled if start == 0 else scaled + start
