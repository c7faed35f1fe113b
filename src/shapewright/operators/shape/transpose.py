"""The `transpose` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.rules import axis_index
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    if 3 in (s["dim0"], s["dim1"]):
        s.usual_rank("x", 4)
    rank = s.rank("x", "out")
    first, second = axis_index(s, "dim0", rank), axis_index(s, "dim1", rank)
    axes = list(s.axes("x", rank))
    axes[first], axes[second] = axes[second], axes[first]
    s.set("out", axes)


@declare(
    "transpose",
    category="shape",
    shape="x -> out",
    shape_text="The extents of the two axes change places. With an axis 3, the rank is 4 if "
    "nothing in the network gives it.",
    args={
        "dim0": Arg(int, help="One axis; -1 is the last. Not the batch."),
        "dim1": Arg(int, help="The other."),
    },
    positional=("dim0", "dim1"),
    relation=_relation,
    examples=[
        Example(
            "transpose(1, 2)\nlinear()\ntranspose(1, 2)",
            ("B", 5, 3),
            ("B", 2, 3),
            "Mixes five tokens into two.",
        ),
    ],
)
def transpose(args: Args, x: Tensor) -> Tensor:
    """Swaps two axes.

    The two may be the same axis. The gradient is swapped back. Training and eval are alike.
    """
    return x.transpose(args.dim0, args.dim1)
