"""The `concat` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.rules import axis_argument, axis_index
from shapewright.operators.shape._axes import replaced
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    rank = s.rank(*s.inputs, "out")
    axis = axis_index(s, "axis", rank, batch=True)
    first, *others = (s.axes(port, rank) for port in s.inputs)
    for port, part in zip(s.inputs[1:], others, strict=True):
        for k in range(rank):
            if k != axis:
                s.equal(part[k], first[k], f"axis {k} of {port}")
    s.set("out", replaced(first, axis, sum(part[axis] for part in (first, *others))))


@declare(
    "concat",
    category="shape",
    shape="x* -> out",
    shape_text="The extents on `axis` add up, and all others are equal. On axis 0, batches of "
    "`B` and `2*B` give `3*B`.",
    args={
        "input_count": Arg(int, min=2, help="Number of inputs; it is filled in."),
        "axis": axis_argument(1, help="The axis to join along; -1 is the last.", synonym="dim"),
    },
    input_count="input_count",
    relation=_relation,
    examples=[
        Example(
            "concat(x, linear())", ("B", 4), ("B", 10), "The linear layer supplies what is missing."
        ),
        Example(
            "concat(a, b)", {"a": ("B", "S", 3), "b": ("B", "T", 3)}, note="Joins two sequences."
        ),
    ],
)
def concat(args: Args, *parts: Tensor) -> Tensor:
    """Joins tensors along one axis.

    Each input receives its own part of the gradient. Training and eval are alike.
    """
    return tensor.concat(parts, args.axis)
