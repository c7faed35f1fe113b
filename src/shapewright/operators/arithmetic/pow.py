"""The `pow` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "pow",
    category="arithmetic",
    shape="x[B, ...] -> out[B, ...]",
    args={"exponent": Arg(float, help="The power.")},
    positional=("exponent",),
    examples=[
        Example("relu()\npow(2)", ("B", 6), note="Squared ReLU."),
        Example("sigmoid()\npow(2.2)", ("B", 3, 4, 4), note="A gamma curve."),
    ],
)
def pow_(args: Args, x: Tensor) -> Tensor:
    """Raises each value to a constant power.

    A config may write it as `x ** 2`. A negative value gives NaN unless the exponent is a whole
    number. The gradient is `exponent * x**(exponent - 1)`. Training and eval are alike.
    """
    return x ** float(args.exponent)
