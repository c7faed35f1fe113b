"""A fluent, NumPy-like way to build graphs: any axis, broadcasting and plain scalars."""

from shapewright.ir.tensor.core import Axes, Operand, Tensor, broadcast_shapes, full, scalar
from shapewright.ir.tensor.functions import (
    arange,
    concat,
    contract,
    maximum,
    minimum,
    placeholder,
    scan,
    scan_with_carries,
    stack,
    where,
)

__all__ = [
    "Axes",
    "Operand",
    "Tensor",
    "arange",
    "broadcast_shapes",
    "concat",
    "contract",
    "full",
    "maximum",
    "minimum",
    "placeholder",
    "scalar",
    "scan",
    "scan_with_carries",
    "stack",
    "where",
]
