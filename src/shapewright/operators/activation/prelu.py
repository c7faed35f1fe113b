"""The `prelu` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    if s.call.args["num_parameters"] is ... or s.args.num_parameters > 1:
        s.equal(s["C"], s["num_parameters"], "the number of channels")


@declare(
    "prelu",
    category="activation",
    shape="x[B, C, ...] -> out[B, C, ...]",
    shape_text="`num_parameters` is 1 or `C`.",
    args={
        "num_parameters": Arg(
            int, 1, min=1, help="1 for a shared slope; `...` for one in each channel."
        ),
        "init_value": Arg(float, 0.25, help="The slope before training."),
    },
    positional=("num_parameters",),
    relation=_relation,
    examples=[
        Example("linear(8)\nprelu()\nlinear()", ("B", 4), ("B", 2), "A hidden layer."),
        Example("prelu(...)", ("B", 3, 4, 4), note="A slope for each channel."),
    ],
)
def prelu(args: Args, x: Tensor) -> Tensor:
    """A `leaky_relu` whose slope is learnt.

    Computes `x` where `x > 0`, else `weight * x`. `weight [num_parameters]` starts at `init_value`,
    and lies along axis 1 unless it has one entry. The input's gradient is 1 where `x > 0` and
    `weight` elsewhere; the weight's comes from the negative values. Training and eval are alike.
    """
    return tensor.prelu(
        x, tensor.parameter("weight", (args.num_parameters,), tensor.init.constant(args.init_value))
    )
