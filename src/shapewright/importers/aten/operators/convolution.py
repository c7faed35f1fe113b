"""Convolutions and their transposes."""

from __future__ import annotations

from typing import Any

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers.aten.operands import Ints, by_its_rule, on_both_sides, per_axis
from shapewright.importers.aten.table import operator
from shapewright.importers.values import Value, conform, fixed
from shapewright.tensor import Tensor


@operator("convolution")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    is_transposed: bool,
    output_padding: Ints,
    groups: Size,
) -> Tensor:
    rank, shape, count = x.rank - 2, tuple(map(fixed, weight.shape)), fixed(groups)
    channels = shape[0] if is_transposed else shape[1] * count
    operands = (
        conform(x.tensor, [None, channels, *[None] * rank]),
        conform(weight.tensor, shape),
        bias.settled().tensor if bias else None,
    )
    options: dict[str, Any] = {
        "stride": per_axis(stride, rank),
        "padding": on_both_sides(per_axis(padding, rank)),
        "dilation": per_axis(dilation, rank),
        "groups": count,
    }
    if not is_transposed:
        return tensor.conv(*operands, **options)
    return tensor.conv_transpose(
        *operands, output_padding=per_axis(output_padding, rank), **options
    )


@operator("convolution_backward")
def convolution_backward(
    g: Value, x: Value, weight: Value, _bias_shape: object, *options: Any
) -> list[Tensor | None]:
    of_x, of_weight, _ = by_its_rule(convolution(x, weight, None, *options[:-1]), g)
    return [of_x, of_weight, g.tensor.sum([0, *range(2, g.rank)])]
