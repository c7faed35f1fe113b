"""The `cast` operator."""

from shapewright import tensor
from shapewright.operators import DTYPES, Arg, Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "cast",
    category="core",
    shape="x[B, ...]:any -> out[B, ...]:any",
    args={
        "dtype": Arg(
            str,
            "compute",
            choices=("compute", *DTYPES),
            help='The dtype of the result; "compute" is that of the plan.',
        )
    },
    positional=("dtype",),
    output_dtype=lambda args: args.dtype,
    examples=[
        Example(
            "cast()\nlinear(2)",
            ("B", 4),
            note="Counts as the input of a linear layer.",
            input_dtype="int64",
        ),
        Example('relu()\ncast("bool")', ("B", 4), note="Marks the positive values."),
    ],
)
def cast(args: Args, x: Tensor) -> Tensor:
    """Converts to another dtype.

    A float becomes an integer by dropping its fraction, and anything becomes a bool by testing
    `!= 0`. In native code NaN becomes the integer 0, and a float out of range the nearest integer
    in it; PyTorch leaves both to the CPU. Later edges carry the new dtype. Gradients pass only
    from one float dtype to another. Training and eval are alike.
    """
    return tensor.convert(x, to=args.dtype)
