"""The `where` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.operators.rules import BROADCASTING
from shapewright.tensor import Tensor


@declare(
    "where",
    category="core",
    shape="cond[B, ...]:bool, a[B, ...], b[B, ...] -> out[B, ...]",
    shape_text=BROADCASTING,
    broadcasts=True,
    examples=[
        Example(
            "where(known, x, parameter(x))",
            {"x": ("B", 6), "known": ("B", 6)},
            note="Fills in missing features with learnt values.",
            input_dtype={"known": "bool"},
        ),
    ],
)
def where(args: Args, cond: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Takes each element from `a` where `cond` holds, and from `b` elsewhere.

    The value that is not chosen has no effect, even if it is NaN, and its gradient is 0. Training
    and eval are alike.
    """
    return tensor.where(cond, a, b)
