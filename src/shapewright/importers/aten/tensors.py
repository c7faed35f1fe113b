"""PyTorch's dtypes and strides, and how its tensors lie at the ports of machine code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

import ml_dtypes
import numpy as np
import torch

from shapewright.importers.dtypes import Dtype
from shapewright.importers.values import Value, unsupported
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor

_DTYPES: dict[torch.dtype, tuple[Any, DType]] = {
    torch.bool: (np.bool_, DType.BOOL),
    torch.uint8: (np.uint8, DType.I8),
    torch.int8: (np.int8, DType.I8),
    torch.int32: (np.int32, DType.I32),
    torch.int64: (np.int64, DType.I64),
    torch.float16: (np.float16, DType.F16),
    torch.bfloat16: (ml_dtypes.bfloat16, DType.BF16),
    torch.float32: (np.float32, DType.F32),
    torch.float64: (np.float64, DType.F64),
}
"""Each with NumPy's, and with the IR's that has its bits."""
TORCH_DTYPES = {np.dtype(own): dtype for dtype, (own, _) in _DTYPES.items()}


def numpy_dtype(dtype: torch.dtype) -> Dtype:
    if dtype not in _DTYPES:
        raise unsupported(str(dtype))
    own: Dtype = np.dtype(_DTYPES[dtype][0])
    return own


def stored_dtype(dtype: torch.dtype) -> DType:
    return _DTYPES[dtype][1]


def from_bits(bits: Tensor, dtype: torch.dtype) -> Value:
    """What a port or a weight of `stored_dtype` holds."""
    return Value(bits.cast(DType.I32) % 256 if dtype is torch.uint8 else bits, numpy_dtype(dtype))


def to_bits(value: Value) -> Tensor:
    signed = Value.rounded(value.tensor, np.int8) if value.dtype == np.uint8 else value
    return signed.tensor.cast(stored_dtype(TORCH_DTYPES[value.dtype]))


def constant(tensor: torch.Tensor, name: str | None = None) -> Value:
    """A copy of a tensor's present values. With a `name` it is a weight of that name."""
    own = tensor.detach().clone(memory_format=torch.contiguous_format)
    readable = own.view(torch.int16) if own.dtype is torch.bfloat16 else own
    return Value.of(readable.numpy().view(numpy_dtype(own.dtype)), name=name)


def is_symbolic(size: object) -> TypeGuard[torch.SymInt]:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def example(size: int | torch.SymInt) -> int:
    """What a size was in the call that PyTorch traced. Asking adds no guard."""
    hint = size if isinstance(size, int) else size.node.hint
    if hint is None:
        raise unsupported("a size that depends on data")
    return int(hint)


def memory_order(traced: torch.Tensor) -> tuple[int, ...]:
    """The axes from the outermost to the innermost. Those of no consequence keep their places."""
    sizes, strides = ([*map(example, each)] for each in (traced.shape, traced.stride()))
    long = [axis for axis in range(traced.ndim) if sizes[axis] > 1 and strides[axis]]
    moved = dict(zip(long, sorted(long, key=lambda axis: -strides[axis]), strict=True))
    return tuple(moved.get(axis, axis) for axis in range(traced.ndim))


def is_dense(traced: torch.Tensor, order: Sequence[int]) -> bool:
    """Whether the elements fill their memory, with the axes in this order."""
    sizes = list(map(example, traced.shape))
    steps = zip(sizes, traced.stride(), dense_strides(sizes, order), strict=True)
    return all(size == 1 or example(own) == dense for size, own, dense in steps)


def laid_out(x: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """`x`, or a copy if its memory has not just its elements, in that order. () is row-major."""
    is_in_order = (x.permute(*order) if order else x).is_contiguous()
    if is_in_order and x.data_ptr() and not x.is_neg():  # Zeros and negations may be lazy.
        return x
    strides = dense_strides(x.shape, order or range(x.ndim))
    return torch.empty_strided(x.shape, strides, dtype=x.dtype, device=x.device).copy_(x)


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
