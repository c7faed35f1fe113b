"""The `gelu` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "gelu",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    args={"approximate": Arg(str, "none", choices=("none", "tanh"), help="Which formula to use.")},
    positional=("approximate",),
    examples=[
        Example("linear(8)\ngelu()\nlinear()", ("B", 4), ("B", 2), "A hidden layer."),
        Example('gelu("tanh")', ("B", "T", 4), note="The tanh form."),
    ],
)
def gelu(args: Args, x: Tensor) -> Tensor:
    """Gates each value by the normal distribution's cumulative probability.

    Computes `x / 2 * (1 + erf(x / sqrt(2)))`. With `approximate="tanh"`, as in GPT-2, it computes
    `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`. Both are smooth, and the gradient is
    that of the form in use. Training and eval are alike.
    """
    return tensor.gelu_tanh(x) if args.approximate == "tanh" else tensor.gelu(x)
