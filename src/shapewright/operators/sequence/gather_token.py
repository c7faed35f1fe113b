"""The `gather_token` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.operators.sequence._picking import token_at
from shapewright.tensor import Tensor, argmax


@declare(
    "gather_token",
    category="sequence",
    shape="x[B, T, D], ids[B, T]:int64 -> out[B, D]",
    args={"mode": Arg(str, "argmax", choices=("argmax",), help="How `ids` selects a position.")},
    examples=[
        Example(
            "gather_token(embedding(x, 16, 8), x)",
            ("B", "T"),
            note="CLIP reads a text at its end token, which has the greatest id.",
            input_dtype="int64",
        )
    ],
)
def gather_token(args: Args, x: Tensor, ids: Tensor) -> Tensor:
    """Takes from each sequence the token whose id is the greatest.

    If several have that id, it takes the first. Only that token gets a gradient. Training and eval
    are alike.
    """
    return token_at(x, argmax(ids, axis=1))
