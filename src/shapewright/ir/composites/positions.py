"""Composites that depend on where a token stands in its sequence."""

from __future__ import annotations

from shapewright.dims import Size
from shapewright.ir.composites.convolution import conv
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.errors import type_error
from shapewright.ir.tensor import Tensor, arange


@composite()
def positions(*, length: Size) -> Tensor:
    """The position of each of `length` tokens: 0, 1, 2 and so on."""
    return arange(length)


@composite()
def position_rows(table: Tensor, *, length: Size) -> Tensor:
    """The row of `table` for the position of each of `length` tokens."""
    return table.slice(0, 0, length)


@composite()
def causal_conv(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Filter each channel of `x` `[B, T, C]` with its own taps, `weight` `[C, 1, k]`.

    The last tap reads the current token, and there are zeros before the first token.
    """
    require(x.rank == weight.rank == 3, f"the weight {weight} does not fit {x}")
    channels, _, taps = weight.shape
    if not isinstance(channels, int):
        raise type_error(f"the weight {weight} needs a fixed number of channels")
    filtered = conv(
        x.transpose(1, 2),
        weight,
        bias,
        stride=(1,),
        padding=(taps - 1, 0),
        dilation=(1,),
        groups=channels,
    )
    return filtered.transpose(1, 2)
