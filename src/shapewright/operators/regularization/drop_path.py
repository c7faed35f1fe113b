"""The `drop_path` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "drop_path",
    category="regularization",
    shape="x[B, ...] -> out[B, ...]",
    shape_text="If nothing in the network gives the rank, it is 3.",
    identity="stochastic_depth",
    args={
        "drop_prob": Arg(float, 0.0, min=0, max=1, help="The chance that a sample is zeroed."),
        "scale_by_keep": Arg(bool, True, help="Scale the others to keep the expected value."),
    },
    positional=("drop_prob",),
    relation=lambda s: s.usual_rank("x", 3),
    examples=[
        Example(
            "linear()\nadd(x, drop_path(0.2))",
            ("B", "T", 4),
            note="A residual branch that is sometimes skipped.",
        ),
    ],
)
def drop_path(args: Args, x: Tensor) -> Tensor:
    """Zeroes whole samples at random in training; also called stochastic depth.

    In training there is one draw for each sample, which is zeroed with probability `drop_prob`.
    With `scale_by_keep` the others are divided by `1 - drop_prob`. A probability of 1 gives zeros.
    The gradient goes through the same mask and factor. In eval the input passes unchanged.
    """
    return tensor.drop_path(x, p=args.drop_prob, scale_by_keep=args.scale_by_keep)
