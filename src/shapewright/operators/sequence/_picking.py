"""Picks tokens out of each sequence: one by its position, or those that are not padding."""

from shapewright.operators import Shapes
from shapewright.tensor import Tensor, arange


def refuse_idle_pad_id(s: Shapes) -> None:
    if "ids" not in s.inputs and s.args.pad_id:
        s.fail("E_ARGUMENT", "pad_id has no effect without ids")


def is_not_padding(ids: Tensor, pad_id: int) -> Tensor:
    return (ids < pad_id) | (ids > pad_id)


def token_at(x: Tensor, position: Tensor) -> Tensor:
    """From `x` `[B, T, D]`, the token at each sequence's own `position` `[B]`."""
    return x.flatten(0, 1).gather(arange(x.shape[0]) * x.shape[1] + position)
