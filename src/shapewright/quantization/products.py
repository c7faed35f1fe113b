"""Layers on quantised weights, in the tensor IR. Sums of codes are exact, in int32."""

from __future__ import annotations

from typing import Any

from shapewright.dims import Size
from shapewright.ir import build, composites
from shapewright.ir.composites.spatial import per_channel
from shapewright.ir.nodes import DType, Op
from shapewright.ir.tensor import Tensor, contract
from shapewright.quantization import integers
from shapewright.quantization.activations import Activations, by_magnitude, by_range
from shapewright.quantization.integers import Codes, padded
from shapewright.quantization.weights import QuantizedTensor


def linear_by_rows(x: Tensor, weight: QuantizedTensor) -> Tensor:
    """`linear` with a scale for each row of `x`, on a weight that has one for each channel."""
    signed = weight.signed()
    codes, scale, zero = by_range(padded(x, -1, signed.shape[1]))
    assert zero is not None
    sums = composites.products.linear(codes, signed) - zero * signed.sum(1)
    return sums.cast(DType.F32) * (scale * weight.scales.cast(DType.F32)[:, 0])


def linear_by_blocks(x: Tensor, weight: QuantizedTensor, block: int) -> Tensor:
    """`linear` with a scale for each block of `x`. The weight has the same blocks, or one a row.

    Its codes stay unsigned, since narrow ones then unpack with a mask alone.
    """
    outputs, depth = weight.codes.shape
    blocks = padded(x, -1, depth).unflatten(-1, (1, -1, block))
    codes, scale, _ = by_magnitude(blocks, [-1])
    scale, totals = scale.squeeze(-1), codes.sum(-1)
    sums = contract(codes, weight.codes.reshape(*(1,) * (x.rank - 1), outputs, -1, block), [-1])
    if weight.zero:
        sums += totals * -weight.zero
    own = weight.scales.cast(DType.F32)
    is_per_channel = own.shape[1] == 1 and weight.offsets is None
    terms = sums.cast(DType.F32) * (scale if is_per_channel else scale * own)
    if weight.offsets is not None:
        terms += weight.offsets.cast(DType.F32) * (scale * totals.cast(DType.F32))
    result = Tensor(build.reduce(terms.moveaxis(-1, 0).node, Op.ADD))
    return result * own[:, 0] if is_per_channel else result


def conv_sums(
    x: Activations, weight: QuantizedTensor, kernel: tuple[Size, ...], **options: Any
) -> tuple[Tensor, Tensor]:
    """The sums of `conv` as floats, and what to scale them by. A row of the weight is a filter."""
    filters = Codes(weight.signed().unflatten(1, (-1, *kernel)))
    sums = integers.conv_sums(Codes(x.codes, x.zero), filters, **options).cast(DType.F32)
    return sums, per_channel(weight.scales.cast(DType.F32)[:, 0], sums)[None] * x.scale
