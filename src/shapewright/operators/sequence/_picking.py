"""Reads one token of each sequence."""

from shapewright.tensor import Tensor, arange


def token_at(x: Tensor, position: Tensor) -> Tensor:
    """From `x` `[B, T, D]`, the token at each sequence's own `position` `[B]`."""
    return x.flatten(0, 1).gather(arange(x.shape[0]) * x.shape[1] + position)
