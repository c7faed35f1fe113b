"""The short convolution that precedes a scan."""

import math

from shapewright.dims import Size
from shapewright.tensor import Layer, Tensor, causal_conv, init


class CausalConv(Layer):
    """Filters each channel of `[B, T, C]` over the last `taps` tokens."""

    weight: Tensor

    def __init__(self, path: str, channels: Size, taps: int, *, bias: bool = True) -> None:
        super().__init__(path)
        start = init.uniform(a=-1 / math.sqrt(taps), b=1 / math.sqrt(taps))
        self.weight = self._parameter("weight", (channels, 1, taps), start)
        if bias:
            self.bias = self._parameter("bias", (channels,), start)

    def forward(self, x: Tensor) -> Tensor:
        return causal_conv(x, self.weight, self.bias)
