"""The `circular_pad` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.shape._axes import margins, margins_by_axis
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    rank = s.rank("x", "out")
    pairs, x = margins(s, "padding", rank), s.axes("x", rank)
    s.set("out", [size + sum(pairs.get(axis, ())) for axis, size in enumerate(x)])
    for axis, amounts in pairs.items():
        for amount in amounts:
            s.at_least(x[axis], amount, f"axis {axis}, which wraps around at most once,")


@declare(
    "circular_pad",
    category="shape",
    shape="x:any -> out:x",
    shape_text="Each padded axis grows by the sum of its pair. No amount exceeds the extent.",
    args={
        "padding": Arg(
            "ints", (), min=0, help="(before, after) pairs; the first is for the last axis."
        )
    },
    positional_rest="padding",
    relation=_relation,
    examples=[
        Example(
            "circular_pad(1, 1)\nconv(2, kernel_size=3, padding=(1, 0))",
            ("B", 1, 4, 6),
            note="A convolution over a panorama, whose left and right edges meet.",
        ),
    ],
)
def circular_pad(args: Args, x: Tensor) -> Tensor:
    """Adds cells before and after the last axes by wrapping around.

    The cells before an axis copy its end, and those after it copy its start, as befits periodic
    data. The gradient of a new cell is added to that of the cell that it copies. Training and eval
    are alike.
    """
    for axis, (before, after) in margins_by_axis(args.padding, x.rank).items():
        left = [x.slice(axis, x.shape[axis] - before, before)] if before else []
        right = [x.slice(axis, 0, after)] if after else []
        x = tensor.concat([*left, x, *right], axis)
    return x
