"""What the layers share that transform each token on its own."""

from shapewright.operators import Arg, Shapes

MAX_COUNT = 2**31 - 1

SHAPE = "x[B, ..., D] -> out[B, ..., D]"

HIDDEN = Arg(int, min=1, max=MAX_COUNT, help="Width of the hidden layer.")
ACTIVATION = Arg(
    str,
    "gelu",
    choices=("gelu", "gelu_tanh", "relu", "silu", "quick_gelu"),
    help="The non-linearity of the hidden layer.",
)


def relation(s: Shapes) -> None:
    s.fixed(s["D"], "the width")
