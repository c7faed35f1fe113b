"""The `activate` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import ACTIVATIONS, Tensor


@declare(
    "activate",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    args={"function": Arg(str, choices=tuple(ACTIVATIONS), help="The activation's name.")},
    positional=("function",),
    examples=[Example('linear(4)\nactivate("silu")', ("B", 8), note="The same as `silu()`.")],
)
def activate(args: Args, x: Tensor) -> Tensor:
    """The activation of this name, for a definition that takes the name as an argument.

    Values and gradients are those of that activation. Training and eval are alike.
    """
    return ACTIVATIONS[args.function](x)
