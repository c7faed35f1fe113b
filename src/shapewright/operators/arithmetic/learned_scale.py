"""The `learned_scale` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "learned_scale",
    category="arithmetic",
    shape="x[B, ...] -> out[B, ...]",
    args={"init_value": Arg(float, 0.0, help="The factor before training.")},
    examples=[
        Example(
            "linear()\nadd(x, learned_scale(init_value=0.1))",
            ("B", 6),
            note="A residual branch of learnt strength.",
        ),
    ],
)
def learned_scale(args: Args, x: Tensor) -> Tensor:
    """Multiplies by one learnt number.

    The parameter `gamma [1]` starts at `init_value`. At the default of 0, a residual branch that
    ends in it starts out switched off. The input's gradient is multiplied by `gamma`, and that of
    `gamma` sums over all elements. Training and eval are alike.
    """
    return x * tensor.parameter("gamma", (1,), tensor.init.constant(args.init_value))
